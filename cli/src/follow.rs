//! Follows a run until it ends, and shows its progress on stderr.

use std::{collections::BTreeMap, time::Duration};

use indicatif::{MultiProgress, ProgressBar};
use regatta_proto::v1;
use regatta_shared::{
    base::text,
    queue::run_state::{Activity, RunState},
    spec::engine::source::COMPILING,
};
use tokio::time::Instant;

use crate::{
    render::{self, progress, safe},
    session::{Session, Unreachable, read},
};

/// How long to keep reconnecting to a coordinator. The run goes on even if this command gives up.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(600);
const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_AGENT_BARS: usize = 12;
/// The topic of the lines that are about the whole run. No agent has this name.
const RUN_TOPIC: &str = "";

pub(crate) async fn follow(session: &Session, run: &str) -> anyhow::Result<()> {
    let mut display = Display::new();
    let mut last_update = Instant::now();
    loop {
        let watch = async {
            let request = v1::WatchRunRequest { run: run.to_owned() };
            let mut states = session.call(session.runs().watch_run(request)).await?;
            while let Some(state) = session.next(&mut states).await? {
                let state: RunState = read(state)?;
                last_update = Instant::now();
                if state.summary.status.has_ended() {
                    return Ok(());
                }
                display.show(&state);
            }
            Err(session.explain(tonic::Status::unavailable("the connection was closed")))
        };
        match watch.await {
            Err(error)
                if error.is::<Unreachable>() && last_update.elapsed() < RECONNECT_TIMEOUT =>
            {
                display.print_if_changed(RUN_TOPIC, format!("{error:#}; trying again"));
                tokio::time::sleep(RECONNECT_INTERVAL).await;
            }
            outcome => return outcome,
        }
    }
}

/// Draws bars on a terminal. Elsewhere, prints a line whenever a task or a transfer begins.
struct Display {
    bars: MultiProgress,
    run_bar: ProgressBar,
    agent_bars: BTreeMap<String, ProgressBar>,
    /// The last line printed on each topic: an agent, a notice or the run.
    last_lines: BTreeMap<String, String>,
}

impl Display {
    fn new() -> Self {
        let bars = MultiProgress::new();
        let style = progress::style("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
        let run_bar = bars.add(ProgressBar::new(1).with_style(style));
        Self { bars, run_bar, agent_bars: BTreeMap::new(), last_lines: BTreeMap::new() }
    }

    fn show(&mut self, state: &RunState) {
        for notice in &state.notices {
            self.print_if_changed(notice, format!("warning: {notice}"));
        }
        if self.bars.is_hidden() { self.print_lines(state) } else { self.draw_bars(state) }
    }

    fn print_lines(&mut self, state: &RunState) {
        if !state.waiting_for.is_empty() {
            self.print_if_changed(RUN_TOPIC, waiting_text(state));
        }
        for activity @ Activity { title, progress, .. } in &state.activities {
            let agent = place(activity);
            let line = format!("[{}/{}] {agent}: {title}", state.tasks_done + 1, state.tasks_total);
            let is_new_task =
                self.last_lines.get(&agent).is_none_or(|last| !last.contains(title.as_str()));
            match progress {
                Some(transfer) if transfer.bytes => {
                    self.print_if_changed(&agent, format!("{line}: {}", transfer.phase));
                }
                // A build takes many minutes, so each tenth of it gets a line.
                Some(steps) if steps.phase.starts_with(COMPILING) => {
                    let tenths = steps.done.saturating_mul(10) / steps.total.unwrap_or(1).max(1);
                    self.print_if_changed(
                        &agent,
                        format!("{line}: {}, {}%", steps.phase, tenths.min(10) * 10),
                    );
                }
                _ if is_new_task => self.print_if_changed(&agent, line),
                _ => {}
            }
        }
    }

    fn draw_bars(&mut self, state: &RunState) {
        self.run_bar.set_length(state.tasks_total.into());
        self.run_bar.set_position(state.tasks_done.into());
        self.run_bar.set_message(safe(&waiting_text(state)));
        let shown = &state.activities[..state.activities.len().min(MAX_AGENT_BARS)];
        self.agent_bars.retain(|agent, bar| {
            let is_shown = shown.iter().any(|activity| place(activity) == *agent);
            if !is_shown {
                bar.finish_and_clear();
                self.bars.remove(bar);
            }
            is_shown
        });
        for activity in shown {
            let agent = place(activity);
            let current = activity.progress.clone().unwrap_or_default();
            let message = format!("{agent}: {}: {}", activity.title, current.phase);
            let bar =
                self.agent_bars.entry(agent).or_insert_with(|| self.bars.add(ProgressBar::new(1)));
            progress::draw(bar, &current, &message);
        }
    }

    fn print_if_changed(&mut self, topic: &str, line: String) {
        if self.last_lines.get(topic) != Some(&line) {
            self.bars.suspend(|| render::note(&safe(&line)));
            self.last_lines.insert(topic.to_owned(), line);
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        for bar in self.agent_bars.values().chain([&self.run_bar]) {
            bar.finish_and_clear();
        }
    }
}

/// What the run is waiting for. Empty if it is not waiting.
fn waiting_text(state: &RunState) -> String {
    if !state.waiting_for.is_empty() {
        let agents = text::shorten(&state.waiting_for.join(", "), 60);
        return format!("waiting for {agents}, offline or paused");
    }
    if state.activities.is_empty() && state.tasks_done == 0 {
        return "queued".to_owned();
    }
    String::new()
}

fn place(activity: &Activity) -> String {
    render::place(&activity.agent, &activity.device)
}
