//! What the coordinator does: submit a run, judge results, advance a study. No gRPC type appears
//! here.

pub(crate) mod agents;
pub(crate) mod archive;
pub(crate) mod artifacts;
pub(crate) mod authority;
mod ca_file;
mod compare;
pub(crate) mod concerns;
mod coordinator;
mod fleet_settings;
mod folder;
pub(crate) mod freeze;
mod gate;
mod heartbeats;
mod history;
mod judge;
mod links;
mod looks;
mod matching;
pub(crate) mod overview;
mod pair;
mod prompts;
mod ranking;
mod repeat;
pub(crate) mod revocation;
pub(crate) mod schedules;
mod study;
mod submit;
mod sweeps;
mod turns;
mod webhook;

pub(crate) use self::{compare::Baselines, ranking::RankingQuery};
pub use self::{
    coordinator::{Config, Coordinator, DEFAULT_QUOTA_BYTES},
    fleet_settings::FleetSettings,
    webhook::Webhook,
};
