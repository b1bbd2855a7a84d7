//! One simulation from its seed to its verdict: faults, then calm until all has ended, then the checks.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use tokio_util::sync::CancellationToken;

use crate::{
    audit::Audit,
    checks::{self, OPEN_WORK, UNHARMED_SEARCHES},
    faults::Fault,
    fleet::Fleet,
    logs,
    process::{Process, TURN_MS},
    sabotage::Sabotage,
    trace::{self, Line},
    user::User,
    violation::{Promise, Violation},
    world::World,
};

/// The user has this long to queue work before the first fault.
const FIRST_FAULT_MS: u64 = 5_000;
/// Once the last fault is over, everything must end within this time. It usually takes under a minute.
const MAX_CALM_MS: u64 = 600_000;
const RUNS: &str = "SELECT id FROM runs ORDER BY rowid";

#[derive(Clone, Copy)]
pub(crate) struct Simulation {
    pub(crate) seed: u64,
    pub(crate) faults: usize,
    /// The kinds to choose from. By default each seed picks some, because a few kinds that come often
    /// reach states that a mix of all would not.
    pub(crate) kinds: Option<&'static [Fault]>,
    pub(crate) sabotage: Option<Sabotage>,
}

pub(crate) struct Outcome {
    pub(crate) seed: u64,
    /// How often each thing happened, such as a kind of fault or a lost attempt.
    pub(crate) totals: BTreeMap<String, usize>,
    pub(crate) violation: Option<Violation>,
    trace: Vec<Line>,
    runs: Vec<String>,
}

impl Simulation {
    pub(crate) fn run(self) -> Outcome {
        let world = Arc::new(World::new(self.seed, self.sabotage));
        let _logs = logs::capture(world.clone());
        let mut fleet = Fleet::start(world.clone()).expect("the fleet starts");
        let mut totals = BTreeMap::new();
        let audit = self.disturb(&mut fleet, &mut totals).and_then(|()| audit(&mut fleet));
        fleet.hosts.clear();
        let ledger = fleet.ledger.lock().unwrap();
        let rounds = audit.and_then(|audit| checks::check(&fleet.database, &ledger, &audit));

        totals.insert("rounds checked".into(), *rounds.as_ref().unwrap_or(&0));
        totals.insert("simulated seconds".into(), (world.now_ms() / 1_000) as usize);
        for event in fleet.database.peek::<String>(EVENTS).unwrap() {
            *totals.entry(event).or_default() += 1;
        }
        let runs = fleet.database.peek(RUNS).unwrap();
        Outcome {
            seed: self.seed,
            totals,
            violation: rounds.err(),
            trace: world.take_trace(),
            runs,
        }
    }

    /// Injects the faults while the user works, and waits until the fleet has nothing left to do.
    fn disturb(
        self,
        fleet: &mut Fleet,
        totals: &mut BTreeMap<String, usize>,
    ) -> Result<(), Violation> {
        let leave = CancellationToken::new();
        let mut user = Some(start_user(fleet, leave.clone()));
        let mut pass = |fleet: &mut Fleet, ms: u64| {
            for _ in 0..ms.div_ceil(TURN_MS) {
                fleet.take_turn()?;
                user.take_if(|user| user.take_turn(&fleet.world).map(Result::unwrap).is_some());
            }
            Ok::<_, Violation>(user.is_none())
        };

        let mut random = fastrand::Rng::with_seed(self.seed);
        let some_kinds =
            random.choose_multiple(Fault::ALL.iter().copied(), 4 + self.seed as usize % 8);
        let kinds = self.kinds.unwrap_or(&some_kinds);
        let longest_gap_ms = random.u64(1_000..4_000);
        let mut injected = 0;
        let mut calm_from_ms = 0;
        pass(fleet, FIRST_FAULT_MS)?;
        while injected < self.faults {
            let fault = kinds[random.usize(..kinds.len())];
            if let Some(over_ms) = fault.inject(fleet, &mut random.fork()) {
                injected += 1;
                calm_from_ms = calm_from_ms.max(over_ms);
                *totals.entry(format!("faults: {fault:?}")).or_default() += 1;
            }
            pass(fleet, random.u64(..longest_gap_ms))?;
        }

        leave.cancel();
        let mut open = vec!["the user".to_owned()];
        while fleet.world.now_ms() < calm_from_ms + MAX_CALM_MS {
            let has_user_left = pass(fleet, 1_000)?;
            if let Some(work) = fleet.database.peek(OPEN_WORK).filter(|_| has_user_left) {
                open = [work, fleet.spooled()].concat();
            }
            if open.is_empty() && fleet.world.now_ms() > calm_from_ms {
                return Ok(());
            }
        }
        let text =
            format!("{} s after the last fault, these are open: {open:?}", MAX_CALM_MS / 1_000);
        Err(Violation::new(Promise::EverythingEnds, &open[0], text))
    }
}

/// Names each thing that shows how far the faults reached.
const EVENTS: &str = "
    SELECT 'runs' FROM runs
    UNION ALL SELECT 'attempts: ' || state FROM attempts
    UNION ALL SELECT 'jobs: ' || status FROM jobs
    UNION ALL SELECT 'studies: ' || kind || ' ' || outcome FROM studies
    UNION ALL SELECT 'firings: ' || outcome FROM firings";

fn start_user(fleet: &Fleet, leave: CancellationToken) -> Process {
    let network = fleet.network.clone();
    let admin = fleet.admin.clone();
    let world = fleet.world.clone();
    let ledger = fleet.ledger.clone();
    Process::start(&fleet.world, "user", async move {
        User { connection: network.connect("user", &admin), world, ledger }.work(leave).await
    })
}

fn audit(fleet: &mut Fleet) -> Result<Audit, Violation> {
    fleet.database.health().loses_next_commit_reply = false;
    let (runs, searches) = loop {
        fleet.take_turn()?;
        if let Some(lists) = fleet.database.peek(RUNS).zip(fleet.database.peek(UNHARMED_SEARCHES)) {
            break lists;
        }
    };
    let network = fleet.network.clone();
    let admin = fleet.admin.clone();
    let read = async move { Audit::read(network.connect("audit", &admin), runs, searches).await };
    let unreadable = |error| Violation::new(Promise::NothingIsLost, "audit", format!("{error:#}"));
    fleet.complete("audit", read).map_err(unreadable)
}

impl Outcome {
    /// The whole trace, in a form that is the same whenever the same things happened.
    pub(crate) fn trace(&self) -> String {
        let mut text: String = self.trace.iter().map(|line| format!("{line}\n")).collect();
        trace::number_runs(&mut text, &self.runs);
        text
    }

    /// Fails the test if a promise was broken, and leaves the whole trace in a file.
    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        if self.violation.is_some() {
            let file =
                Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("seed-{}.txt", self.seed));
            std::fs::write(&file, self.trace()).unwrap();
            panic!("{self}\n\nThe whole trace is in {}", file.display());
        }
    }
}

/// The seed, the broken promise and the lines that explain it.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seed = self.seed;
        let Some(violation) = &self.violation else { return write!(f, "seed {seed} is sound") };
        let mut text =
            format!("{violation}\n\n{}", trace::excerpt(&self.trace, &violation.subject));
        trace::number_runs(&mut text, &self.runs);
        write!(f, "seed {seed}: {text}")
    }
}
