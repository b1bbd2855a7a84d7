//! Gives the store its errors as sqlx's own drivers would.

use std::{error::Error, fmt, io};

use sqlx::error::{DatabaseError, ErrorKind};

/// The connection failed, so the store cannot tell what became of its statement.
pub(super) fn broken(cause: impl ToString) -> sqlx::Error {
    sqlx::Error::Io(io::Error::other(cause.to_string()))
}

/// SQLite refused a statement.
pub(super) fn refused(error: rusqlite::Error) -> sqlx::Error {
    let message = error.to_string();
    sqlx::Error::Database(Box::new(Refusal { message }))
}

#[derive(Debug)]
struct Refusal {
    message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for Refusal {}

impl DatabaseError for Refusal {
    fn message(&self) -> &str {
        &self.message
    }

    fn kind(&self) -> ErrorKind {
        if self.message.starts_with("UNIQUE constraint failed") {
            ErrorKind::UniqueViolation
        } else {
            ErrorKind::Other
        }
    }

    fn as_error(&self) -> &(dyn Error + Send + Sync + 'static) {
        self
    }

    fn as_error_mut(&mut self) -> &mut (dyn Error + Send + Sync + 'static) {
        self
    }

    fn into_error(self: Box<Self>) -> Box<dyn Error + Send + Sync + 'static> {
        self
    }
}
