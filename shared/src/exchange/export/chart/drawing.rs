//! A picture as a list of shapes, which can be written as SVG or as PNG.

use std::f32::consts::TAU;

use super::font;
use crate::base::text::{one_line, shorten};

/// From the top left corner, in CSS pixels.
pub(super) type Point = (f32, f32);
pub(super) type Colour = [u8; 3];

pub(super) const PAPER: Colour = [0xff; 3];

/// A chart, on a white ground.
pub struct Drawing {
    /// Names the picture for a screen reader.
    pub(super) title: String,
    pub(super) width: f32,
    pub(super) height: f32,
    /// A later shape covers an earlier one.
    pub(super) shapes: Vec<(Shape, Colour)>,
}

pub(super) enum Shape {
    Polygon(Vec<Point>),
    /// `at` is the start of the text's baseline.
    Text {
        at: Point,
        size: f32,
        text: String,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Pen {
    pub(super) size: f32,
    pub(super) colour: Colour,
}

/// Which part of a text lies at its position.
#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Start,
    Middle,
    End,
}

impl Drawing {
    pub(super) fn rectangle(&mut self, from: Point, to: Point, colour: Colour) {
        let corners = vec![from, (to.0, from.1), to, (from.0, to.1)];
        self.shapes.push((Shape::Polygon(corners), colour));
    }

    pub(super) fn line(&mut self, from: Point, to: Point, width: f32, colour: Colour) {
        let angle = (to.1 - from.1).atan2(to.0 - from.0);
        let beside = |(x, y): Point, side: f32| {
            (x - side * angle.sin() * width / 2.0, y + side * angle.cos() * width / 2.0)
        };
        let corners =
            vec![beside(from, 1.0), beside(to, 1.0), beside(to, -1.0), beside(from, -1.0)];
        self.shapes.push((Shape::Polygon(corners), colour));
    }

    /// Draws a regular polygon with a corner at its top.
    pub(super) fn marker(&mut self, (x, y): Point, corners: u8, radius: f32, colour: Colour) {
        let corner = |number: u8| {
            let angle = TAU * f32::from(number) / f32::from(corners);
            (x + radius * angle.sin(), y - radius * angle.cos())
        };
        self.shapes.push((Shape::Polygon((0..corners).map(corner).collect()), colour));
    }

    pub(super) fn text(&mut self, (x, y): Point, anchor: Anchor, pen: Pen, text: &str) {
        let text = one_line(text);
        let width = font::width(&text, pen.size);
        let start = match anchor {
            Anchor::Start => x,
            Anchor::Middle => x - width / 2.0,
            Anchor::End => x - width,
        };
        self.shapes.push((Shape::Text { at: (start, y), size: pen.size, text }, pen.colour));
    }

    /// Adds text below all that is drawn, on as many lines as it needs, and makes room for it.
    pub(super) fn paragraph(&mut self, left: f32, right: f32, pen: Pen, text: &str) {
        const MAX_CHARS: usize = 600;
        for line in font::wrap(&shorten(&one_line(text), MAX_CHARS), pen.size, right - left) {
            self.height += 1.45 * pen.size;
            self.text((left, self.height), Anchor::Start, pen, &line);
        }
    }
}
