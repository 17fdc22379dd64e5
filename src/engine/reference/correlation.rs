//! A window's shift from the scene, in f64.

use super::estimators::Ratio;
use super::{EPSILON, Expected};
use crate::pipeline::Correlation;

enum Shift {
    Unlit,
    /// Rounding decides which shift is the best, or whether the window is lit.
    Undecided,
    Lit([Expected; 2]),
}

/// Returns the shifts along x and y, each as a ratio whose denominator is the flux.
pub fn shift(correlation: &Correlation, window: &[Expected]) -> (Ratio, Ratio) {
    let flux: f64 = window.iter().map(|p| p.value).sum();
    let flux_doubt =
        window.iter().map(|p| p.tolerance).sum::<f64>() + 2.0 * (window.len() as f64).sqrt() * EPSILON * flux;
    let is_light = flux > 0.0 && flux <= f32::MAX.into();
    let found = if is_light { find(correlation, window, flux / window.len() as f64) } else { Shift::Unlit };
    let ratio = |axis: usize| {
        let (numerator, denominator) = match found {
            Shift::Unlit => Default::default(),
            Shift::Undecided => (Expected::default(), Expected { value: flux, tolerance: flux }),
            Shift::Lit(shifts) => (
                Expected { value: shifts[axis].value * flux, tolerance: shifts[axis].tolerance * flux },
                Expected { value: flux, tolerance: flux_doubt },
            ),
        };
        Ratio { numerator, denominator, most: correlation.search.reach_px as f64 }
    };
    (ratio(0), ratio(1))
}

fn find(Correlation { search, template, .. }: &Correlation, window: &[Expected], mean: f64) -> Shift {
    let pixels: Vec<_> = window.iter().map(|p| p.value / mean - 1.0).collect();
    let (shifts, count) = (search.shifts(), template.len() as f64);
    let least_spread = count * f64::from(search.contrast_floor).powi(2);
    let compare = |index: usize| {
        let cut = search.cut(&pixels, [index % shifts, index / shifts]);
        let level = cut.clone().sum::<f64>() / count;
        let spread: f64 = cut.clone().map(|value| (value - level).powi(2)).sum();
        let product: f64 = cut.zip(template).map(|(value, &weight)| value * f64::from(weight)).sum();
        (product / spread.max(least_spread).sqrt(), spread)
    };
    let (coefficients, spreads): (Vec<_>, Vec<_>) = (0..shifts * shifts).map(compare).unzip();

    // The sliding sums round in proportion to the whole window's squares, and each pixel has its own doubt.
    let squares: f64 = pixels.iter().map(|value| value * value).sum();
    let pixel_doubt = window.iter().map(|p| (p.tolerance / mean + EPSILON).powi(2)).sum::<f64>().sqrt();
    let spread = spreads.iter().copied().fold(f64::INFINITY, f64::min).max(least_spread);
    let doubt =
        pixel_doubt / spread.sqrt() + (search.width + search.height) as f64 * EPSILON * squares / spread;

    let best = (0..shifts * shifts).max_by(|&a, &b| coefficients[a].total_cmp(&coefficients[b])).unwrap_or(0);
    let (top, place) = (coefficients[best], [best % shifts, best / shifts]);
    let margin = (top - f64::from(search.correlation_floor)).min(spreads[best] / least_spread - 1.0);
    let rivals = coefficients.iter().filter(|&&other| other > top - 2.0 * doubt).count() - 1;
    if top + doubt < search.correlation_floor.into() {
        return Shift::Unlit;
    } else if rivals > 0 || margin.abs() <= 2.0 * doubt {
        return Shift::Undecided;
    } else if margin < 0.0 || place.iter().any(|&at| at == 0 || at == shifts - 1) {
        return Shift::Unlit;
    }

    let fall = |x: isize, y: isize| {
        let loss = 1.0 - coefficients[best.wrapping_add_signed(y * shifts as isize + x)] / top;
        loss + loss * loss / 2.0
    };
    let (xx, yy) = (fall(-1, 0) + fall(1, 0), fall(0, -1) + fall(0, 1));
    let xy = (fall(1, 1) + fall(-1, -1) - fall(1, -1) - fall(-1, 1)) / 4.0;
    let (x, y) = ((fall(-1, 0) - fall(1, 0)) / 2.0, (fall(0, -1) - fall(0, 1)) / 2.0);
    let determinant = xx * yy - xy * xy;
    let steps = [(x * yy - y * xy) / determinant, (y * xx - x * xy) / determinant];
    let tolerance = 4.0 * doubt / top * (xx + yy + xy.abs()) / determinant.abs();
    let longest = steps[0].abs().max(steps[1].abs());
    if tolerance > 0.1 || (longest - 1.0).abs() <= tolerance {
        Shift::Undecided
    } else if determinant < 0.0 || longest > 1.0 {
        Shift::Unlit
    } else {
        Shift::Lit([0, 1].map(|axis| Expected {
            value: place[axis] as f64 - search.reach_px as f64 + steps[axis],
            tolerance,
        }))
    }
}
