//! The index of artifacts: their sizes, the runs that need them, and the conversions that made them.

use std::time::Duration;

use regatta_shared::{base::digest::Digest, spec::model::Weights};

use super::{Columns as _, Store, Tx, batch::BatchInsert, bigint, json};
use crate::error::Result;

impl Store {
    pub(crate) async fn add_artifact(&self, digest: Digest, size_bytes: u64) -> Result<()> {
        self.sql(
            "INSERT INTO artifacts (digest, size_bytes, used_ms) VALUES ($1, $2, {now})
             ON CONFLICT (digest) DO UPDATE SET used_ms = {now}",
        )
        .bind(digest.to_string())
        .bind(bigint(size_bytes))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Marks the artifact as used now. Returns false if there is no such artifact.
    pub(crate) async fn touch_artifact(&self, digest: Digest) -> Result<bool> {
        let query = self.sql("UPDATE artifacts SET used_ms = {now} WHERE digest = $1");
        // The time only delays eviction, so a full or read-only disk must not stop a read.
        let _ = query.bind(digest.to_string()).execute(&self.pool).await;
        let query = self.sql("SELECT 1 FROM artifacts WHERE digest = $1");
        Ok(query.bind(digest.to_string()).fetch_optional(&self.pool).await?.is_some())
    }

    pub(crate) async fn remove_artifact(&self, digest: Digest) -> Result<()> {
        let query = self.sql("DELETE FROM artifacts WHERE digest = $1");
        query.bind(digest.to_string()).execute(&self.pool).await?;
        Ok(())
    }

    /// The total size of all the other artifacts.
    pub(crate) async fn artifact_bytes_beside(&self, digest: Digest) -> Result<u64> {
        self.sql(
            "SELECT CAST(COALESCE(SUM(size_bytes), 0) AS BIGINT) AS total
             FROM artifacts WHERE digest <> $1",
        )
        .bind(digest.to_string())
        .fetch_one(&self.pool)
        .await?
        .number("total")
    }

    /// The artifacts that no open run or schedule needs and that have been unused for `grace`, with
    /// their sizes. The least recently used comes first.
    pub(crate) async fn spare_artifacts(&self, grace: Duration) -> Result<Vec<(Digest, u64)>> {
        let rows = self
            .sql(
                "SELECT digest, size_bytes FROM artifacts a
                 WHERE used_ms <= {now} - $1 AND NOT EXISTS (
                    SELECT 1 FROM run_artifacts r JOIN jobs j ON j.run = r.run
                    WHERE r.digest = a.digest AND j.status IN ('queued', 'running'))
                    AND NOT EXISTS (SELECT 1 FROM schedule_artifacts WHERE digest = a.digest)
                 ORDER BY used_ms",
            )
            .bind(bigint(grace.as_millis()))
            .fetch_all(&self.pool)
            .await?;
        rows.iter().map(|row| Ok((row.word("digest")?, row.number("size_bytes")?))).collect()
    }

    /// Protects these artifacts from eviction for as long as the run is open.
    pub(super) async fn pin(&self, tx: &mut Tx, run: &str, digests: Vec<Digest>) -> Result<()> {
        let mut insert = BatchInsert::skipping_duplicates("run_artifacts", ["run", "digest"]);
        for digest in digests {
            insert.push(tx, [run.into(), digest.to_string().into()]).await?;
        }
        insert.finish(tx).await
    }

    pub(super) async fn add_conversion(
        &self,
        tx: &mut Tx,
        key: Digest,
        weights: &Weights,
    ) -> Result<()> {
        self.sql(
            "INSERT INTO conversions (key, weights) VALUES ($1, $2)
             ON CONFLICT (key) DO UPDATE SET weights = $2",
        )
        .bind(key.to_string())
        .bind(json(weights)?)
        .execute(&mut **tx)
        .await?;
        Ok(())
    }

    /// The output of an earlier conversion. Its artifact may have been evicted since.
    pub(super) async fn conversion(&self, tx: &mut Tx, key: Digest) -> Result<Option<Weights>> {
        let query =
            self.sql("SELECT weights FROM conversions WHERE key = $1").bind(key.to_string());
        query.fetch_optional(&mut **tx).await?.map(|row| row.json("weights")).transpose()
    }
}
