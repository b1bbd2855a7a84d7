//! Measures one coordinator with the largest fleet: at rest, during a run on every agent, through a
//! restart, and while the commands read that run.

use std::{fs, process::Stdio, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Context as _, ensure};
use regatta_shared::base::{limits, stats::Distribution};
use regatta_testkit::Postgres;
use sqlx::{Connection as _, PgConnection};
use tempfile::TempDir;
use tokio::{
    process::Command,
    time::{Instant, sleep, timeout},
};

use crate::{
    cpu::CpuClock,
    history,
    lab::{self, Lab, SERVER_URL},
    table::Table,
};

const AGENTS: usize = limits::JOBS;
const DISPATCHES: usize = 500;
/// Two heartbeats of each agent.
const WATCH: Duration = Duration::from_secs(10);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(900);
const MAX_MEGABYTES: u32 = 1_000;

pub(crate) async fn measure(table: &mut Table) -> anyhow::Result<()> {
    let postgres = Postgres::with_settings("");
    let mut lab = Lab::start(AGENTS, Some(&postgres)).await?;
    let mut db = PgConnection::connect(&postgres.url).await?;
    let user = User::new(&lab)?;

    show_cpu(table, "10,000 idle agents", &lab, &postgres).await;
    table.show("Memory with 10,000 idle agents (MB)", peak_megabytes(&lab)?);
    let what = "From submitting a run until its agent has it, p99 (ms)";
    table.check_under(what, dispatch_p99_ms(&mut lab).await?, 100);

    let (seconds, preview) = user.run("check plan.toml").await?;
    ensure!(preview.contains("jobs of 1 round"), "the preview is wrong: {preview:.200}");
    table.show("`check` of a plan for all 10,000 (s)", seconds);

    let holding = async {
        let megabytes = hold_and_restart(table, &mut lab, &postgres).await?;
        lab.board.is_holding.send_replace(false);
        anyhow::Ok((megabytes, Instant::now()))
    };
    let ((megabytes_before_restart, released), _) =
        tokio::try_join!(holding, user.run("run plan.toml"))?;
    table.show(
        "From the end of all rounds until `run` has printed (s)",
        released.elapsed().as_secs_f64(),
    );
    let count = sqlx::query_scalar("SELECT COUNT(*) FROM attempts");
    let attempts: i64 = count.fetch_one(&mut db).await?;
    ensure!(attempts as usize == DISPATCHES + AGENTS, "a round was measured twice");

    let megabytes = peak_megabytes(&lab)?.max(megabytes_before_restart);
    table.check_under("Peak memory through the run and the restart (MB)", megabytes, MAX_MEGABYTES);

    read_run(table, &user, &mut db).await?;
    table.show("Peak memory after those commands (MB)", peak_megabytes(&lab)?);
    let lost = lab.board.links_lost.load(Relaxed) - AGENTS;
    table.check("Links lost, other than by the restart", lost as f64, "none", lost == 0);
    Ok(())
}

async fn dispatch_p99_ms(lab: &mut Lab) -> anyhow::Result<f64> {
    let mut waits = Vec::new();
    for number in (0..DISPATCHES).map(|turn| turn * 37 % AGENTS) {
        let spec = lab::spec(number..number + 1, 1, 2)?;
        let began = Instant::now();
        lab.submit(spec).await?;
        waits.push((lab.next_round().await?.assigned - began).as_secs_f64() * 1e3);
    }
    Distribution::of(waits).p99.context("nothing was dispatched")
}

/// Keeps every agent in the round of the run that is being submitted, and meanwhile restarts the
/// coordinator. Returns the first coordinator's peak memory.
async fn hold_and_restart(
    table: &mut Table,
    lab: &mut Lab,
    postgres: &Postgres,
) -> anyhow::Result<f64> {
    lab.board.is_holding.send_replace(true);
    let began = Instant::now();
    let all = DISPATCHES + AGENTS;
    lab.wait_until("all have a round", |board| board.rounds_started.load(Relaxed) >= all).await?;
    table.show("From `run` until all 10,000 have their round (s)", began.elapsed().as_secs_f64());
    show_cpu(table, "10,000 busy agents", lab, postgres).await;
    let megabytes = peak_megabytes(lab)?;

    let began = Instant::now();
    let links = lab.board.links_made.load(Relaxed) + AGENTS;
    lab.restart()?;
    lab.wait_until("all are back", |board| {
        let made = board.links_made.load(Relaxed);
        made >= links && made - board.links_lost.load(Relaxed) == AGENTS
    })
    .await?;
    let what = "From killing the coordinator until all 10,000 are back (s)";
    table.check_under(what, began.elapsed().as_secs_f64(), 60);
    Ok(megabytes)
}

/// Times the commands that read the latest run, which has a job on every agent.
async fn read_run(table: &Table, user: &User, db: &mut PgConnection) -> anyhow::Result<()> {
    let (seconds, shown) = user.run("show latest --json").await?;
    let shown: serde_json::Value = serde_json::from_str(&shown)?;
    let results = shown["results"].as_array().context("there are no results")?;
    let succeeded = results.iter().filter(|result| result["status"] == "succeeded").count();
    ensure!(succeeded == AGENTS, "only {succeeded} jobs succeeded");
    table.show("`show --json` of that run (s)", seconds);

    let run = shown["run"].as_str().context("the run has no id")?;
    history::copy_runs(db, &[run.to_owned()], 1..2, true).await?;
    let (seconds, compared) =
        user.run(&format!("compare {} {run}", history::id_of_copy(1))).await?;
    ensure!(compared.lines().count() > AGENTS, "the comparison is short: {compared:.200}");
    table.show("`compare` of two such runs (s)", seconds);

    for format in ["csv", "html"] {
        let (seconds, exported) = user.run(&format!("export {run} --format {format}")).await?;
        ensure!(exported.len() > 100 * AGENTS, "the export is short: {exported:.200}");
        table.show(&format!("`export --format {format}` (s)"), seconds);
    }
    Ok(())
}

async fn show_cpu(table: &Table, when: &str, lab: &Lab, postgres: &Postgres) {
    let clocks = [lab.coordinator.id(), postgres.id()].map(CpuClock::start);
    let began = Instant::now();
    sleep(WATCH).await;
    for (process, clock) in ["The coordinator", "PostgreSQL"].into_iter().zip(clocks) {
        let percent = 100.0 * clock.seconds() / began.elapsed().as_secs_f64();
        table.show(&format!("{process}'s CPU with {when} (% of a core)"), percent);
    }
}

/// The most resident memory that the coordinator has had. Only Linux records that.
fn peak_megabytes(lab: &Lab) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", lab.coordinator.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let kibibytes: f64 = peak.context("the coordinator has gone")?.trim().parse()?;
    Ok(kibibytes * 1_024.0 / 1e6)
}

/// Runs commands against the lab, in a folder with a plan for every agent.
struct User {
    folder: TempDir,
    address: String,
    token: String,
}

impl User {
    fn new(lab: &Lab) -> anyhow::Result<Self> {
        let folder = TempDir::new()?;
        let plan = format!(
            "name = 'everywhere'\nrounds = 1\n\
             [[model]]\nname = 'm'\n\
             [[engine]]\nkind = 'openai'\nurl = '{SERVER_URL}'\n\
             [[workload]]\nkind = 'fixed'\nrequests = 8\nprompt_tokens = 100\noutput_tokens = 128\n"
        );
        fs::write(folder.path().join("plan.toml"), plan)?;
        Ok(Self { folder, address: lab.address.clone(), token: lab.token.reveal() })
    }

    /// Returns the command's seconds and its output.
    async fn run(&self, line: &str) -> anyhow::Result<(f64, String)> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_regatta"));
        command
            .args(line.split(' '))
            .current_dir(&self.folder)
            .env("REGATTA_HOME", self.folder.path())
            .env("REGATTA_CACHE", self.folder.path())
            .env("REGATTA_COORDINATOR", &self.address)
            .env("REGATTA_TOKEN", &self.token)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let began = Instant::now();
        let output = timeout(COMMAND_TIMEOUT, command.output()).await??;
        let seconds = began.elapsed().as_secs_f64();
        let errors = String::from_utf8_lossy(&output.stderr);
        let last_error = errors.lines().last().unwrap_or_default();
        ensure!(output.status.success(), "`regatta {line}` failed: {last_error}");
        Ok((seconds, String::from_utf8(output.stdout)?))
    }
}
