//! What the owner of a fleet's coordinator chooses. A local command has none of it.

use std::time::Duration;

use regatta_sources::hosts::AllowedHosts;

use super::webhook::Webhook;

#[derive(Default)]
pub struct FleetSettings {
    /// Where alerts are posted.
    pub webhook: Option<Webhook>,
    /// An agent that has been offline for this long raises an alert. Absent for no such alerts.
    pub gone_after: Option<Duration>,
    pub allowed_hosts: AllowedHosts,
}
