//! Residuals, spectra, vibration lines, maps and latency, from any number of recordings.
//!
//! Each recording is streamed once, and what is kept of it has a fixed size. docs/analysis.md has the
//! method and the files.

mod batch;
mod estimating;
mod find;
mod findings;
mod html;
mod output;
mod pass;
mod source;
mod tables;
mod trace;

pub use batch::{AnalysisOptions, analyze};
pub use findings::{Analysis, Group};
pub use output::{PAGE, check_out, write};

const FORMAT: &str = "strehl-analysis";
const VERSION: u32 = 1;

#[cfg(test)]
mod tests;

/// The resolution of the histograms of latency.
const BINS_PER_DECADE: u32 = 20;
