//! Draws a run's main chart without a browser.

mod bars;
mod curves;
mod drawing;
mod font;
mod page;
mod png;
mod svg;

pub use self::drawing::Drawing;
use crate::compare::{ranking::Ranking, sweep::Sweep};

/// Draws the first sweep, or else the first ranking. Also returns how many of the rankings the
/// chart leaves out. Absent if there is nothing to draw.
pub fn main_chart(run: &str, sweeps: &[Sweep], rankings: &[Ranking]) -> Option<(Drawing, usize)> {
    for sweep in sweeps {
        let Some(drawing) = curves::draw(run, sweep) else { continue };
        let points = || sweep.curves.iter().flat_map(|curve| &curve.points);
        let is_drawn = |ranking: &Ranking| {
            ranking.places.iter().any(|place| points().any(|point| point.job == place.side.job))
        };
        return Some((drawing, rankings.iter().filter(|ranking| !is_drawn(ranking)).count()));
    }
    let (first, others) = rankings.split_first()?;
    Some((bars::draw(run, first), others.len()))
}
