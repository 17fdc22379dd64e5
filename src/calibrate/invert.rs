//! From an interaction matrix to a control matrix.

use faer::{Mat, Side};

use crate::error::{Error, Result, ensure};

/// The pseudo-inverse of an interaction matrix over the singular values above `cutoff` times the
/// largest, and how many those are. `responses` and the result are both `[actuators, slopes]`.
///
/// The singular vectors come from the Gram matrix, in f64: several times as fast as a direct SVD, and
/// exact to single precision for any cutoff that a loop could use.
pub fn truncated_inverse(responses: &[f32], slopes: usize, cutoff: f64) -> Result<(Vec<f32>, usize)> {
    let actuators = responses.len() / slopes;
    let responses =
        Mat::from_fn(actuators, slopes, |actuator, slope| f64::from(responses[actuator * slopes + slope]));
    let gram = &responses * responses.transpose();
    let eigen = gram
        .self_adjoint_eigen(Side::Lower)
        .map_err(|_| Error::new("the interaction matrix cannot be decomposed"))?;
    // In rising order.
    let squares: Vec<f64> = eigen.S().column_vector().iter().copied().collect();
    ensure!(squares[actuators - 1] > 0.0, "the sensor does not respond to the mirror"; "check pixels.threshold and calibration.poke");
    let first = squares.partition_point(|&square| square < cutoff * cutoff * squares[actuators - 1]);
    let scaled = Mat::from_fn(actuators, actuators - first, |row, mode| {
        eigen.U()[(row, first + mode)] / squares[first + mode].sqrt()
    });
    let inverse = (&scaled * scaled.transpose()) * &responses;
    let values = (0..actuators * slopes).map(|index| inverse[(index / slopes, index % slopes)] as f32);
    Ok((values.collect(), actuators - first))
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
