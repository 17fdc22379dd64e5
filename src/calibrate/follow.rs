//! Tells whether sites that have just been found are the old ones in a new place, and where that is.

use std::collections::HashSet;

use strehl_hw::{PixelType, Readout};

use super::Meter;
use super::image::Image;
use crate::config::SensorKind;
use crate::error::Result;
use crate::pipeline::{Geometry, Plan, SensorPlan};

/// A smaller shift is within the error of measuring it, and leaves the reference alone.
const LEAST_SHIFT_PX: f64 = 0.03;

/// How a sensor's image has moved.
pub struct Displacement {
    /// The whole pixels by which each pupil has moved. Windows all have the first.
    steps_px: [[i64; 2]; 4],
    /// The shift of the sites' middle.
    shift_px: [f64; 2],
    /// The share of the sites that are in both the old set and the new one.
    pub matched: f64,
}

fn middle(geometry: &Geometry, pupil: usize) -> [f64; 2] {
    [0, 1].map(|axis| {
        geometry.corners(pupil).map(|corner| corner[axis] as f64).sum::<f64>() / geometry.site_count() as f64
    })
}

impl Displacement {
    /// The outline of the sites gives the shift, so it may be more than their pitch.
    pub fn between(old: &Geometry, new: &Geometry) -> Self {
        let shift_of = |pupil| [0, 1].map(|axis| middle(new, pupil)[axis] - middle(old, pupil)[axis]);
        let steps_px = std::array::from_fn(|pupil| shift_of(pupil).map(|px| px.round() as i64));
        // Each window is rounded to whole pixels by itself.
        let slack = i64::from(old.kind() == SensorKind::ShackHartmann && old.table()[0][2] > 2);
        let (found, [dx, dy]): (HashSet<_>, [i64; 2]) = (new.corners(0).collect(), steps_px[0]);
        let is_found = |[x, y]: &[i64; 2]| {
            (-slack..=slack)
                .any(|across| (-slack..=slack).any(|down| found.contains(&[x + dx + across, y + dy + down])))
        };
        let matched =
            old.corners(0).filter(is_found).count() as f64 / old.site_count().max(new.site_count()) as f64;
        Self { steps_px, shift_px: shift_of(0), matched }
    }

    /// Returns the plan's sensor as it follows the image, with its reference carried over, and the image's shift.
    /// `frame` has had the dark and the flat field applied.
    pub fn follow(&self, plan: &Plan, frame: &Image) -> Result<(SensorPlan, [f64; 2])> {
        let old = plan.sensor();
        let moved = |table| old.moved_to(old.geometry.with_table(table, Readout::TopDown)?);
        if old.geometry.kind() != SensorKind::ShackHartmann {
            return Ok((moved(old.geometry.stepped(self.steps_px)?)?, self.shift_px));
        }
        let following = |shift_px| {
            let (table, reference) = old.following(shift_px)?;
            moved(table).map(|sensor| SensorPlan { reference: reference.into(), ..sensor })
        };
        // The spots themselves tell what the whole pixels have left, and tell it best from the windows' middles.
        let mut shift_px = self.steps_px[0].map(|px| px as f64);
        for _ in 0..3 {
            let left_px = mean_slopes(plan, following(shift_px)?, frame)?;
            for (shift_px, left_px) in
                shift_px.iter_mut().zip(left_px).filter(|(_, left_px)| left_px.abs() >= LEAST_SHIFT_PX)
            {
                *shift_px += left_px;
            }
        }
        Ok((following(shift_px)?, shift_px))
    }
}

/// The mean x and y slope of a calibrated frame's lit windows, less their reference.
fn mean_slopes(plan: &Plan, sensor: SensorPlan, frame: &Image) -> Result<[f64; 2]> {
    let (mut plan, pixels, reference) = (plan.clone(), frame.pixels.len(), sensor.reference.clone());
    *plan.sensor_mut() =
        SensorPlan { dark: vec![0.0; pixels].into(), flat_field: vec![1.0; pixels].into(), ..sensor };
    plan.set_pixel(PixelType::F32);
    let mut meter = Meter::new(&plan)?;
    meter.measure(bytemuck::cast_slice(&frame.pixels))?;
    let lit: Vec<_> = (0..meter.flux.len()).filter(|&site| meter.flux[site] > 0.0).collect();
    Ok([0, meter.flux.len()].map(|first| {
        lit.iter().map(|site| f64::from(meter.slopes[first + site] - reference[first + site])).sum::<f64>()
            / lit.len().max(1) as f64
    }))
}
