//! Runs programs on an Android phone, and watches the phone, through the `adb` program.

mod adb;
mod attached;
mod executor;
mod files;
mod link;
mod monitor;
mod record;
mod shell;

pub use self::{adb::Adb, attached::Phone};
pub(crate) use self::{adb::NO_PHONE, executor::PhoneExecutor, monitor::PhoneMonitor};
