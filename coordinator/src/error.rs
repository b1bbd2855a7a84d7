//! What can go wrong in a call, classified by what the caller should do about it.

use std::sync::{Arc, LazyLock};

use regatta_shared::{base::text::Invalid, wire::Wire};
use sqlx::{error::DatabaseError as _, sqlite::SqliteError};
use tokio::sync::watch;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// The message of the latest error that this process's disk has caused.
static DISK_FAILURE: LazyLock<watch::Sender<String>> = LazyLock::new(watch::Sender::default);

/// SQLite's result codes for a read-only database, an I/O error, a damaged file, a full disk and a
/// file that cannot be opened.
const SQLITE_DISK_CODES: [u32; 5] = [8, 10, 11, 13, 14];

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    NotFound(String),
    /// A name or an id is already in use.
    #[error("{0}")]
    Taken(String),
    /// A quota or a limit has been reached.
    #[error("{0}")]
    Full(String),
    /// The call is not allowed, so trying again cannot help.
    #[error("{0}")]
    Refused(String),
    /// The coordinator could not get what it needs from another host, such as the Hub.
    #[error("{0}")]
    Upstream(String),
    #[error("the coordinator's database failed: {0}")]
    Database(sqlx::Error),
    #[error("the coordinator's disk failed: {0}")]
    Disk(#[from] std::io::Error),
    #[error("a stored record cannot be read, perhaps because a newer Regatta wrote it: {0}")]
    Unreadable(String),
    /// One write for many callers failed, and each of them gets its error.
    #[error("{0}")]
    Batch(Arc<Error>),
}

impl Error {
    /// The coordinator is stopping, so the caller should try again.
    pub(crate) fn shutting_down() -> Self {
        Self::Database(sqlx::Error::PoolClosed)
    }

    /// Wakes the callers of [`next_disk_failure`] if the disk caused this error.
    pub(crate) fn announce_if_disk_failure(&self) {
        let is_disk_failure = match self {
            Self::Disk(_) => true,
            Self::Batch(cause) => return cause.announce_if_disk_failure(),
            Self::Database(error) => {
                sqlite_code(error).is_some_and(|code| SQLITE_DISK_CODES.contains(&code))
            }
            _ => false,
        };
        if is_disk_failure {
            DISK_FAILURE.send_replace(self.to_string());
        }
    }
}

/// Completes with the error's message when a call or a background loop next fails for its disk.
///
/// A fleet's agents repeat such a call until an operator makes room. A local run has nobody to wait
/// for, so it uses this to give up.
pub async fn next_disk_failure() -> String {
    let mut failures = DISK_FAILURE.subscribe();
    // The sender is never dropped, so this cannot fail.
    let _ = failures.changed().await;
    failures.borrow().clone()
}

/// SQLite's primary result code, which is the low byte of its extended code.
fn sqlite_code(error: &sqlx::Error) -> Option<u32> {
    let code = error.as_database_error()?.try_downcast_ref::<SqliteError>()?.code()?;
    Some(code.parse::<u32>().ok()? & 0xff)
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Invalid::new(message).into()
}

/// Converts a message to its domain type. A message that does not convert is the caller's mistake.
pub(crate) fn read<T: Wire<W>, W>(wire: W) -> Result<T, Error> {
    Ok(T::from_wire(wire)?)
}
