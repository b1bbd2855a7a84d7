//! Writes a drawing as PNG.
//!
//! A drawing has only polygons and glyphs, so the rasteriser of a font library can fill them all.
//! That compiles in a small part of the time that an SVG renderer takes.

use std::io::{self, Write as _};

use ab_glyph_rasterizer::{Rasterizer, point};
use flate2::{Compression, Crc, write::ZlibEncoder};
use ttf_parser::OutlineBuilder;

use super::{
    drawing::{Colour, Drawing, PAPER, Point, Shape},
    font::{self, FACE},
};

/// Pixels for each unit of the drawing, so that the picture is sharp on a dense screen.
const SCALE: f32 = 2.0;
const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
/// The end of the header: 8 bits a channel, RGB, and the only compression, filters and row order.
const RGB_FORMAT: [u8; 5] = [8, 2, 0, 0, 0];
const NO_FILTER: u8 = 0;
/// A glyph is a few pixels high, so this many straight pieces look like a curve.
const PIECES_OF_A_CURVE: u8 = 4;

impl Drawing {
    pub fn png(&self) -> io::Result<Vec<u8>> {
        let width = (SCALE * self.width).ceil() as usize;
        let height = (SCALE * self.height).ceil() as usize;
        let mut canvas = Canvas { width, pixels: vec![PAPER; width * height] };
        for (shape, colour) in &self.shapes {
            match shape {
                Shape::Polygon(corners) => canvas.fill(std::slice::from_ref(corners), *colour),
                Shape::Text { at, size, text } => canvas.fill(&outline(*at, *size, text), *colour),
            }
        }
        canvas.encode()
    }
}

struct Canvas {
    width: usize,
    pixels: Vec<Colour>,
}

impl Canvas {
    fn height(&self) -> usize {
        self.pixels.len() / self.width
    }

    /// Fills the area inside closed contours. What lies off the canvas is moved to its edge.
    fn fill(&mut self, contours: &[Vec<Point>], colour: Colour) {
        let max_x = (self.width - 1) as f32;
        let max_y = (self.height() - 1) as f32;
        let pixel =
            |&(x, y): &Point| ((SCALE * x).clamp(0.0, max_x), (SCALE * y).clamp(0.0, max_y));
        let corners = || contours.iter().flatten().map(pixel);
        let Some((left, top)) = corners().reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))) else {
            return;
        };
        let (right, bottom) = corners().fold((left, top), |a, b| (a.0.max(b.0), a.1.max(b.1)));
        let left = left as usize;
        let top = top as usize;
        let mut area = Rasterizer::new(right as usize + 1 - left, bottom as usize + 1 - top);
        let in_area = |corner: &Point| {
            let (x, y) = pixel(corner);
            point(x - left as f32, y - top as f32)
        };
        for contour in contours {
            for (from, to) in contour.iter().zip(contour.iter().cycle().skip(1)) {
                area.draw_line(in_area(from), in_area(to));
            }
        }
        area.for_each_pixel_2d(|x, y, coverage| {
            let pixel = &mut self.pixels[(top + y as usize) * self.width + left + x as usize];
            for (channel, ink) in pixel.iter_mut().zip(colour) {
                let old = f32::from(*channel);
                *channel = (old + (f32::from(ink) - old) * coverage.min(1.0)).round() as u8;
            }
        });
    }

    fn encode(&self) -> io::Result<Vec<u8>> {
        let mut rows = ZlibEncoder::new(Vec::new(), Compression::default());
        for row in self.pixels.chunks(self.width) {
            rows.write_all(&[NO_FILTER])?;
            rows.write_all(row.as_flattened())?;
        }
        let size = [self.width as u32, self.height() as u32].map(u32::to_be_bytes);
        let header = [size.as_flattened(), &RGB_FORMAT[..]].concat();
        let chunks =
            [chunk(b"IHDR", &header), chunk(b"IDAT", &rows.finish()?), chunk(b"IEND", &[])];
        Ok([SIGNATURE, &chunks.concat()[..]].concat())
    }
}

fn chunk(kind: &[u8], data: &[u8]) -> Vec<u8> {
    let mut checksum = Crc::new();
    checksum.update(kind);
    checksum.update(data);
    let length = (data.len() as u32).to_be_bytes();
    [&length[..], kind, data, &checksum.sum().to_be_bytes()[..]].concat()
}

/// The contours of a line of text.
fn outline(at: Point, size: f32, text: &str) -> Vec<Vec<Point>> {
    let scale = size / f32::from(FACE.units_per_em());
    let mut tracer = Tracer { origin: at, scale, last: (0.0, 0.0), contours: Vec::new() };
    for (glyph, advance) in text.chars().map(font::glyph) {
        FACE.outline_glyph(glyph, &mut tracer);
        tracer.origin.0 += size * advance;
    }
    tracer.contours
}

/// Turns glyphs, whose units are the font's and whose y axis points up, into contours of a drawing.
struct Tracer {
    origin: Point,
    scale: f32,
    /// In the font's units.
    last: Point,
    contours: Vec<Vec<Point>>,
}

impl Tracer {
    /// Follows the Bézier curve from the last point, by De Casteljau's method.
    fn follow(&mut self, controls: &[Point]) {
        let all = [&[self.last][..], controls].concat();
        for piece in 1..=PIECES_OF_A_CURVE {
            let along = f32::from(piece) / f32::from(PIECES_OF_A_CURVE);
            let between = |a: f32, b: f32| a + (b - a) * along;
            let mut points = all.clone();
            while points.len() > 1 {
                let pairs = points.iter().zip(&points[1..]);
                points = pairs.map(|(a, b)| (between(a.0, b.0), between(a.1, b.1))).collect();
            }
            self.line_to(points[0].0, points[0].1);
        }
    }
}

impl OutlineBuilder for Tracer {
    fn move_to(&mut self, x: f32, y: f32) {
        self.contours.push(Vec::new());
        self.line_to(x, y);
    }

    fn line_to(&mut self, x: f32, y: f32) {
        self.last = (x, y);
        if let Some(contour) = self.contours.last_mut() {
            contour.push((self.origin.0 + self.scale * x, self.origin.1 - self.scale * y));
        }
    }

    fn quad_to(&mut self, x1: f32, y1: f32, x: f32, y: f32) {
        self.follow(&[(x1, y1), (x, y)]);
    }

    fn curve_to(&mut self, x1: f32, y1: f32, x2: f32, y2: f32, x: f32, y: f32) {
        self.follow(&[(x1, y1), (x2, y2), (x, y)]);
    }

    fn close(&mut self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_covers_its_own_pixels_and_may_leave_the_canvas() {
        let mut canvas = Canvas { width: 6, pixels: vec![PAPER; 6 * 4] };
        canvas.fill(&[vec![(-9.0, 0.5), (1.25, 0.5), (1.25, 1.0), (-9.0, 1.0)]], [0; 3]);
        let red = Vec::from_iter(canvas.pixels.iter().map(|pixel| pixel[0]));
        assert_eq!(red[6..12], [0, 0, 128, 255, 255, 255]);
        assert!(red[..6].iter().chain(&red[12..]).all(|&value| value == 255));
    }

    #[test]
    fn the_last_chunk_has_the_checksum_of_the_standard() {
        assert_eq!(hex::encode(chunk(b"IEND", &[])), "0000000049454e44ae426082");
    }
}
