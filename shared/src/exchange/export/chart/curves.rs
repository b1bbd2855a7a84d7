//! Draws a sweep: throughput against the speed of each stream, or speed against depth.

use super::{
    drawing::{Anchor, Colour, Drawing, PAPER, Pen, Point},
    font,
    page::{ACCENT, ALARM, GRID, LEFT, QUIET, RIGHT, Scale, TEXT, axis_label, name},
};
use crate::{
    compare::sweep::{Axis, Curve, CurvePoint, Sweep},
    results::metrics::Metric,
};

const PLOT_LEFT: f32 = LEFT + 52.0;
const PLOT_RIGHT: f32 = RIGHT - 20.0;
const PLOT_HEIGHT: f32 = 380.0;
/// Seven colours and four shapes give 28 curves a look of their own.
const COLOURS: [Colour; 7] = [
    ACCENT,
    [0xc9, 0x85, 0x00],
    [0x00, 0x9e, 0x73],
    [0xcc, 0x79, 0xa7],
    [0xd5, 0x5e, 0x00],
    [0x6f, 0x4f, 0xc4],
    QUIET.colour,
];
const CORNERS: [u8; 4] = [24, 4, 3, 5];
const SMALL: Pen = Pen { size: 10.0, ..QUIET };

/// Absent if no point has the figures to plot.
pub(super) fn draw(run: &str, sweep: &Sweep) -> Option<Drawing> {
    let plot = Plot::of(sweep)?;
    let mut drawing = Drawing::headed(
        format!("{run}: {} against {}", plot.y.label(), plot.x_name()),
        &sweep.workload,
    );
    drawing.paragraph(LEFT, RIGHT, TEXT, &axis_label(plot.y));
    let top = drawing.height + 18.0;
    let bottom = top + PLOT_HEIGHT;
    let values = Vec::from_iter(points(sweep).filter_map(|point| plot.values(point)));
    let x = Scale::new(values.iter().map(|value| value.0), PLOT_LEFT, PLOT_RIGHT);
    let y = Scale::new(values.iter().map(|value| value.1), bottom, top);
    for (height, label) in y.ticks() {
        drawing.line((PLOT_LEFT, height), (PLOT_RIGHT, height), 1.0, GRID);
        drawing.text((PLOT_LEFT - 8.0, height + 4.0), Anchor::End, QUIET, &label);
    }
    for (along, label) in x.ticks() {
        drawing.line((along, top), (along, bottom), 1.0, GRID);
        drawing.text((along, bottom + 18.0), Anchor::Middle, QUIET, &label);
    }
    let x_label = plot.x.map_or(plot.x_name(), axis_label);
    drawing.text((PLOT_RIGHT, bottom + 38.0), Anchor::End, TEXT, &x_label);
    drawing.height = bottom + 44.0;

    let mut labels = Vec::new();
    for (series, curve) in sweep.curves.iter().enumerate() {
        let place =
            |point| plot.values(point).map(|value| (point, (x.place(value.0), y.place(value.1))));
        let placed = Vec::from_iter(curve.points.iter().filter_map(place));
        draw_curve(&mut drawing, series, &placed);
        draw_legend(&mut drawing, series, curve, placed.is_empty());
        labels.extend(placed.iter().map(|(point, at)| (*at, point.at.to_string())));
    }
    let mut notes = Vec::new();
    if plot.x.is_some() {
        draw_labels(&mut drawing, &labels);
        notes.push(format!("The number at a point is its {}.", sweep.axis));
    }
    Some(drawing.with_notes(&[notes, caveats(sweep)].concat()))
}

/// What the axes show. Without a metric, the horizontal axis is the sweep's own.
struct Plot {
    axis: Axis,
    x: Option<Metric>,
    y: Metric,
}

impl Plot {
    fn of(sweep: &Sweep) -> Option<Self> {
        let plot = |x, y| Self { axis: sweep.axis, x, y };
        let choices = if sweep.axis == Axis::Depth {
            vec![plot(None, Metric::Decode), plot(None, Metric::Prefill)]
        } else {
            vec![
                plot(Some(Metric::Decode), Metric::OutputThroughput),
                plot(None, Metric::ItemThroughput),
                plot(None, Metric::OutputThroughput),
            ]
        };
        choices.into_iter().find(|plot| points(sweep).any(|point| plot.values(point).is_some()))
    }

    fn values(&self, point: &CurvePoint) -> Option<(f64, f64)> {
        let x = match self.x {
            Some(metric) => *point.values.get(&metric)?,
            None => point.at,
        };
        Some((x, *point.values.get(&self.y)?))
    }

    fn x_name(&self) -> String {
        if self.x.is_some() { "the speed of each stream".to_owned() } else { self.axis.to_string() }
    }
}

fn points(sweep: &Sweep) -> impl Iterator<Item = &CurvePoint> {
    sweep.curves.iter().flat_map(|curve| &curve.points)
}

fn look(series: usize) -> (u8, Colour) {
    (CORNERS[series % CORNERS.len()], COLOURS[series % COLOURS.len()])
}

fn draw_curve(drawing: &mut Drawing, series: usize, placed: &[(&CurvePoint, Point)]) {
    let (corners, colour) = look(series);
    for (from, to) in placed.iter().zip(placed.iter().skip(1)) {
        drawing.line(from.1, to.1, 2.0, colour);
    }
    for &(point, (x, y)) in placed {
        drawing.marker((x, y), corners, 6.0, colour);
        if point.failures.is_some() || point.doubt.is_some() {
            drawing.marker((x, y), corners, 3.5, PAPER);
        }
        if point.failures.is_some() {
            drawing.line((x - 7.0, y - 7.0), (x + 7.0, y + 7.0), 1.5, ALARM);
            drawing.line((x - 7.0, y + 7.0), (x + 7.0, y - 7.0), 1.5, ALARM);
        }
    }
}

fn draw_legend(drawing: &mut Drawing, series: usize, curve: &Curve, is_empty: bool) {
    let (corners, colour) = look(series);
    drawing.marker((LEFT + 6.0, drawing.height + 14.5), corners, 6.0, colour);
    let name = name(&curve.side, curve.distinction.as_deref());
    let note = if is_empty { " (lacks these figures)" } else { "" };
    drawing.paragraph(LEFT + 20.0, RIGHT, TEXT, &format!("{name}{note}"));
}

/// Writes each label above its point, unless it would touch a point or an earlier label.
fn draw_labels(drawing: &mut Drawing, labels: &[(Point, String)]) {
    let mut taken = Vec::from_iter(labels.iter().map(|(at, _)| (*at, 12.0_f32)));
    for ((x, y), label) in labels {
        let centre = (*x, y - 13.0);
        let width = font::width(label, SMALL.size);
        let touches = |(other, other_width): &(Point, f32)| {
            (other.0 - centre.0).abs() < (width + other_width) / 2.0 + 2.0
                && (other.1 - centre.1).abs() < 11.0
        };
        if !taken.iter().any(touches) {
            drawing.text((centre.0, centre.1 + 3.5), Anchor::Middle, SMALL, label);
            taken.push((centre, width));
        }
    }
}

fn caveats(sweep: &Sweep) -> Vec<String> {
    let mut notes = Vec::new();
    if points(sweep).any(|point| point.failures.is_some()) {
        notes.push("A cross marks a point at which requests failed.".to_owned());
    }
    if points(sweep).any(|point| point.doubt.is_some()) {
        notes.push("A hollow point was disturbed, or did other work than the rest.".to_owned());
    }
    if sweep.curves.iter().any(|curve| curve.side.model != sweep.curves[0].side.model) {
        notes.push("The models differ, so a token may not be the same amount of text.".to_owned());
    }
    if sweep.total as usize > sweep.curves.len() {
        notes.push(format!("These are the best {} of {} curves.", sweep.curves.len(), sweep.total));
    }
    notes
}
