//! A picture of a camera's frame, with its pixels' coordinates along two edges.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Axis;
use super::svg::{drawing, label, vertical_label};

const WIDTH: f64 = 720.0;
const SIDE: f64 = 650.0;
const LEFT: f64 = 50.0;
const TOP: f64 = 8.0;

/// Draws `png`, which shows a frame of `width` x `height` pixels with row 0 at the bottom.
pub(super) fn svg(title: &str, png: &[u8], (width, height): (usize, usize)) -> String {
    let zoom = SIDE / width.max(height) as f64;
    let (across, down) = (width as f64 * zoom, height as f64 * zoom);
    let (bottom, data) = (TOP + down, BASE64_STANDARD.encode(png));
    let mut svg = format!(
        "<image x=\"{LEFT}\" y=\"{TOP}\" width=\"{across:.1}\" height=\"{down:.1}\" href=\"data:image/png;base64,{data}\"/>\n"
    );
    let (x, y) = (Axis::linear("x (px)"), Axis::linear("y (px)"));
    let edges = |pixels: usize| [-0.5, pixels as f64 - 0.5].into_iter();
    for (at, text) in x.fit(edges(width), 0.0, LEFT, LEFT + across).ticks(2 + (across / 60.0) as usize) {
        _ = writeln!(svg, r#"<path class="frame" d="M{at:.1} {bottom:.1}v4"/>"#);
        label(&mut svg, (at, bottom + 16.0), "middle", &text);
    }
    for (at, text) in y.fit(edges(height), 0.0, bottom, TOP).ticks(2 + (down / 60.0) as usize) {
        _ = writeln!(svg, r#"<path class="frame" d="M{LEFT} {at:.1}h-4"/>"#);
        label(&mut svg, (LEFT - 6.0, at + 4.0), "end", &text);
    }
    label(&mut svg, (LEFT + across / 2.0, bottom + 32.0), "middle", &x.label);
    vertical_label(&mut svg, (12.0, TOP + down / 2.0), &y.label);
    drawing(title, false, (WIDTH, bottom + 40.0), &svg)
}
