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
        ["streams"] => return table::run(),
        ["traffic"] => return traffic::run(),
        [] => {
            let streams = table::run()?;
            println!();
            if traffic::run()? != std::process::ExitCode::SUCCESS {
                return Ok(std::process::ExitCode::FAILURE);
            }
            return Ok(streams);
        }
        _ => anyhow::bail!("name one table, `streams` or `traffic`, or none for both"),
    }
    Ok(std::process::ExitCode::SUCCESS)
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("skipped: this benchmark pins processes to cores, which only Linux allows");
}
