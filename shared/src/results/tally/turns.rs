//! Sums over the requests of each turn.

use std::collections::BTreeMap;

use super::cache::Hits;
use crate::{
    base::stats::Distribution,
    results::{
        metrics::{Metric, request},
        sample::{ErrorKind, Sample},
        turn::{MAX_LISTED_TURN, TurnFigures},
    },
    spec::workload::Workload,
};

#[derive(Default)]
pub(super) struct Turns(BTreeMap<u32, Turn>);

#[derive(Default)]
struct Turn {
    completed: u64,
    failed: u64,
    hits: Hits,
    ttft_ms: Vec<f64>,
}

impl Turns {
    pub(super) fn add(&mut self, sample: &Sample, ideal_tokens: Option<u32>, workload: &Workload) {
        let Some(number) = sample.turn.filter(|turn| *turn <= MAX_LISTED_TURN) else { return };
        let turn = self.0.entry(number).or_default();
        match sample.error_kind {
            None => {
                turn.completed += 1;
                turn.hits.add(sample, ideal_tokens);
                turn.ttft_ms.extend(request::value(Metric::Ttft, sample, workload));
            }
            Some(ErrorKind::CutOff) => {}
            Some(_) => turn.failed += 1,
        }
    }

    pub(super) fn into_figures(self) -> Vec<TurnFigures> {
        let reports_hits = self.0.values().any(|turn| turn.hits.cached_tokens.is_some());
        let figures = |(number, mut turn): (u32, Turn)| {
            if reports_hits {
                turn.hits.cached_tokens.get_or_insert(0);
            }
            let input_tokens = turn.hits.input_tokens.filter(|_| turn.completed > 0);
            TurnFigures {
                turn: number,
                completed: turn.completed,
                failed: turn.failed,
                prompt_tokens: input_tokens.map(|total| total as f64 / turn.completed as f64),
                cache_hit_rate: turn.hits.rate(),
                ideal_cache_hit_rate: turn.hits.ideal_rate(),
                ttft_ms: Distribution::of(turn.ttft_ms),
            }
        };
        self.0.into_iter().map(figures).collect()
    }
}
