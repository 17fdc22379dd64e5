//! Self-contained HTML pages with plots: no scripts, nothing fetched, and fit to print.
//!
//! Markup comes only from this module and from `&'static str`s. Every other string is escaped, so a
//! file name or a command always stays text. No data makes a plot panic: what cannot be drawn is left out.
//!
//! ```text
//! let mut body = Html::default();
//! body.title("Run 12").heading("Spectrum").chart(
//!     &Chart::new("Slopes", Axis::log("frequency (Hz)"), Axis::log("power (px²/Hz)"))
//!         .with(Series::line("closed loop", points))
//!         .vertical(50.0, "bandwidth"),
//! );
//! let text = body.page("Run 12");
//! ```

mod axis;
mod chart;
mod escape;
mod html;
mod map;
mod number;
mod photo;
mod svg;

pub use axis::Axis;
pub use chart::{Chart, Colour, Series};
pub use html::{Html, Table};
pub use map::Map;
pub use number::{grouped, significant};

#[cfg(test)]
mod tests;
