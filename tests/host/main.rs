//! Measures what Regatta costs on the machine that it measures: the agent's memory and CPU, an
//! engine's speed, and the time to a result. Also checks the memory bandwidth that it reports.
//! `docs/performance.md` has the method and the figures.

mod agent;
mod bandwidth;
mod engine;
mod fleet;
mod model;
#[path = "../instrument/table.rs"]
mod table;
mod wall_time;

use std::process::ExitCode;

use self::table::{Table, chosen_parts};

fn main() -> anyhow::Result<ExitCode> {
    let arguments: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let names: Vec<_> = arguments.iter().map(String::as_str).collect();
    let mut table = Table::new(&["Without Regatta", "Regatta"]);
    let parts = ["bandwidth", "agent", "memory", "engine", "bench", "sweep"];
    for part in chosen_parts(&names, &parts)? {
        match part {
            "bandwidth" => bandwidth::run(&mut table)?,
            "agent" | "memory" if !cfg!(target_os = "linux") => {
                eprintln!("skipped `{part}`: it reads /proc, which only Linux has");
            }
            "agent" => agent::with_one_stream(&mut table)?,
            "memory" => agent::with_many_requests(&mut table)?,
            "engine" => engine::run(&mut table)?,
            "bench" => wall_time::of_bench(&mut table)?,
            _ => wall_time::of_sweep(&mut table)?,
        }
    }
    Ok(table.exit_code())
}
