//! Stores the tags and the notes of runs.

use regatta_shared::queue::annotations::{check_note, check_tag, check_tag_count};

use super::{Columns as _, Store};
use crate::error::Result;

impl Store {
    /// Removes some tags and adds others. Tags that differ only in letter case are the same tag.
    pub(crate) async fn tag(&self, run: &str, add: &[String], remove: &[String]) -> Result<()> {
        for tags in [add, remove] {
            check_tag_count(tags.len())?;
            tags.iter().try_for_each(|tag| check_tag(tag))?;
        }
        let mut tx = self.lock_run(run).await?;
        for tag in remove {
            let query = self.sql("DELETE FROM tags WHERE run = $1 AND LOWER(tag) = LOWER($2)");
            query.bind(run).bind(tag).execute(&mut *tx).await?;
        }
        for tag in add {
            let query =
                self.sql("INSERT INTO tags (run, tag) VALUES ($1, $2) ON CONFLICT DO NOTHING");
            query.bind(run).bind(tag).execute(&mut *tx).await?;
        }
        let query = self.sql("SELECT COUNT(*) AS total FROM tags WHERE run = $1").bind(run);
        check_tag_count(query.fetch_one(&mut *tx).await?.number("total")?)?;
        self.commit(tx).await
    }

    /// Replaces a run's note. A blank note removes it.
    pub(crate) async fn set_note(&self, run: &str, note: &str) -> Result<()> {
        let note = note.trim();
        check_note(note)?;
        let mut tx = self.lock_run(run).await?;
        self.sql("DELETE FROM notes WHERE run = $1").bind(run).execute(&mut *tx).await?;
        if !note.is_empty() {
            let query = self.sql("INSERT INTO notes (run, note) VALUES ($1, $2)");
            query.bind(run).bind(note).execute(&mut *tx).await?;
        }
        self.commit(tx).await
    }
}
