//! The pieces of SVG that charts, maps and photos share.

use std::fmt::Write;

use super::escape::escape;

/// The approximate width of a letter, in the drawing's own pixels.
const LETTER_WIDTH: f64 = 6.4;

/// Draws text at a point. `anchor` says which part of the text lies there: `start`, `middle` or `end`.
pub(super) fn label(svg: &mut String, (x, y): (f64, f64), anchor: &str, text: &str) {
    _ = writeln!(svg, r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{}</text>"#, escape(text));
}

/// Draws text that reads upwards, centred on the point.
pub(super) fn vertical_label(svg: &mut String, (x, y): (f64, f64), text: &str) {
    let turn = format!("translate({x:.1} {y:.1}) rotate(-90)");
    _ = writeln!(svg, r#"<text transform="{turn}" text-anchor="middle">{}</text>"#, escape(text));
}

pub(super) fn text_width(text: &str) -> f64 {
    LETTER_WIDTH * text.chars().count() as f64
}

/// Wraps `content` in an `svg` element that takes the whole width of the page, or half of it.
pub(super) fn drawing(title: &str, is_half: bool, (width, height): (f64, f64), content: &str) -> String {
    let (class, title) = (if is_half { "half" } else { "whole" }, escape(title));
    format!(
        "<svg class=\"{class}\" viewBox=\"0 0 {width} {height}\" role=\"img\" aria-label=\"{title}\">\n{content}</svg>"
    )
}
