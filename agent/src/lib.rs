//! The agent. It dials a coordinator, and for each task it installs an engine, starts the engine,
//! measures it and stops it. The agent never opens the database.
//!
//! Each module imports only those before it in this list: `sync`, `policy`, `process`, `monitor`,
//! `executor`, `builds`, `engines`, `prompts`, `attempt`, `link`. No module before `engines` names
//! an engine.

mod attempt;
mod builds;
mod engines;
mod executor;
mod link;
mod monitor;
mod policy;
mod process;
mod prompts;
mod sync;

pub use self::{
    attempt::{Partners, Pause, SentRequests, Spool, StandIn},
    builds::{OwnBuild, OwnBuilds, conda},
    engines::{
        EngineCatalog, catalog,
        ollama::{idle_gpu_warning, may_leave_gpu_idle},
        served_models,
    },
    executor::{Adb, Phone},
    link::{Agent, Config, serve_phones},
    monitor::{probe, remember_bandwidth},
    policy::{Allowed, Policy},
};
