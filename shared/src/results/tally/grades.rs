//! Accuracy: the share of questions that were answered correctly.

use crate::{
    base::{
        stats::{self, Interval},
        warning::{Code, Warning},
    },
    results::{result::Grades, sample::Sample},
    spec::{
        grade::{Grade, Grader},
        workload::Workload,
    },
};

impl Grades {
    pub(super) fn new(questions: u32) -> Self {
        Self { counts: Default::default(), marks: "-".repeat(questions as usize) }
    }

    pub(super) fn add(&mut self, sample: &Sample) {
        let question = sample.request as usize;
        if let Some(grade) = sample.grade
            && question < self.marks.len()
        {
            *self.counts.entry(grade).or_default() += 1;
            let mark = if grade == Grade::Correct { "1" } else { "0" };
            self.marks.replace_range(question..=question, mark);
        }
    }

    /// Returns the share of correct answers among the questions that got a reply. The interval
    /// shows how much a different choice of questions could change that share.
    pub(super) fn accuracy(&self) -> Option<Interval> {
        stats::share(self.count(Grade::Correct), self.counts.values().sum())
    }

    pub(super) fn warning(&self, workload: &Workload) -> Option<Warning> {
        let cut_off = self.count(Grade::CutOff);
        let unanswered = self.count(Grade::Unanswered);
        let answer = match workload.grader() {
            Some(Grader::Number) => "number after ####",
            Some(Grader::Choice) => "letter of a choice",
            Some(Grader::ToolCall) => "tool call",
            _ => "answer in the form that was asked for",
        };
        let message = format!(
            "of {} replies, {cut_off} were cut off and {unanswered} gave no {answer}; they count \
             as wrong",
            self.counts.values().sum::<u64>(),
        );
        let advice = if cut_off > 0 {
            "raise `max_tokens`, or set thinking = false"
        } else {
            "`regatta show --replies` has examples"
        };
        (cut_off + unanswered > 0).then(|| Warning::new(Code::MissingAnswers, message, advice))
    }

    fn count(&self, grade: Grade) -> u64 {
        self.counts.get(&grade).copied().unwrap_or(0)
    }
}
