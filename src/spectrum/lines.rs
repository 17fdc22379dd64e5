//! Finds vibration lines: narrow peaks that stand over the spectrum around them.

use serde::Serialize;

use super::welch::Spectrum;
use crate::sorting::Sort;

/// The number of bins on each side of a peak that hold its power. The Hann window's main lobe reaches 2.5
/// bins at most.
const LOBE: usize = 3;
/// A peak's floor is the median over this many bins on each side of it.
const REACH: usize = 16;
const LEAST_STRENGTH: f64 = 3.0;
/// A peak below this fraction of the highest bin is taken for the rounding error of single precision.
const ROUNDING: f64 = 1e-12;
const MOST_LINES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct VibrationLine {
    pub frequency_hz: f64,
    /// The ratio of the peak's density to the floor's.
    pub strength: f64,
    /// The line's rms in the mean channel, after the floor has been subtracted.
    pub rms: f64,
}

/// Returns the strength that noise reaches at five sigma, by Wilson and Hilferty's cube-root approximation of
/// chi-squared. The channels may all move together, so only the windows count as independent.
fn threshold(windows: u64) -> f64 {
    let variance = 1.0 / (9.0 * windows as f64);
    (1.0 + 5.0 * variance.sqrt() / (1.0 - variance)).powi(3).max(LEAST_STRENGTH)
}

/// Finds the lines of a spectrum, and returns them with the largest rms first.
pub fn find(spectrum: &Spectrum, rate_hz: f64) -> Vec<VibrationLine> {
    let bins = spectrum.density(rate_hz);
    let around = |bin: usize, reach: usize| &bins[bin - reach..bins.len().min(bin + reach + 1)];
    let faintest = ROUNDING * bins.iter().map(|&[_, density]| density).fold(0.0, f64::max);
    let line = |bin: usize| {
        let ([_, peak], lobe) = (bins[bin], around(bin, LOBE));
        // Of two equal bins, the first is the peak.
        let highest =
            lobe[..LOBE].iter().all(|other| other[1] < peak) && lobe.iter().all(|other| other[1] <= peak);
        if !highest || peak <= faintest {
            return None;
        }
        // The reach is the same on both sides. Otherwise the steep slope of turbulence would stand above its
        // own median, and look like a line.
        let mut near: Vec<_> = around(bin, REACH.min(bin - 1)).iter().map(|&[_, density]| density).collect();
        near.sort_by(f64::total_cmp);
        let floor = near[near.len() / 2].max(faintest);
        let excess = || lobe.iter().map(|&[hz, density]| (hz, (density - floor).max(0.0)));
        let power: f64 = excess().map(|(_, density)| density).sum();
        (peak >= threshold(spectrum.windows) * floor).then(|| VibrationLine {
            frequency_hz: excess().map(|(hz, density)| hz * density).sum::<f64>() / power,
            strength: peak / floor,
            rms: (power * bins[1][0]).sqrt(),
        })
    };
    let mut lines: Vec<_> = (LOBE + 1..bins.len()).filter_map(line).collect();
    lines.order_by(|a, b| b.rms.total_cmp(&a.rms));
    lines.truncate(MOST_LINES);
    lines
}
