//! How a run becomes work: jobs, tasks, their states, and previews.

mod abilities;
pub mod annotations;
pub mod capabilities;
mod cuda_package;
pub mod gap;
pub mod jobs;
mod new_result;
pub mod phone;
mod placement;
pub mod preview;
pub mod repeat;
pub mod run_filter;
pub mod run_state;
pub mod share;
pub mod states;
pub mod task;
