//! Draws a ranking as bars with their intervals.

use super::{
    drawing::{Anchor, Drawing},
    page::{
        ACCENT, GRID, LEFT, QUIET, RIGHT, Scale, TEXT, amount, axis_label, name, which_is_better,
    },
};
use crate::compare::ranking::{Place, Ranking};

const MAX_BARS: usize = 40;
const BAR_HEIGHT: f32 = 14.0;
/// The figures stand to the right of this position.
const BARS_END: f32 = RIGHT - 200.0;

pub(super) fn draw(run: &str, ranking: &Ranking) -> Drawing {
    let metric = ranking.metric;
    let places = &ranking.places[..ranking.places.len().min(MAX_BARS)];
    let mut drawing = Drawing::headed(
        format!("{run}: {}", axis_label(metric)),
        &format!("{}: {}", ranking.workload, ranking.shape),
    );
    // An interval of two rounds can be many times its value, and would shrink every bar.
    let ends = places.iter().filter_map(|place| {
        let value = *place.values.get(&metric)?;
        let high = place.intervals.get(&metric).map_or(value, |interval| interval.high);
        Some(high.min(1.3 * value).max(value))
    });
    let scale = Scale::new(ends, LEFT, BARS_END);
    for place in places {
        draw_place(&mut drawing, ranking, place, &scale);
    }

    let mut notes = Vec::from_iter(which_is_better(metric).map(|better| {
        format!("A {better} figure is better. Lines are 95% intervals, which need two rounds.")
    }));
    if ranking.whole_stacks {
        let differences = ranking.differences.join(", ");
        notes.push(format!("This compares whole stacks, which differ in {differences}."));
    }
    if ranking.places.len() > places.len() {
        notes.push(format!("These are the first {MAX_BARS} of {} results.", ranking.places.len()));
    }
    drawing.with_notes(&notes)
}

fn draw_place(drawing: &mut Drawing, ranking: &Ranking, place: &Place, scale: &Scale) {
    let metric = ranking.metric;
    drawing.paragraph(LEFT, RIGHT, TEXT, &name(&place.side, place.distinction.as_deref()));
    let top = drawing.height + 6.0;
    let middle = top + BAR_HEIGHT / 2.0;
    drawing.height = top + BAR_HEIGHT;
    let mut figures = "not measured".to_owned();
    if let Some(&value) = place.values.get(&metric) {
        let colour = if place.rank.is_some() { ACCENT } else { GRID };
        drawing.rectangle((LEFT, top), (scale.place(value), drawing.height), colour);
        figures = amount(metric, value);
    }
    if let Some(interval) = place.intervals.get(&metric) {
        let [low, high] = [interval.low, interval.high].map(|end| scale.place(end));
        drawing.line((low, middle), (high, middle), 1.5, TEXT.colour);
        for end in [low, high].into_iter().filter(|end| *end < BARS_END) {
            drawing.line((end, middle - 4.0), (end, middle + 4.0), 1.5, TEXT.colour);
        }
        let [low, high] = [interval.low, interval.high].map(|end| amount(metric, end));
        figures += &format!(" ({low} to {high})");
    }
    drawing.text((RIGHT, middle + 4.5), Anchor::End, TEXT, &figures);

    let caveats = caveats(place);
    if !caveats.is_empty() {
        drawing.paragraph(LEFT, RIGHT, QUIET, &caveats.join("; "));
    }
    drawing.height += 8.0;
}

fn caveats(place: &Place) -> Vec<String> {
    let no_rank = place.no_rank_reason.iter().map(|reason| format!("no rank: {reason}"));
    no_rank
        .chain(place.warnings.iter().map(|warning| format!("warning: {}", warning.code)))
        .collect()
}
