//! The faults, and how each is done to a fleet.

use fastrand::Rng;

use crate::{
    fleet::{Fleet, HostRole},
    machine::AGENTS,
    network::COORDINATORS,
    trace::FAULT,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    KillAgent,
    KillCoordinator,
    /// Sends an agent one signal or two, and starts it again once it has gone.
    RestartAgent,
    /// As when a laptop sleeps, or a virtual machine is moved.
    Freeze,
    Partition,
    ResetConnection,
    Delay,
    /// Sends an earlier batch of samples or an earlier outcome again.
    Duplicate,
    DatabaseDown,
    DatabaseSlow,
    LostCommitReply,
}

impl Fault {
    pub(crate) const ALL: &[Self] = &[
        Self::KillAgent,
        Self::KillCoordinator,
        Self::RestartAgent,
        Self::Freeze,
        Self::Partition,
        Self::ResetConnection,
        Self::Delay,
        Self::Duplicate,
        Self::DatabaseDown,
        Self::DatabaseSlow,
        Self::LostCommitReply,
    ];

    /// Returns the time at which the fault is over, or `None` if it found nothing to break, as when
    /// its victim is already dead.
    pub(crate) fn inject(self, fleet: &mut Fleet, random: &mut Rng) -> Option<u64> {
        let agent = random.choice(AGENTS)?;
        let coordinator = random.choice(COORDINATORS)?;
        let length_ms = length_ms(random);
        let until_ms = fleet.world.now_ms() + length_ms;
        let how_long = format!("for {:.1} s", length_ms as f64 / 1e3);
        fleet.world.give_turn_to(FAULT);
        let text = match self {
            Self::KillAgent | Self::KillCoordinator => {
                let name = if self == Self::KillAgent { agent } else { coordinator };
                fleet.host(name).process.as_ref()?;
                let loses_power = random.bool();
                if loses_power {
                    fleet.network.reset(name, false);
                }
                let host = fleet.host(name);
                host.process = None;
                host.down_until_ms = until_ms;
                host.frozen_until_ms = 0;
                format!(
                    "{name} {} {how_long}",
                    if loses_power { "loses power" } else { "is killed" }
                )
            }
            Self::RestartAgent => {
                let host = fleet.host(agent);
                host.process.as_ref()?;
                let HostRole::Agent { signals, .. } = &host.role else { return None };
                signals.drain.cancel();
                if random.bool() {
                    format!("{agent} is told to stop after its round")
                } else {
                    signals.stop.cancel();
                    format!("{agent} is told to stop at once")
                }
            }
            Self::Freeze => {
                let host = fleet.host(random.choice([agent, coordinator])?);
                host.process.as_ref()?;
                extend(&mut host.frozen_until_ms, until_ms)?;
                format!("{} freezes {how_long}", host.name)
            }
            Self::Partition => {
                let others = if random.bool() { &[coordinator][..] } else { &COORDINATORS };
                let arrow = random.choice(["->", "<-", "<->", "<->"])?;
                for &other in others {
                    if arrow != "<-" {
                        fleet.network.partition((agent, other), until_ms);
                    }
                    if arrow != "->" {
                        fleet.network.partition((other, agent), until_ms);
                    }
                }
                format!("nothing gets through {agent} {arrow} {} {how_long}", others.join(", "))
            }
            Self::ResetConnection => {
                let both_ends = random.bool();
                let ends = if both_ends { "both ends" } else { "its end only" };
                let text = format!("the connection of {agent} is reset at {ends}");
                fleet.network.reset(agent, both_ends).then_some(text)?
            }
            Self::Delay => {
                let text = format!("the connection of {agent} holds each message {how_long}");
                fleet.network.delay(agent, length_ms).then_some(text)?
            }
            Self::Duplicate => {
                let reports = fleet.reports.lock().unwrap();
                let most_age = random.choice([3, 30, usize::MAX])?;
                let report = random.choice(reports.iter().rev().take(most_age))?.clone();
                drop(reports);
                let method = report.uri().path().rsplit('/').next()?.to_owned();
                let HostRole::Coordinator { duplicates } = &fleet.host(coordinator).role else {
                    return None;
                };
                duplicates.as_ref()?.send(report).ok()?;
                format!("{coordinator} gets an earlier {method} again")
            }
            Self::DatabaseDown => {
                extend(&mut fleet.database.health().down_until_ms, until_ms)?;
                format!("the database is down {how_long}")
            }
            Self::DatabaseSlow => {
                extend(&mut fleet.database.health().slow_until_ms, until_ms)?;
                format!("the database is slow {how_long}")
            }
            Self::LostCommitReply => {
                let is_pending = &mut fleet.database.health().loses_next_commit_reply;
                let text = "the reply to the next commit will be lost".to_owned();
                (!std::mem::replace(is_pending, true)).then_some(text)?
            }
        };
        fleet.world.note(text);
        Some(until_ms)
    }
}

/// Most faults are brief. Some end near the 15 to 30 s of the product's time limits, where the races
/// are, and a few outlast a round's deadline.
fn length_ms(random: &mut Rng) -> u64 {
    match random.u8(..100) {
        0..80 => random.u64(50..2_000),
        80..97 => random.u64(2_000..30_000),
        _ => random.u64(30_000..70_000),
    }
}

/// Returns `None` if a fault of the same kind already lasts longer.
fn extend(end_ms: &mut u64, until_ms: u64) -> Option<()> {
    (until_ms > *end_ms).then(|| *end_ms = until_ms)
}
