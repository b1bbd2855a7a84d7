//! Waits on the sockets of the requests in flight, and reads them, on one thread or on several.

mod nap;
mod poller;
mod reader;
mod team;

pub(crate) use self::team::Team;
pub use self::team::threads_for;
