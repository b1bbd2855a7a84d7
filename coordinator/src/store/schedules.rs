//! Stored schedules, and the record of their firings.

use regatta_shared::{
    base::text::shorten,
    schedule::{Firing, Schedule, Settings},
    spec::run::RunSpec,
};
use sqlx::any::AnyRow;

use super::{Columns as _, Store, Tx, batch::BatchInsert, json};
use crate::error::{Error, Result};

const MAX_SCHEDULES: i64 = 1_000;
/// Older firings are forgotten. Their runs stay.
const MAX_FIRINGS: i64 = 200;

/// A schedule with all that a firing needs.
pub(crate) struct StoredSchedule {
    pub(crate) settings: Settings,
    pub(crate) spec: RunSpec,
    pub(crate) created_ms: i64,
    /// Absent while the schedule is paused.
    pub(crate) due_ms: Option<i64>,
}

impl Store {
    /// The database's clock, on which all coordinators agree.
    pub(crate) async fn clock_ms(&self) -> Result<i64> {
        self.sql("SELECT {now} AS now_ms").fetch_one(&self.pool).await?.number("now_ms")
    }

    pub(crate) async fn add_schedule(&self, settings: &Settings, spec: &RunSpec) -> Result<()> {
        let name = settings.name.as_str();
        let mut tx = self.begin().await?;
        let count = self.sql("SELECT COUNT(*) AS total FROM schedules").fetch_one(&mut *tx).await?;
        if count.number::<i64>("total")? >= MAX_SCHEDULES {
            return Err(Error::Full(format!("there are {MAX_SCHEDULES} schedules; remove one")));
        }
        let now_ms = self.now(&mut tx).await?;
        let query = self.sql(
            "INSERT INTO schedules (name, settings, spec, created_ms, due_ms)
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        );
        let query = query.bind(name).bind(json(settings)?).bind(json(spec)?).bind(now_ms);
        let added = query.bind(settings.timing.next_ms(now_ms, now_ms)?).execute(&mut *tx).await?;
        if added.rows_affected() == 0 {
            return Err(Error::Taken(format!(
                "there is a schedule {name} already; to change it, remove it and add it again"
            )));
        }
        let mut insert =
            BatchInsert::skipping_duplicates("schedule_artifacts", ["digest", "schedule"]);
        let artifacts: Vec<_> = spec.prompt_artifacts().chain(spec.model_artifacts()).collect();
        for digest in artifacts {
            insert.push(&mut tx, [digest.to_string().into(), name.into()]).await?;
        }
        insert.finish(&mut tx).await?;
        Ok(tx.commit().await?)
    }

    pub(crate) async fn remove_schedule(&self, name: &str) -> Result<()> {
        let query = self.sql("DELETE FROM schedules WHERE name = $1").bind(name);
        match query.execute(&self.pool).await?.rows_affected() {
            0 => Err(no_schedule(name)),
            _ => Ok(()),
        }
    }

    pub(crate) async fn pause_schedule(&self, name: &str) -> Result<()> {
        let query = self.sql("UPDATE schedules SET due_ms = NULL WHERE name = $1");
        query.bind(name).execute(&self.pool).await?;
        Ok(())
    }

    /// A schedule that is not paused keeps its time.
    pub(crate) async fn resume_schedule(&self, name: &str, due_ms: i64) -> Result<()> {
        let query = self.sql("UPDATE schedules SET due_ms = $2 WHERE name = $1 AND due_ms IS NULL");
        query.bind(name).bind(due_ms).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn stored_schedule(&self, name: &str) -> Result<StoredSchedule> {
        let query = self.sql("SELECT * FROM schedules WHERE name = $1").bind(name);
        let row = query.fetch_optional(&self.pool).await?.ok_or_else(|| no_schedule(name))?;
        Ok(StoredSchedule {
            settings: row.json("settings")?,
            spec: row.json("spec")?,
            created_ms: row.number("created_ms")?,
            due_ms: row.maybe_number("due_ms")?,
        })
    }

    /// The names of the schedules whose time has come, the longest overdue first.
    pub(crate) async fn due_schedules(&self) -> Result<Vec<String>> {
        let query = self.sql("SELECT name FROM schedules WHERE due_ms <= {now} ORDER BY due_ms");
        query.fetch_all(&self.pool).await?.iter().map(|row| row.text("name")).collect()
    }

    pub(crate) async fn schedule(&self, name: &str) -> Result<Schedule> {
        self.schedules(Some(name)).await?.pop().ok_or_else(|| no_schedule(name))
    }

    /// Lists all schedules by name, or `only` one.
    pub(crate) async fn schedules(&self, only: Option<&str>) -> Result<Vec<Schedule>> {
        let query = self.sql(
            "SELECT settings, created_ms, due_ms, (
                SELECT run FROM scheduled_runs WHERE schedule = s.name
                ORDER BY created_ms DESC LIMIT 1) AS last_run
             FROM schedules s WHERE $1 IS NULL OR name = $1 ORDER BY name",
        );
        let mut schedules = Vec::new();
        for row in query.bind(only.map(str::to_owned)).fetch_all(&self.pool).await? {
            let next_ms = row.maybe_number("due_ms")?;
            let last_run = row.maybe_text("last_run")?;
            let last_status = match &last_run {
                Some(run) => Some(self.summary(run).await?.status),
                None => None,
            };
            schedules.push(Schedule {
                settings: row.json("settings")?,
                paused: next_ms.is_none(),
                created_ms: row.number("created_ms")?,
                next_ms,
                last_run,
                last_status,
            });
        }
        Ok(schedules)
    }

    /// Newest first.
    pub(crate) async fn firings(&self, name: &str) -> Result<Vec<Firing>> {
        let query = self.sql("SELECT * FROM firings WHERE schedule = $1 ORDER BY number DESC");
        let rows = query.bind(name).fetch_all(&self.pool).await?;
        let firing = |row: &AnyRow| {
            Ok(Firing {
                time_ms: row.number("time_ms")?,
                outcome: row.word("outcome")?,
                run: row.maybe_text("run")?,
                note: row.maybe_text("note")?,
                findings: row.maybe_text("findings")?,
            })
        };
        rows.iter().map(firing).collect()
    }

    /// Locks a schedule until the transaction ends. Returns false if there is no such schedule.
    pub(super) async fn lock_schedule(&self, tx: &mut Tx, name: &str) -> Result<bool> {
        let query = self.sql("UPDATE schedules SET due_ms = due_ms WHERE name = $1");
        Ok(query.bind(name).execute(&mut **tx).await?.rows_affected() == 1)
    }

    /// The schedule must be locked.
    pub(super) async fn add_firing(&self, tx: &mut Tx, name: &str, firing: Firing) -> Result<()> {
        let query = self.sql("SELECT MAX(number) AS last_number FROM firings WHERE schedule = $1");
        let last = query.bind(name).fetch_one(&mut **tx).await?;
        let number = last.maybe_number::<i64>("last_number")?.unwrap_or(0) + 1;
        let query = self.sql(
            "INSERT INTO firings (schedule, number, time_ms, outcome, run, note)
             VALUES ($1, $2, $3, $4, $5, $6)",
        );
        let query = query.bind(name).bind(number).bind(firing.time_ms);
        let query = query.bind(firing.outcome.to_string()).bind(firing.run).bind(firing.note);
        query.execute(&mut **tx).await?;
        let query = self.sql("DELETE FROM firings WHERE schedule = $1 AND number <= $2");
        query.bind(name).bind(number - MAX_FIRINGS).execute(&mut **tx).await?;
        Ok(())
    }
}

fn no_schedule(name: &str) -> Error {
    let name = shorten(name, 80);
    Error::NotFound(format!("there is no schedule `{name}`; `regatta schedule list` lists them"))
}
