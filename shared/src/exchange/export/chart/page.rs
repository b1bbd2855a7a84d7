//! What every chart has: its size, colours, heading, scales and names.

use super::drawing::{Colour, Drawing, Pen};
use crate::{
    base::text::figure,
    compare::Side,
    results::metrics::{Direction, Metric, Unit},
};

const WIDTH: f32 = 900.0;
pub(super) const LEFT: f32 = 24.0;
pub(super) const RIGHT: f32 = WIDTH - LEFT;

/// The colours are those of the dashboard's light theme.
pub(super) const GRID: Colour = [0xdd, 0xe2, 0xe8];
pub(super) const ACCENT: Colour = [0x00, 0x69, 0xa5];
pub(super) const ALARM: Colour = [0xad, 0x44, 0x00];
pub(super) const TEXT: Pen = Pen { size: 13.0, colour: [0x17, 0x20, 0x2a] };
pub(super) const QUIET: Pen = Pen { size: 12.0, colour: [0x58, 0x65, 0x74] };

impl Drawing {
    pub(super) fn headed(title: String, subtitle: &str) -> Self {
        let mut drawing =
            Self { title: title.clone(), width: WIDTH, height: 12.0, shapes: Vec::new() };
        drawing.paragraph(LEFT, RIGHT, Pen { size: 18.0, ..TEXT }, &title);
        drawing.height += 4.0;
        drawing.paragraph(LEFT, RIGHT, QUIET, subtitle);
        drawing.height += 12.0;
        drawing
    }

    pub(super) fn with_notes(mut self, notes: &[String]) -> Self {
        self.height += 8.0;
        for note in notes {
            self.paragraph(LEFT, RIGHT, QUIET, note);
        }
        self.height = (self.height + LEFT).ceil();
        self
    }
}

/// An axis from zero to a round number, so that a small difference looks small.
pub(super) struct Scale {
    step: f64,
    steps: u32,
    from: f32,
    to: f32,
}

impl Scale {
    /// Lays the values out between two positions.
    pub(super) fn new(values: impl Iterator<Item = f64>, from: f32, to: f32) -> Self {
        let max = values.fold(0.0, f64::max);
        let max = if max.is_normal() { max } else { 1.0 };
        let power = 10_f64.powf((max / 6.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|step| max / step <= 6.0).unwrap_or(10.0 * power);
        Self { step, steps: (max / step).ceil() as u32, from, to }
    }

    /// A value beyond the axis is placed at its end.
    pub(super) fn place(&self, value: f64) -> f32 {
        let share = (value / (self.step * f64::from(self.steps))).clamp(0.0, 1.0);
        self.from + (self.to - self.from) * share as f32
    }

    /// The position and the label of each tick.
    pub(super) fn ticks(&self) -> Vec<(f32, String)> {
        let decimals = (-self.step.log10().floor()).max(0.0) as usize;
        let values = (0..=self.steps).map(|tick| f64::from(tick) * self.step);
        values.map(|value| (self.place(value), format!("{value:.decimals$}"))).collect()
    }
}

/// Such as `decode (tok/s)`.
pub(super) fn axis_label(metric: Metric) -> String {
    match metric.info() {
        Some(info) if info.unit != Unit::Fraction => format!("{} ({})", metric.label(), info.unit),
        _ => metric.label(),
    }
}

pub(super) fn amount(metric: Metric, value: f64) -> String {
    match metric.info().map(|info| info.unit) {
        Some(Unit::Fraction) => format!("{}%", figure(100.0 * value)),
        _ => figure(value),
    }
}

pub(super) fn which_is_better(metric: Metric) -> Option<Direction> {
    metric.info()?.better
}

pub(super) fn name(side: &Side, distinction: Option<&str>) -> String {
    let place = format!("{} {}", side.agent, side.device);
    let parts = [place.trim_end(), &side.engine_label, &side.model];
    Vec::from_iter(parts.into_iter().chain(distinction)).join(" · ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_reach_the_largest_value() {
        let labels = |max: f64| {
            let ticks = Scale::new([max].into_iter(), 0.0, 1.0).ticks();
            Vec::from_iter(ticks.into_iter().map(|(_, label)| label)).join(" ")
        };
        assert_eq!(labels(87.0), "0 20 40 60 80 100");
        assert_eq!(labels(0.23), "0.00 0.05 0.10 0.15 0.20 0.25");
        assert_eq!(labels(0.0), "0.0 0.2 0.4 0.6 0.8 1.0");
    }
}
