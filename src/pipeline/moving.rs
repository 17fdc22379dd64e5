//! Moves a sensor's sites with its image. They stay the same lenslets or pupil points, so the matrices still hold.

use std::sync::Arc;

use strehl_hw::Readout;

use super::{Estimator, Geometry, SensorPlan, Sites, Stamp, Weighting};
use crate::config::SensorKind;
use crate::error::{About, Result, ensure};

impl Geometry {
    /// The x and y of each site's corner, or of its pixel in one of the four pupils.
    pub fn corners(&self, pupil: usize) -> impl Iterator<Item = [i64; 2]> + Clone {
        let width = self.format.width as u32;
        self.table().iter().map(move |site| match self.sites {
            Sites::Windows(_) => [site[0], site[1]].map(i64::from),
            Sites::Pupils(_) => [site[pupil] % width, site[pupil] / width].map(i64::from),
        })
    }

    /// Sites of the same kind, from another table.
    pub fn with_table(&self, table: Vec<[u32; 4]>, readout: Readout) -> Result<Self> {
        let sites =
            if let Sites::Windows(_) = self.sites { Sites::Windows(table) } else { Sites::Pupils(table) };
        Self::new(self.format, readout, sites)
    }

    /// The table with each pupil moved by its own step. Windows take the first.
    pub fn stepped(&self, steps_px: [[i64; 2]; 4]) -> Result<Vec<[u32; 4]>> {
        let (mut table, [width, height]) =
            (self.table().to_vec(), [self.format.width as i64, self.format.height as i64]);
        let is_pyramid = matches!(self.sites, Sites::Pupils(_));
        for (pupil, [dx, dy]) in steps_px.into_iter().enumerate().take(if is_pyramid { 4 } else { 1 }) {
            for (number, (site, [x, y])) in table.iter_mut().zip(self.corners(pupil)).enumerate() {
                let [x, y] = [x + dx, y + dy];
                let [across, down] = if is_pyramid { [1, 1] } else { [site[2], site[3]].map(i64::from) };
                ensure!(
                    x >= 0 && y >= 0 && x + across <= width && y + down <= height,
                    "a move of {dx}, {dy} px would take site {number} out of the frame";
                    "move the image back on the detector"
                );
                match is_pyramid {
                    true => site[pupil] = (y * width + x) as u32,
                    false => site[..2].copy_from_slice(&[x as u32, y as u32]),
                }
            }
        }
        Ok(table)
    }

    /// Fails unless `other` has these sites in the same order, each moved as far as the rest to within a pixel.
    fn check_moved(&self, other: &Self) -> Result<()> {
        const HELP: &str =
            "a running loop can only move its sites together; for others, stop it and calibrate again";
        let (count, given) = (self.site_count(), other.site_count());
        ensure!(
            other.kind() == self.kind() && given == count,
            "there are {given} of them, and the loop has {count}";
            "{HELP}"
        );
        for pupil in 0..4 {
            let steps = self
                .corners(pupil)
                .zip(other.corners(pupil))
                .map(|(from, to)| [to[0] - from[0], to[1] - from[1]]);
            for axis in 0..2 {
                let along = steps.clone().map(|step| step[axis]);
                let spread = along.clone().max().unwrap_or(0) - along.min().unwrap_or(0);
                ensure!(
                    spread <= 2,
                    "some have moved by {spread} px more than others, or are in another order";
                    "{HELP}"
                );
            }
        }
        let have_sizes = self.table().iter().zip(other.table()).all(|(own, other)| own[2..] == other[2..]);
        ensure!(have_sizes || self.kind() == SensorKind::Pyramid, "the windows have other sizes"; "{HELP}");
        Ok(())
    }
}

impl SensorPlan {
    pub fn require_movable(&self) -> Result<()> {
        ensure!(
            kind = Refused,
            self.geometry.kind() != SensorKind::Pixels,
            "a sensor of raw pixels has no sites to move"
        );
        Ok(())
    }

    /// This sensor with its sites in new places. The centroid's weights go with their windows.
    pub fn moved_to(&self, geometry: Geometry) -> Result<Self> {
        self.require_movable()?;
        self.geometry.check_moved(&geometry).about("the new sites")?;
        let carry = |old: &Weighting| {
            let mut weights = vec![0.0; old.weights.len()];
            for (from, to) in self.geometry.window_pixels().zip(geometry.window_pixels()) {
                weights[to] = old.weights[from];
            }
            Estimator::WeightedGravity(Arc::new(Weighting { weights, ..*old }))
        };
        let estimator = self.estimator.weighting().map_or(self.estimator.clone(), carry);
        let mut geometry = geometry;
        geometry.identity = Stamp::of_sensor(&self.geometry).geometry;
        Ok(Self { estimator, geometry: geometry.into(), ..self.clone() })
    }

    /// Returns the table of sites and the reference that follow an image which has moved so far. Windows move by
    /// whole pixels, and their reference takes up the rest.
    pub fn following(&self, shift_px: [f64; 2]) -> Result<(Vec<[u32; 4]>, Vec<f32>)> {
        self.require_movable()?;
        ensure!(
            shift_px.iter().all(|px| px.abs() < 1e4),
            "a move must be a finite number of pixels within the frame"
        );
        let (mut reference, sites) = (self.reference.to_vec(), self.geometry.site_count());
        let mut step_px = shift_px.map(|px| px as i64);
        for (axis, slopes) in
            reference.chunks_mut(sites).enumerate().filter(|&(axis, _)| shift_px[axis].fract() != 0.0)
        {
            ensure!(
                self.geometry.kind() == SensorKind::ShackHartmann,
                "a pyramid's pupils can move only by whole pixels"
            );
            // What earlier moves have left in the reference counts too, so that many small ones add up to a step.
            let left_px = slopes.iter().map(|&slope| f64::from(slope)).sum::<f64>() / sites as f64;
            step_px[axis] = (shift_px[axis] + left_px.clamp(-0.5, 0.5)).round() as i64;
            slopes.iter_mut().for_each(|slope| *slope += (shift_px[axis] - step_px[axis] as f64) as f32);
        }
        Ok((self.geometry.stepped([step_px; 4])?, reference))
    }
}
