//! Gives each error its gRPC status.

use tonic::Status;

use crate::error::Error;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        error.announce_if_disk_failure();
        let message = error.to_string();
        match error {
            Error::Invalid(_) => Self::invalid_argument(message),
            Error::NotFound(_) => Self::not_found(message),
            Error::Taken(_) => Self::already_exists(message),
            Error::Refused(_) => Self::permission_denied(message),
            Error::Full(_) => Self::resource_exhausted(message),
            Error::Upstream(_) => Self::failed_precondition(message),
            Error::Database(_) | Error::Disk(_) | Error::Batch(_) => {
                tracing::error!("{message}");
                Self::unavailable(message)
            }
            Error::Unreadable(_) => Self::data_loss(message),
        }
    }
}
