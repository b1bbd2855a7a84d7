//! A lab with a long history. Its machines really measure each model once, and SQL then copies
//! those runs into the past.

use std::{ops::Range, time::Duration};

use regatta_testkit::Postgres;
use sqlx::{AssertSqlSafe, Connection as _, PgConnection};

use crate::lab::{self, Lab};

pub(crate) const MACHINES: usize = 1_000;
pub(crate) const JOBS_A_RUN: usize = 10;
pub(crate) const REQUESTS: u32 = 8;
/// Each model's name and rounds. Only the first is ranked and compared, which takes several rounds.
pub(crate) const MODELS: [(&str, u32); 3] = [("m0", 3), ("m1", 1), ("m2", 1)];
/// Up to this many results, a copy's JSON names its own run. Rewriting the JSON of a million would
/// take minutes, and no query reads the later copies.
const MAX_RENAMED: usize = 100_000;
/// Every copy whose number is a multiple of this is of the first run, which gives it a long history.
pub(crate) const FIRST_RUN_PERIOD: usize = 4;
/// Only reads are timed, so writes may be as cheap as possible.
const SETTINGS: &str = "fsync = off\nfull_page_writes = off\nmax_wal_size = 4GB\nautovacuum = off";
const SERVING: Duration = Duration::from_secs(3_600);

pub(crate) struct History {
    pub(crate) lab: Lab,
    db: PgConnection,
    /// The runs that were really measured.
    pub(crate) originals: Vec<String>,
    /// The copies are numbered from 1 to this.
    pub(crate) copies: usize,
    postgres: Postgres,
}

impl History {
    pub(crate) async fn start() -> anyhow::Result<Self> {
        let postgres = Postgres::with_settings(SETTINGS);
        let mut lab = Lab::start(MACHINES, Some(&postgres)).await?;
        let mut originals = Vec::new();
        for (model, rounds) in MODELS {
            for first in (0..MACHINES).step_by(JOBS_A_RUN) {
                let mut spec = lab::spec(first..first + JOBS_A_RUN, rounds, REQUESTS)?;
                spec.models[0].name = model.into();
                originals.push(lab.submit(spec).await?);
            }
            for _ in 0..MACHINES * rounds as usize {
                lab.next_round().await?;
            }
        }
        let db = PgConnection::connect(&postgres.url).await?;
        Ok(Self { lab, db, originals, copies: 0, postgres })
    }

    /// Adds copies until this many results are stored.
    pub(crate) async fn grow_to(&mut self, results: usize) -> anyhow::Result<()> {
        let copies = results / JOBS_A_RUN - self.originals.len();
        let numbers = self.copies + 1..copies + 1;
        copy_runs(&mut self.db, &self.originals, numbers, results <= MAX_RENAMED).await?;
        self.copies = copies;
        Ok(())
    }
}

/// Keeps a lab with 100,000 results running for an hour, or until Ctrl-C.
pub(crate) async fn serve() -> anyhow::Result<()> {
    let mut history = History::start().await?;
    history.grow_to(MAX_RENAMED).await?;
    println!("export REGATTA_COORDINATOR={}", history.lab.address);
    println!("export REGATTA_TOKEN={}", history.lab.token.reveal());
    println!("# The database is {}", history.postgres.url);
    let _ = tokio::time::timeout(SERVING, tokio::signal::ctrl_c()).await;
    Ok(())
}

pub(crate) fn id_of_copy(number: usize) -> String {
    format!("{number:08x}")
}

/// Adds a run for each of `numbers`, with the results of one of `originals`. Each copy is a minute
/// older than the one before.
pub(crate) async fn copy_runs(
    db: &mut PgConnection,
    originals: &[String],
    numbers: Range<usize>,
    is_renamed: bool,
) -> anyhow::Result<()> {
    let Range { start, end } = numbers;
    let count = originals.len();
    let originals = originals.join(",");
    let result = if is_renamed { "replace(result, original, copy)" } else { "result" };
    let statements = format!(
        "CREATE TEMPORARY TABLE copies AS
            SELECT lpad(to_hex(n), 8, '0') AS copy, n * 60000::bigint AS age_ms,
                (string_to_array('{originals}', ','))[
                    1 + CASE WHEN n % {FIRST_RUN_PERIOD} = 0 THEN 0
                        ELSE n / {FIRST_RUN_PERIOD} % {count} END] AS original
            FROM generate_series({start}, {end} - 1) n;
         INSERT INTO runs (id, name, created_ms, opened_ms, wait_ms, spec)
            SELECT copy, name, created_ms - age_ms, opened_ms - age_ms, wait_ms, spec
            FROM copies JOIN runs ON id = original;
         INSERT INTO jobs (run, number, agent, status, job, result, series, contender, measured_ms,
                model, engine, workload)
            SELECT copy, number, agent, status, job, {result}, series, contender,
                measured_ms - age_ms, model, engine, workload
            FROM copies JOIN jobs ON run = original;
         DROP TABLE copies;
         ANALYZE"
    );
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(db).await?;
    Ok(())
}
