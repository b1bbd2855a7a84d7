//! The command line. Each subcommand is a module with its `Args` and its `run`.

mod agent;
mod agents;
mod alerts;
mod baseline;
mod bench;
mod bisect;
mod cache;
mod cancel;
mod capacity;
mod check;
mod compare;
mod completions;
mod coordinator;
mod dashboard;
mod delete;
mod doctor;
mod engine;
mod estimate;
mod export;
mod gate;
mod history;
mod import;
mod init;
mod lifetime;
mod login;
mod logs;
mod note;
mod pause;
mod plans;
mod price;
mod probe;
mod publish;
mod quickstart;
mod rerun;
mod retry;
mod run;
mod runs;
mod schedule;
mod show;
mod studies;
mod tag;
mod token;
mod tune;
mod tunings;
mod void;

use std::{pin::Pin, process::ExitCode};

/// Runs the same LLM inference benchmark on every machine in a lab, and compares the results.
#[derive(clap::Parser)]
#[command(
    version,
    after_help = "Start with `regatta quickstart`.\n\n\
        Exit codes: 0 done, 1 a job or the operation failed, 2 bad usage or input, 3 a gate failed.\n\
        REGATTA_HOME holds results; REGATTA_CACHE holds engines and models."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Write logs as JSON, one event a line
    #[arg(long, global = true, env = "REGATTA_LOG_JSON", value_parser = clap::builder::FalseyValueParser::new(), hide_short_help = true)]
    pub(crate) log_json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Install llama.cpp and Ollama, fetch a small model, and compare the two
    Quickstart(quickstart::Args),
    /// Benchmark a model or a server for about a minute, with no plan
    Bench(Box<bench::Args>),
    /// Run a plan
    Run(run::Args),
    /// Show a plan's jobs and downloads without running anything
    Check(check::Args),
    /// List the plans that are built in
    Plans(plans::Args),
    /// Copy a built-in plan to a file, so that you can edit it
    Init(init::Args),
    /// Show a run's results
    Show(show::Args),
    /// Compare results with a baseline, and give a verdict on each
    Compare(compare::Args),
    /// View results in a browser
    Dashboard(dashboard::Args),
    /// Find the best of a plan's settings, and make it the baseline if a second run confirms it
    Tune(tune::Args),
    /// List tunings, or show one's decision table
    Tunings(tunings::Args),
    /// Find the highest load that each machine can serve
    Capacity(capacity::Args),
    /// Find the first slow version or commit of an engine
    Bisect(bisect::Args),
    /// List, show, follow or cancel tunings, capacity searches and bisections
    Studies(studies::Args),
    /// Show the results of a run's cases over time
    History(history::Args),
    /// Run plans by the clock, on a fleet
    #[command(
        subcommand,
        after_help = "Example: regatta schedule add plan.toml --name nightly --cron '0 2 * * *'"
    )]
    Schedule(schedule::Command),
    /// List or acknowledge regressions, failed scheduled runs and machines that are gone
    Alerts(alerts::Args),
    /// Set or list baselines, the results that later runs must match
    Baseline(baseline::Args),
    /// Set, list or remove the hourly prices of machines and endpoints
    Price(price::Args),
    /// For CI: exit 0 only if a run is no worse than its baseline
    Gate(gate::Args),
    /// Exclude a result from comparisons, with a reason
    Void(void::Args),
    /// Store other tools' results, or another Regatta's archive
    Import(import::Args),
    /// Write a run as a table, a report, a chart or an archive
    Export(export::Args),
    /// Submit a result to LocalMaxxing
    Publish(publish::Args),
    /// Project a run's decode speed onto hardware that you do not have
    Estimate(estimate::Args),
    /// List runs, newest first
    Runs(runs::Args),
    /// Add tags to a run, or remove them
    Tag(tag::Args),
    /// Write a note on a run
    Note(note::Args),
    /// Delete a run for good
    Delete(delete::Args),
    /// Print what a run's engines logged
    Logs(logs::Args),
    /// Stop a run, keeping the rounds that have finished
    Cancel(cancel::Args),
    /// Run a run's missing rounds, after an agent was offline or the run was cancelled
    Retry(retry::Args),
    /// Repeat a run exactly as it was frozen
    Rerun(rerun::Args),
    /// List the agents, or remove one
    Agents(agents::Args),
    /// Show this machine's hardware
    Probe(probe::Args),
    /// Check this machine's sensors and engines, and that its GPU really does the work
    Doctor(doctor::Args),
    /// List or prune the engines and models on this machine
    Cache(cache::Args),
    /// Register your own engine builds
    #[command(subcommand, after_help = "Example: regatta engine add sycl ~/llama.cpp/build/bin")]
    Engine(engine::Command),
    /// Serve a fleet: assign jobs and store results
    Coordinator(coordinator::Args),
    /// Run a fleet's jobs on this machine
    Agent(agent::Args),
    /// Stop this machine's agent from taking new work
    Pause,
    /// Let this machine's agent take work again
    Resume,
    /// Save a default fleet, so that commands need no --coordinator or --token
    Login(login::Args),
    /// Delete the saved fleet
    Logout,
    /// Create, list and revoke a fleet's tokens
    #[command(
        subcommand,
        after_help = "Example: regatta token create --role submit --name laptop --expires 30d"
    )]
    Token(token::Command),
    /// Print a shell's completions
    Completions(completions::Args),
}

impl Cli {
    pub(crate) fn is_coordinator(&self) -> bool {
        matches!(self.command, Command::Coordinator(_))
    }

    pub(crate) fn is_service(&self) -> bool {
        matches!(self.command, Command::Coordinator(_) | Command::Agent(_))
    }

    pub(crate) fn run(self) -> Running {
        match self.command {
            Command::Quickstart(args) => Box::pin(quickstart::run(args)),
            Command::Bench(args) => Box::pin(bench::run(*args)),
            Command::Run(args) => Box::pin(run::run(args)),
            Command::Retry(args) => Box::pin(retry::run(args)),
            Command::Rerun(args) => Box::pin(rerun::run(args)),
            Command::Tune(args) => Box::pin(tune::run(args)),
            Command::Capacity(args) => Box::pin(capacity::run(args)),
            Command::Studies(args) => Box::pin(studies::run(args)),
            Command::Bisect(args) => Box::pin(bisect::run(args)),
            Command::Gate(args) => Box::pin(gate::run(args)),
            Command::Import(args) => Box::pin(import::run(args)),
            Command::Doctor(args) => Box::pin(doctor::run(args)),
            Command::Schedule(command) => Box::pin(schedule::run(command)),
            Command::Alerts(args) => succeeding(alerts::run(args)),
            Command::Baseline(args) => succeeding(baseline::run(args)),
            Command::Dashboard(args) => succeeding(dashboard::run(args)),
            Command::Export(args) => succeeding(export::run(args)),
            Command::History(args) => succeeding(history::run(args)),
            Command::Price(args) => succeeding(price::run(args)),
            Command::Publish(args) => succeeding(publish::run(args)),
            Command::Tunings(args) => succeeding(tunings::run(args)),
            Command::Void(args) => succeeding(void::run(args)),
            Command::Completions(args) => succeeding(async move { completions::run(args) }),
            Command::Login(args) => succeeding(login::run(args)),
            Command::Logout => succeeding(async move { login::logout() }),
            Command::Check(args) => succeeding(check::run(args)),
            Command::Plans(args) => succeeding(async move { plans::run(&args) }),
            Command::Init(args) => succeeding(async move { init::run(args) }),
            Command::Engine(command) => succeeding(engine::run(command)),
            Command::Estimate(args) => succeeding(estimate::run(args)),
            Command::Cache(args) => succeeding(cache::run(args)),
            Command::Pause => succeeding(async move { pause::run(true) }),
            Command::Resume => succeeding(async move { pause::run(false) }),
            Command::Show(args) => succeeding(show::run(args)),
            Command::Compare(args) => succeeding(compare::run(args)),
            Command::Runs(args) => succeeding(runs::run(args)),
            Command::Tag(args) => succeeding(tag::run(args)),
            Command::Note(args) => succeeding(note::run(args)),
            Command::Delete(args) => succeeding(delete::run(args)),
            Command::Logs(args) => succeeding(logs::run(args)),
            Command::Cancel(args) => succeeding(cancel::run(args)),
            Command::Agents(args) => succeeding(agents::run(args)),
            Command::Probe(args) => succeeding(async move { probe::run(&args).await }),
            Command::Coordinator(args) => succeeding(coordinator::run(args)),
            Command::Agent(args) => succeeding(agent::run(args)),
            Command::Token(command) => succeeding(token::run(command)),
        }
    }
}

/// A command at work. It is boxed because a debug build would otherwise keep room on the stack for
/// the futures of all commands at once, which is several megabytes.
type Running = Pin<Box<dyn Future<Output = anyhow::Result<ExitCode>>>>;

/// Runs a command that has no exit codes of its own.
fn succeeding(command: impl Future<Output = anyhow::Result<()>> + 'static) -> Running {
    let command = Box::pin(command);
    Box::pin(async move { command.await.map(|()| ExitCode::SUCCESS) })
}
