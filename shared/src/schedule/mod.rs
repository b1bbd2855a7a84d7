//! Plans that run by themselves, and the alerts that they raise.

pub mod alert;
mod cron;
pub mod runs;
mod settings;
mod timing;

pub use self::{
    settings::{Firing, Outcome, Schedule, Settings},
    timing::{Timing, describe_period, parse_period},
};
