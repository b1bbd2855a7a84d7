//! Alerts: raising, listing and acknowledging them, and the queue of those to deliver.

use std::time::Duration;

use regatta_shared::{
    base::text::shorten,
    schedule::alert::{Alert, Kind, NewAlert},
};
use sqlx::any::AnyRow;

use super::{Columns as _, Store, Tx, bigint, json};
use crate::error::{Error, Result};

/// An alert that could not be delivered for this long is no longer news.
const MAX_DELIVERY_AGE: Duration = Duration::from_secs(7 * 86_400);

/// An alert that this coordinator alone may deliver, until its lease ends.
pub(crate) struct Delivery {
    pub(crate) alert: Alert,
    pub(crate) text: String,
    /// Counts this try too.
    pub(crate) tries: u32,
}

impl Store {
    /// Up to `limit` alerts, newest first. With `before`, only those older than that alert.
    pub(crate) async fn alerts(
        &self,
        with_acknowledged: bool,
        before: &str,
        limit: usize,
    ) -> Result<Vec<Alert>> {
        let query = self.sql(
            "SELECT * FROM alerts
             WHERE ($1 = 1 OR acknowledged_ms IS NULL) AND (created_ms, id) <
                (COALESCE((SELECT created_ms FROM alerts WHERE id = $2), $3), $2)
             ORDER BY created_ms DESC, id DESC LIMIT $4",
        );
        let query = query.bind(i64::from(with_acknowledged)).bind(before).bind(i64::MAX);
        query.bind(bigint(limit)).fetch_all(&self.pool).await?.iter().map(stored_alert).collect()
    }

    /// Acknowledges these alerts, or without ids all. Returns how many were not acknowledged before.
    pub(crate) async fn acknowledge(
        &self,
        ids: Option<&[String]>,
        by: Option<&str>,
    ) -> Result<u32> {
        let mut tx = self.begin().await?;
        let Some(ids) = ids else {
            let count = self.acknowledge_in(&mut tx, None, by).await?;
            tx.commit().await?;
            return Ok(count);
        };
        let mut count = 0;
        for id in ids {
            let id = id.trim().to_ascii_lowercase();
            let query = self.sql("SELECT id FROM alerts WHERE id = $1").bind(&id);
            if query.fetch_optional(&mut *tx).await?.is_none() {
                return Err(Error::NotFound(format!(
                    "there is no alert `{}`; `regatta alerts` lists them",
                    shorten(&id, 40)
                )));
            }
            count += self.acknowledge_in(&mut tx, Some(id), by).await?;
        }
        tx.commit().await?;
        Ok(count)
    }

    /// Leases the oldest alert that waits for delivery. If this coordinator dies, another takes the
    /// alert when the lease ends.
    pub(crate) async fn claim_delivery(&self, lease: Duration) -> Result<Option<Delivery>> {
        // An idle coordinator asks every second, so this reads before it writes.
        let query = self.sql(
            "SELECT id FROM alerts WHERE send_ms <= {now} AND created_ms > {now} - $1
             ORDER BY created_ms LIMIT 1",
        );
        let query = query.bind(bigint(MAX_DELIVERY_AGE.as_millis()));
        let Some(row) = query.fetch_optional(&self.pool).await? else { return Ok(None) };
        let query = self.sql(
            "UPDATE alerts SET send_ms = {now} + $2, tries = tries + 1
             WHERE id = $1 AND send_ms <= {now} RETURNING *",
        );
        let query = query.bind(row.text("id")?).bind(bigint(lease.as_millis()));
        let Some(row) = query.fetch_all(&self.pool).await?.pop() else { return Ok(None) };
        Ok(Some(Delivery {
            alert: stored_alert(&row)?,
            text: row.text("chat_text")?,
            tries: row.number("tries")?,
        }))
    }

    pub(crate) async fn mark_delivered(&self, id: &str) -> Result<()> {
        let query = self.sql(
            "UPDATE alerts SET send_ms = NULL, delivered_ms = {now}, delivery_error = NULL
             WHERE id = $1",
        );
        query.bind(id).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn postpone_delivery(
        &self,
        id: &str,
        by: Duration,
        error: &str,
    ) -> Result<()> {
        let query = self.sql(
            "UPDATE alerts SET send_ms = {now} + $2, delivery_error = $3
             WHERE id = $1 AND send_ms IS NOT NULL",
        );
        query.bind(id).bind(bigint(by.as_millis())).bind(error).execute(&self.pool).await?;
        Ok(())
    }

    /// Stores an alert, unless an unresolved one has the same kind, subject and cause.
    pub(super) async fn raise_in(
        &self,
        tx: &mut Tx,
        subject: &str,
        cause: &str,
        alert: &NewAlert,
    ) -> Result<()> {
        let query = self.sql(
            "INSERT INTO alerts (id, kind, subject, cause, created_ms, event, chat_text, send_ms)
             VALUES ($1, $2, $3, $4, {now}, $5, $6, {now})
             ON CONFLICT (kind, subject, cause) WHERE resolved_ms IS NULL DO NOTHING",
        );
        // If the id is taken, the transaction fails and its loop tries again.
        let query = query.bind(hex::encode(crate::random::bytes::<4>()));
        let query = query.bind(alert.event.kind.to_string()).bind(subject).bind(cause);
        query.bind(json(&alert.event)?).bind(&alert.text).execute(&mut **tx).await?;
        Ok(())
    }

    pub(super) async fn resolve_failure(
        &self,
        tx: &mut Tx,
        schedule: &str,
        cause: &str,
    ) -> Result<()> {
        let query = self.sql(
            "UPDATE alerts SET resolved_ms = {now}
             WHERE kind = $1 AND subject = $2 AND cause = $3 AND resolved_ms IS NULL",
        );
        let query = query.bind(Kind::RunFailed.to_string()).bind(schedule).bind(cause);
        query.execute(&mut **tx).await?;
        Ok(())
    }

    pub(super) async fn resolve_other_failures(
        &self,
        tx: &mut Tx,
        schedule: &str,
        cause: &str,
    ) -> Result<()> {
        let query = self.sql(
            "UPDATE alerts SET resolved_ms = {now}
             WHERE kind = $1 AND subject = $2 AND cause <> $3 AND resolved_ms IS NULL",
        );
        let query = query.bind(Kind::RunFailed.to_string()).bind(schedule).bind(cause);
        query.execute(&mut **tx).await?;
        Ok(())
    }

    async fn acknowledge_in(
        &self,
        tx: &mut Tx,
        id: Option<String>,
        by: Option<&str>,
    ) -> Result<u32> {
        let query = self.sql(
            "UPDATE alerts SET acknowledged_ms = {now}, acknowledged_by = $2, send_ms = NULL
             WHERE ($1 IS NULL OR id = $1) AND acknowledged_ms IS NULL",
        );
        let changed = query.bind(id).bind(by.map(str::to_owned)).execute(&mut **tx).await?;
        Ok(changed.rows_affected() as u32)
    }
}

fn stored_alert(row: &AnyRow) -> Result<Alert> {
    Ok(Alert {
        id: row.text("id")?,
        created_ms: row.number("created_ms")?,
        event: row.json("event")?,
        acknowledged_ms: row.maybe_number("acknowledged_ms")?,
        acknowledged_by: row.maybe_text("acknowledged_by")?,
        resolved_ms: row.maybe_number("resolved_ms")?,
        delivered_ms: row.maybe_number("delivered_ms")?,
        delivery_error: row.maybe_text("delivery_error")?,
    })
}
