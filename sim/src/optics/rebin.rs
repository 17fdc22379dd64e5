//! Sums a far field that is sampled along the lenslets' axes into pixels that are turned against them.

use std::collections::BTreeMap;

use crate::grid::Rotation;

/// Points across a pixel, with which its overlap with each sample is measured.
const POINTS: usize = 32;

pub(super) struct Rebin {
    /// Samples across the far field: enough to cover the window's corners.
    pub(super) angles: usize,
    pub(super) far_field: Vec<f32>,
    window_px: usize,
    /// For each pixel of a window, the samples that it overlaps and the share of each.
    shares: Vec<Vec<(usize, f32)>>,
}

impl Rebin {
    pub(super) fn new(rotation: Rotation, window_px: usize, angles_per_px: usize) -> Self {
        let half_px = window_px as f64 / 2.0;
        let [a, b] = rotation.apply([half_px * angles_per_px as f64, 0.0]);
        let angles = 2 * (a.abs() + b.abs()).ceil() as usize;
        let share = (angles_per_px as f32 / POINTS as f32).powi(2);
        let overlaps = |pixel: usize| {
            let mut shares = BTreeMap::new();
            for point in 0..POINTS * POINTS {
                let place = [(pixel % window_px, point % POINTS), (pixel / window_px, point / POINTS)]
                    .map(|(pixel, point)| pixel as f64 + (point as f64 + 0.5) / POINTS as f64 - half_px);
                let [x, y] =
                    rotation.undo(place).map(|px| (px * angles_per_px as f64 + angles as f64 / 2.0) as usize);
                *shares.entry(y * angles + x).or_insert(0.0) += share;
            }
            shares.into_iter().collect()
        };
        let shares = (0..window_px * window_px).map(overlaps).collect();
        Self { angles, far_field: vec![0.0; angles * angles], window_px, shares }
    }

    /// Writes the window that starts at `image[0]`, in an image `stride` pixels wide.
    pub(super) fn write(&self, image: &mut [f32], stride: usize) {
        for (row, shares) in image.chunks_mut(stride).zip(self.shares.chunks_exact(self.window_px)) {
            for (pixel, shares) in row.iter_mut().zip(shares) {
                *pixel = shares.iter().map(|&(sample, share)| share * self.far_field[sample]).sum();
            }
        }
    }
}
