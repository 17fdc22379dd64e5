//! From an interaction matrix to a control matrix.

use strehl_linalg::{Dense, Factors, Svd, product};

use crate::error::{Result, ensure};

/// The pseudo-inverse of an interaction matrix over the singular values above `cutoff` times the
/// largest, and how many those are. `responses` and the result are both `[actuators, slopes]`.
pub fn truncated_inverse(responses: &[f32], slopes: usize, cutoff: f64) -> Result<(Vec<f32>, usize)> {
    let svd = Svd::new(Dense::widen(responses, slopes))?;
    ensure!(svd.values[0] > 0.0, "the sensor does not respond to the mirror"; "check pixels.threshold and calibration.poke");
    let count = svd.count_above(cutoff).max(1);
    let weights: Vec<f64> = svd.values[..count].iter().map(|value| value.recip()).collect();
    let Factors { left, mut right } = svd.factors(count);
    right.scale_rows(&weights);
    Ok((product(left.t(), right.view()).narrow(), count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::ImageReader;

    #[test]
    fn the_inverse_is_numpys() {
        let read = |name| {
            ImageReader::open(format!("tests/data/sh16/{name}.fits").as_ref())
                .unwrap()
                .read_all(|value| value as f32)
                .unwrap()
        };
        let (interaction, expected) = (read("interaction_matrix"), read("control_matrix"));
        let responses: Vec<f32> =
            (0..228 * 408).map(|index| interaction[index % 408 * 228 + index / 408]).collect();
        // The largest singular value is 11.8, the last one kept 1.07, and the one dropped 0.49.
        let (inverse, modes) = truncated_inverse(&responses, 408, 0.06).unwrap();
        assert_eq!(modes, 227);
        assert!(inverse.iter().zip(&expected).all(|(ours, theirs)| (ours - theirs).abs() < 1e-6));
    }
}
