//! Decides a verdict on accuracy question by question, which gives a far narrower interval than
//! comparing the two overall scores.

use super::{Comparison, Verdict};
use crate::{
    base::{stats, text::percent},
    results::result::JobResult,
};

const MAX_NAMED_QUESTIONS: usize = 10;

/// Fills in the difference in accuracy and the verdict of a comparison.
pub(super) fn decide(
    baseline: &JobResult,
    candidate: &JobResult,
    margin: f64,
    mut comparison: Comparison,
) -> Comparison {
    let mut gained = 0;
    let mut lost_questions = Vec::new();
    let mut total = 0;
    for (question, both) in (1..).zip(marks(baseline).chars().zip(marks(candidate).chars())) {
        match both {
            ('-', _) | (_, '-') => continue,
            ('0', '1') => gained += 1,
            ('1', '0') => lost_questions.push(question),
            _ => {}
        }
        total += 1;
    }
    let lost = lost_questions.len() as u64;
    let Some(difference) = stats::paired_difference(gained, lost, total) else {
        comparison.reason = Some("no question got a reply on both sides".to_owned());
        return comparison;
    };
    comparison.paired = true;
    comparison.difference = Some(difference);
    comparison
        .notes
        .push(format!("of {total} questions, it alone got {gained} right and {lost} wrong"));
    comparison.notes.extend(name_lost(&lost_questions));
    comparison.verdict = if difference.low > margin {
        Verdict::Better
    } else if difference.high < -margin {
        Verdict::Worse
    } else if -margin <= difference.low && difference.high <= margin {
        Verdict::Same
    } else {
        comparison.reason = Some(format!(
            "the interval overlaps the {}-point margin, and more questions would narrow it",
            percent(margin).trim_end_matches('%')
        ));
        Verdict::Inconclusive
    };
    comparison
}

/// Names the questions that only the candidate got wrong, so that a user can look them up.
fn name_lost(questions: &[u32]) -> Option<String> {
    let named: Vec<_> = questions.iter().take(MAX_NAMED_QUESTIONS).map(u32::to_string).collect();
    let named = named.join(", ");
    match questions.len() {
        0 => None,
        1 => Some(format!("it lost question {named}")),
        2..=MAX_NAMED_QUESTIONS => Some(format!("it lost questions {named}")),
        count => {
            Some(format!("it lost questions {named} and {} more", count - MAX_NAMED_QUESTIONS))
        }
    }
}

fn marks(result: &JobResult) -> &str {
    result.grades.as_ref().map_or("", |grades| &grades.marks)
}
