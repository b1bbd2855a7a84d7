//! Keeps the earliest rows of a trace, whose file need not be in time order.

use std::collections::BTreeMap;

use super::{
    blocks::BlockTree,
    row::{Row, Sharing},
};
use crate::{base::limits, spec::workload::dataset::error::DatasetError};

/// Once enough rows are kept, reading ends after this many in a row that are later than all of
/// them. The rest of a file of many gigabytes is then never read.
const LOOK_AHEAD_ROWS: u64 = 100_000;
/// Reading fails after this many lines in a row that are of no use, so that an endless file ends.
const MAX_GAP_ROWS: u64 = 1_000_000;
const MAX_BLOCKS: usize = 10_000_000;
const EXPECTED: &str = "row with both a prompt and a reply";

pub(super) struct Selection {
    skip: u64,
    wanted: Option<u32>,
    rows_seen: u64,
    rows_since_kept: u64,
    failed: u64,
    /// By time, and then by position in the file.
    rows: BTreeMap<(i64, u64), KeptRow>,
    blocks: BlockTree,
}

/// A row whose block ids have moved into the tree.
pub(super) struct KeptRow {
    pub(super) row: Row,
    /// The node of the prompt's last block, and the number of its blocks.
    pub(super) path: Option<(u32, u32)>,
    /// How many failed rows came before this one in the file.
    pub(super) failed_before: u64,
}

pub(super) struct Selected {
    /// In time order.
    pub(super) rows: Vec<KeptRow>,
    pub(super) blocks: BlockTree,
    pub(super) failed: u64,
}

impl Selection {
    pub(super) fn new(skip: u32, wanted: Option<u32>) -> Self {
        Self {
            skip: skip.into(),
            wanted,
            rows_seen: 0,
            rows_since_kept: 0,
            failed: 0,
            rows: BTreeMap::new(),
            blocks: BlockTree::default(),
        }
    }

    pub(super) fn rows_seen(&self) -> u64 {
        self.rows_seen
    }

    pub(super) fn offer(&mut self, mut row: Row) -> Result<(), DatasetError> {
        self.rows_seen += 1;
        if self.rows_seen <= self.skip {
            self.rows_since_kept = 0;
            return Ok(());
        }
        if row.input == 0 || row.output == 0 {
            self.failed += 1;
            return Ok(());
        }
        let key = (row.time_us, self.rows_seen);
        if self.is_full() {
            if self.rows.last_key_value().is_some_and(|(latest, _)| *latest < key) {
                return Ok(());
            }
            self.rows.pop_last();
        }
        let path = match &mut row.sharing {
            Sharing::Blocks { scope, ids, .. } => {
                let ids = std::mem::take(ids);
                Some((self.blocks.insert(*scope, &ids), ids.len() as u32))
            }
            _ => None,
        };
        self.rows.insert(key, KeptRow { row, path, failed_before: self.failed });
        self.rows_since_kept = 0;
        if self.rows.len() > *limits::REQUESTS.end() as usize {
            return Err(DatasetError::TooManyRequests("requests"));
        }
        if self.blocks.len() > MAX_BLOCKS {
            return Err(DatasetError::Table(format!(
                "its rows have more than {MAX_BLOCKS} different blocks; lower `requests`"
            )));
        }
        Ok(())
    }

    /// Call this after each line or entry. Returns whether the rest of the file is not needed.
    pub(super) fn is_settled(&mut self) -> Result<bool, DatasetError> {
        self.rows_since_kept += 1;
        if self.rows_since_kept > MAX_GAP_ROWS {
            let stretch = format!("{MAX_GAP_ROWS} entries");
            return Err(DatasetError::LongGap { stretch, expected: EXPECTED });
        }
        Ok(self.is_full() && self.rows_since_kept > LOOK_AHEAD_ROWS)
    }

    pub(super) fn finish(self) -> Result<Selected, DatasetError> {
        let last_failed = self.rows.values().map(|kept| kept.failed_before).max();
        match last_failed {
            None if self.skip > 0 && self.rows_seen <= self.skip => Err(DatasetError::Table(
                format!("`skip` passes over all of its {} rows", self.rows_seen),
            )),
            None => Err(DatasetError::Empty(EXPECTED)),
            Some(failed) => Ok(Selected {
                failed: if self.is_full() { failed } else { self.failed },
                rows: self.rows.into_values().collect(),
                blocks: self.blocks,
            }),
        }
    }

    fn is_full(&self) -> bool {
        self.wanted.is_some_and(|wanted| self.rows.len() >= wanted as usize)
    }
}
