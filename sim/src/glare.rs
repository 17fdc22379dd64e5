//! What befalls the sensor's image on its way to the detector: vignetting, drift and stray light.

use crate::{Design, SensorKind};

pub(crate) struct Glare {
    width: usize,
    /// The share of the light that reaches each column.
    transmission: Vec<f32>,
    stray_photons: Vec<f32>,
    /// The photons on each pixel in the last frame.
    photons: Vec<f32>,
}

impl Glare {
    /// Returns `None` if the image reaches the detector as it is.
    pub(crate) fn of(design: &Design) -> Option<Self> {
        if design.vignetting == 0.0 && design.stray_light_counts == 0.0 && design.lamp_drift_px == [0.0; 2] {
            return None;
        }
        let (width, across) = (design.frame_px, design.windows_across as f64);
        // A pyramid has an image of the pupil in each half of a row.
        let (period, pupil_px, shift_px) = match design.sensor {
            SensorKind::Pyramid => (width as f64 / 2.0, across, 0.0),
            SensorKind::ShackHartmann => {
                let pitch_px = design.lenslet_pitch_px.unwrap_or((width / design.windows_across) as f64);
                (width as f64, across * pitch_px, design.lenslet_shift_px[0])
            }
        };
        let transmission = |column: usize| {
            let outward = ((column as f64 + 0.5) % period - period / 2.0 - shift_px) / (pupil_px / 2.0);
            (1.0 - design.vignetting * outward.clamp(0.0, 1.0).powi(2)) as f32
        };
        let glow = |pixel: usize| {
            let [x, y] = [pixel % width, pixel / width].map(|at| at as f64 / width as f64);
            let peak = design.stray_light_counts / design.counts_per_electron;
            (peak * (-((x - 0.3).powi(2) + (y - 0.6).powi(2)) / 0.1).exp()) as f32
        };
        Some(Self {
            width,
            transmission: (0..width).map(transmission).collect(),
            stray_photons: (0..width * width).map(glow).collect(),
            photons: vec![0.0; width * width],
        })
    }

    /// Returns the photons on each pixel, for an image that has moved by `shift_px`.
    pub(crate) fn apply(&mut self, shares: &[f32], photons: f32, shift_px: [f64; 2]) -> &[f32] {
        let (width, transmission) = (self.width as i64, &self.transmission);
        let light = |x: i64, y: i64| match (0..width).contains(&x) && (0..width).contains(&y) {
            true => shares[(y * width + x) as usize] * transmission[x as usize],
            false => 0.0,
        };
        let [(whole_x, part_x), (whole_y, part_y)] =
            shift_px.map(|px| (px.floor() as i64, (px - px.floor()) as f32));
        for ((to, stray), pixel) in self.photons.iter_mut().zip(&self.stray_photons).zip(0..) {
            let (x, y) = (pixel % width - whole_x, pixel / width - whole_y);
            let row = |y: i64| (1.0 - part_x) * light(x, y) + part_x * light(x - 1, y);
            *to = photons * ((1.0 - part_y) * row(y) + part_y * row(y - 1)) + stray;
        }
        &self.photons
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn light_is_dimmed_towards_the_edge_and_then_moved() {
        let design = Design { frame_px: 8, windows_across: 2, vignetting: 0.64, ..Design::default() };
        let mut shares = [0.0; 64];
        (shares[8 + 1], shares[8 + 6]) = (1.0, 1.0);
        let mut glare = Glare::of(&design).unwrap();
        let photons = glare.apply(&shares, 100.0, [-0.25, 2.0]);
        // Column 6 lies five eighths of the way to the edge, and so loses a quarter.
        assert_eq!(photons[24..32], [25.0, 75.0, 0.0, 0.0, 0.0, 18.75, 56.25, 0.0]);
        assert_eq!(photons.iter().sum::<f32>(), 175.0);
    }
}
