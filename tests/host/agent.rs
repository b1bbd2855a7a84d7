//! Measures the CPU and memory of an agent, against a server in this process.

use std::{
    io::{self, BufRead as _, BufReader, Write as _},
    net::{TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use nix::time::ClockId;
use regatta_host::Census;

use crate::{
    fleet::{Fleet, plan_for},
    table::Table,
};

const TOKENS: u32 = 128;
const TOKEN_GAP: Duration = Duration::from_millis(10);
const SETTLING_TIME: Duration = Duration::from_secs(2);
const MEASURED_TIME: Duration = Duration::from_secs(20);

pub(crate) fn with_one_stream(table: &mut Table) -> anyhow::Result<()> {
    let port = start_server(TOKEN_GAP)?;
    let bare_percent = bare_cpu_percent(port)?;
    let fleet = Fleet::start()?;
    let plan = plan_for(port, &format!("output_tokens = {TOKENS}\nrequests = 19"));
    let agent = [fleet.agent_id()];
    let watch = thread::spawn(move || {
        thread::sleep(SETTLING_TIME);
        let mut census = Census::default();
        let before = census.count(&agent, &[]);
        let began = Instant::now();
        thread::sleep(MEASURED_TIME);
        let seconds = census.count(&agent, &[]).engine_seconds - before.engine_seconds;
        100.0 * seconds / began.elapsed().as_secs_f64()
    });
    ensure!(fleet.run(&plan)?.contains("process_rss"), "the run did not sample its engine");
    ensure!(watch.is_finished(), "the run ended before its CPU had been measured");
    let percent = watch.join().map_err(|_| anyhow!("the census failed"))?;
    let what = "CPU during one stream at 100 tok/s (% of a core)";
    table.check(what, &[Some(bare_percent), Some(percent)], "under 1.5", percent < 1.5);

    thread::sleep(SETTLING_TIME);
    let idle_mb = fleet.agent_mb("VmRSS")?;
    table.check("Idle agent (MB)", &[None, Some(idle_mb)], "under 20", idle_mb < 20.0);
    let what = "Idle agent, without the pages of files (MB)";
    table.show(what, &[None, Some(fleet.agent_mb("RssAnon")?)]);
    Ok(())
}

/// Checks that samples do not pile up in the agent's memory.
pub(crate) fn with_many_requests(table: &mut Table) -> anyhow::Result<()> {
    let port = start_server(TOKEN_GAP / 2)?;
    let peak_mb = |requests: u32| {
        let fleet = Fleet::start()?;
        let keys = format!("output_tokens = {TOKENS}\nconcurrency = 256\nrequests = {requests}");
        fleet.run(&plan_for(port, &keys))?;
        fleet.agent_mb("VmHWM")
    };
    let few = peak_mb(1_000)?;
    table.show("Agent's peak memory with 1,000 requests (MB)", &[None, Some(few)]);
    let many = peak_mb(10_000)?;
    let what = "Agent's peak memory with 10,000 requests (MB)";
    table.check(what, &[None, Some(many)], "at most 10% more", many <= 1.1 * few);
    Ok(())
}

/// The use of one core by a thread that only reads the same stream.
fn bare_cpu_percent(port: u16) -> anyhow::Result<f64> {
    let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let before = cpu_time()?;
    let began = Instant::now();
    for _ in 0..3 {
        let mut socket = TcpStream::connect(("127.0.0.1", port))?;
        socket.write_all(b"POST / HTTP/1.1\r\n\r\n")?;
        io::copy(&mut socket, &mut io::sink())?;
    }
    Ok(100.0 * (cpu_time()? - before).div_duration_f64(began.elapsed()))
}

/// Returns the server's port.
fn start_server(gap: Duration) -> io::Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(move || answer(socket, gap));
        }
    });
    Ok(port)
}

fn answer(mut socket: TcpStream, gap: Duration) -> io::Result<()> {
    if !BufReader::new(&socket).fill_buf()?.starts_with(b"POST") {
        return socket.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n");
    }
    socket.set_nodelay(true)?;
    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    for _ in 0..TOKENS {
        thread::sleep(gap);
        socket.write_all(b"data: {\"choices\": [{\"delta\": {\"content\": \" tick\"}}]}\n\n")?;
    }
    socket.write_all(b"data: {\"choices\": [{\"finish_reason\": \"length\"}]}\n\ndata: [DONE]\n\n")
}
