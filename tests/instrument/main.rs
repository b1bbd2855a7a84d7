//! Measures the load generator's timing error and CPU cost. It is compared with a minimal client,
//! called the floor, and with vllm-bench if that is on the PATH.
//!
//! A reference server with exact timing runs on one core, and each client in turn runs on another.
//! A client's error is the figure that it reports minus the true one, which the server records.
//! `docs/performance.md` has the method and the figures.

#[cfg(target_os = "linux")]
mod clients;
#[cfg(target_os = "linux")]
mod floor;
#[cfg(target_os = "linux")]
mod server;
#[cfg(target_os = "linux")]
mod streams;
#[cfg(target_os = "linux")]
mod table;
#[cfg(target_os = "linux")]
mod traffic;

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<std::process::ExitCode> {
    let arguments: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["server", port, ttft_ms, gap_ms, ref rest @ ..] => {
            server::run(port.parse()?, ttft_ms.parse()?, gap_ms.parse()?, rest == ["early-role"])?;
        }
        ["floor", port, streams, requests] => {
            floor::run(port.parse()?, streams.parse()?, requests.parse()?)?
        }
        ["pinned", core, program, ref rest @ ..] => {
            clients::run_pinned(core.parse()?, program, rest)?
        }
        ref names => return measure(names),
    }
    Ok(std::process::ExitCode::SUCCESS)
}

#[cfg(target_os = "linux")]
fn measure(names: &[&str]) -> anyhow::Result<std::process::ExitCode> {
    let mut table = table::Table::new(&["Floor", "vllm-bench", "Regatta", "Old build"]);
    for part in table::chosen_parts(names, &["32", "256", "1024", "4096", "role", "traffic"])? {
        match part {
            "32" => streams::against_peers(&mut table, 32, 1.3)?,
            "256" => streams::against_peers(&mut table, 256, 1.2)?,
            "1024" => streams::against_peers(&mut table, 1_024, 1.1)?,
            "4096" => streams::against_floor(&mut table, 4_096)?,
            "role" => streams::with_early_role(&mut table)?,
            _ => traffic::run(&mut table)?,
        }
    }
    Ok(table.exit_code())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("skipped: this benchmark pins processes to cores, which only Linux allows");
}
