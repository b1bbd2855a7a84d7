//! The states of tasks and attempts, and the transitions between them.
//!
//! The store builds every SQL statement that changes a state from [`Event::transition`].

keyword! {
    /// The state of a round or a preparation in the queue.
    pub enum TaskState {
        Queued = "queued",
        Running = "running",
        Done = "done",
        /// No open job needs the task.
        Dropped = "dropped",
    }
}

keyword! {
    /// The state of one try at a task.
    pub enum AttemptState {
        Running = "running",
        /// The job stopped waiting for the agent. The round still counts if its report arrives.
        Lapsed = "lapsed",
        /// The attempt gave the task its output. At most one attempt of a task is counted.
        Counted = "counted",
        Failed = "failed",
        /// The agent no longer has the attempt, so no report will arrive.
        Lost = "lost",
        Cancelled = "cancelled",
        /// The round finished on a disturbed machine. It is kept, but another attempt counts.
        SetAside = "set_aside",
        /// The attempt is a share of a round, and its agent has not started it.
        Offered = "offered",
        /// The agent has reported its share, and another agent of the round has not.
        Delivered = "delivered",
        /// The share's samples have passed to the last attempt of its round to report.
        Merged = "merged",
    }
}

/// Something that changes the state of a task or of an attempt.
pub trait Event: Copy {
    type State: std::fmt::Display + 'static;

    fn transition(self) -> Transition<Self::State>;
}

/// An event moves each state in `from` to `to`. It leaves every other state as it is.
pub struct Transition<State: 'static> {
    pub from: &'static [State],
    pub to: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskEvent {
    /// An agent starts an attempt.
    Claim,
    /// The running attempt ends without an output.
    Requeue,
    /// An attempt is counted.
    Finish,
    /// The last open job that needs the task ends.
    Drop,
    /// `regatta retry` reopens a job that needs the task.
    Retry,
}

impl Event for TaskEvent {
    type State = TaskState;

    fn transition(self) -> Transition<TaskState> {
        use TaskState::*;
        match self {
            Self::Claim => Transition { from: &[Queued], to: Running },
            Self::Requeue => Transition { from: &[Running], to: Queued },
            // A lapsed attempt reports after its task was dropped, and perhaps queued by a retry.
            Self::Finish => Transition { from: &[Queued, Running, Dropped], to: Done },
            Self::Drop => Transition { from: &[Queued, Running], to: Dropped },
            Self::Retry => Transition { from: &[Dropped], to: Queued },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptEvent {
    /// The agent reports an output.
    Count,
    /// The agent reports a failure, or a preparation passes its deadline.
    Fail,
    /// The agent asks for new work without having reported, or another agent takes over.
    Lose,
    /// The agent has been away for longer than the run waits, or the round passes its deadline.
    Lapse,
    /// The attempt's task is dropped, or another share of its round ends without a report.
    Cancel,
    /// The agent reports a disturbed round, which is to be measured again.
    Remeasure,
    /// The agent starts the share that it was offered.
    Accept,
    /// The agent reports a share of a round that has others still to come.
    Deliver,
    /// The last share of the round is reported.
    Merge,
}

impl Event for AttemptEvent {
    type State = AttemptState;

    fn transition(self) -> Transition<AttemptState> {
        use AttemptState::*;
        match self {
            Self::Count => Transition { from: &[Running, Lapsed], to: Counted },
            Self::Fail => Transition { from: &[Running, Lapsed], to: Failed },
            Self::Lose => Transition { from: &[Running, Lapsed], to: Lost },
            Self::Lapse => Transition { from: &[Running], to: Lapsed },
            Self::Cancel => Transition { from: &[Offered, Running, Delivered], to: Cancelled },
            Self::Remeasure => Transition { from: &[Running], to: SetAside },
            Self::Accept => Transition { from: &[Offered], to: Running },
            Self::Deliver => Transition { from: &[Running], to: Delivered },
            Self::Merge => Transition { from: &[Delivered], to: Merged },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The state after all the events, or `None` if one of them does not apply.
    fn after<E: Event<State: PartialEq>>(start: E::State, events: &[E]) -> Option<E::State> {
        events.iter().try_fold(start, |state, event| {
            let Transition { from, to } = event.transition();
            from.contains(&state).then_some(to)
        })
    }

    #[test]
    fn states_are_spelled_as_release_0_1_stored_them() {
        assert_eq!(TaskState::WORDS.join(" "), "queued running done dropped");
        let released = &AttemptState::WORDS[..6];
        assert_eq!(released.join(" "), "running lapsed counted failed lost cancelled");
    }

    #[test]
    fn a_task_can_be_tried_again_until_it_is_done() {
        use TaskEvent::*;
        let events = [Claim, Requeue, Claim, Drop, Retry, Claim, Finish];
        assert_eq!(after(TaskState::Queued, &events), Some(TaskState::Done));
        for event in events {
            assert_eq!(after(TaskState::Done, &[event]), None, "{event:?}");
        }
        assert_eq!(after(TaskState::Queued, &[Claim, Claim]), None);
        assert_eq!(after(TaskState::Queued, &[Drop, Claim]), None);
    }

    #[test]
    fn a_lapsed_attempt_can_still_count_and_an_ended_attempt_never_changes() {
        use AttemptEvent::*;
        assert_eq!(after(AttemptState::Running, &[Lapse, Count]), Some(AttemptState::Counted));
        assert_eq!(after(AttemptState::Running, &[Lapse, Cancel]), None);
        for ending in [Count, Fail, Lose, Cancel, Remeasure] {
            for event in [Count, Fail, Lose, Lapse, Cancel, Remeasure, Accept, Deliver, Merge] {
                assert_eq!(after(AttemptState::Running, &[ending, event]), None);
            }
        }
    }
}
