//! The slopes of the calibration source with the mirror flat.

use super::picture::{site_map, slope_maps};
use super::statistics::{Moments, median, quantiles, rms};
use super::{Array, MeanFrame, Meter, Outcome, ProgressReport, Viewer};
use crate::config::{SensorKind, Step};
use crate::error::Result;
use crate::page::significant;
use crate::pipeline::{Plan, SensorPlan, Stamp};

/// The share of the sites that may be dark, or have their spot far from the middle.
const MOST_BAD_SHARE: f64 = 0.1;
/// The brightest pixels must stand this many times a pixel's noise above the faintest.
const LEAST_CONTRAST: f32 = 6.0;
/// A reference may be this many times as noisy as the one that it replaces.
const MOST_NOISE_RATIO: f64 = 8.0;
/// Slopes that move by less than this share of a large slope do no harm, however quiet they have been before.
const HARMLESS_NOISE: f64 = 0.01;
/// The halves of a measurement may differ by this many times what independent noise would give.
const MOST_WANDER_RATIO: f64 = 3.0;

/// Halves that differ by more than this share of a large slope make no reference.
const MOST_WANDER: f64 = 0.05;

pub struct Reference {
    /// The mean of each frame's slopes, as a loop sees them. That differs from the slopes of the mean frame.
    pub slopes: Vec<f32>,
    noise: Vec<f32>,
    /// Half the rms difference between the means of the first and the second half of the frames, without tilt.
    wander: f64,
    flux: Vec<f32>,
    /// For each site, the share of frames in which it had light.
    lit: Vec<f32>,
    image: MeanFrame,
    /// Whether much wander draws only a warning.
    pub may_wander: bool,
    /// Whether far more noise than the last reference had draws only a note.
    pub may_be_noisier: bool,
}

impl Reference {
    pub fn measure(viewer: &mut Viewer, plan: &Plan, frames: usize, report: ProgressReport) -> Result<Self> {
        let (mut meter, sites, format) =
            (Meter::new(plan)?, plan.sensor().geometry.site_count(), viewer.format());
        let [mut slopes, mut flux, mut lit, mut pixels] =
            [plan.slopes(), sites, sites, format.pixels()].map(Moments::new);
        let mut first_half = Vec::new();
        for frame in 1..=frames {
            viewer.look()?;
            slopes.add(meter.measure(viewer.pixels())?.iter().copied());
            flux.add(meter.flux.iter().copied());
            lit.add(meter.flux.iter().map(|&flux| u8::from(flux > 0.0)));
            pixels.add(viewer.counts());
            if frame == frames / 2 {
                first_half = slopes.means();
            }
            report(frame as u64, frames as u64);
        }
        let (mut means, lit) = (slopes.means(), lit.means());
        let mut changes: Vec<_> = first_half.iter().zip(&means).map(|(half, all)| half - all).collect();
        for along_axis in changes.chunks_mut(sites) {
            let tilt = along_axis.iter().sum::<f32>() / sites as f32;
            along_axis.iter_mut().for_each(|change| *change -= tilt);
        }
        // A window without light reads zero, which says nothing of where its spot is.
        if plan.sensor().geometry.kind() == SensorKind::ShackHartmann {
            means
                .iter_mut()
                .zip(lit.iter().cycle())
                .filter(|(_, lit)| **lit > 0.0)
                .for_each(|(mean, lit)| *mean /= lit);
        }
        Ok(Self {
            slopes: means,
            noise: slopes.deviations(),
            wander: if changes.is_empty() { 0.0 } else { rms(&changes) },
            flux: flux.means(),
            lit,
            image: MeanFrame::new(format, &pixels),
            may_wander: false,
            may_be_noisier: false,
        })
    }

    /// The rms by which these slopes differ from others in the lit sites, but for a common tilt.
    pub fn distance_from(&self, other: &[f32]) -> f64 {
        let sites = self.lit.len();
        let centred = |(now, then): (&[f32], &[f32])| {
            let changes = (0..sites).filter(|&site| self.lit[site] > 0.5).map(|site| now[site] - then[site]);
            let tilt = changes.clone().sum::<f32>() / changes.clone().count() as f32;
            changes.map(|change| change - tilt).collect::<Vec<_>>()
        };
        rms(&self.slopes.chunks(sites).zip(other.chunks(sites)).flat_map(centred).collect::<Vec<_>>())
    }

    /// Whether these slopes have moved from a sensor's reference by over half of its offset.
    pub fn holds_offset(&self, SensorPlan { reference, offset, .. }: &SensorPlan) -> bool {
        let changes = self.slopes.iter().zip(&**reference).map(|(now, then)| now - then);
        changes.zip(&**offset).map(|(change, offset)| (change - 0.5 * offset) * offset).sum::<f32>() > 0.0
    }

    /// The rms error that noise leaves in the mean slopes.
    pub fn uncertainty(&self) -> f64 {
        rms(&self.noise) / (self.image.frames as f64).sqrt()
    }

    /// The flux of a typical site.
    pub fn flux(&self) -> f64 {
        median(self.flux.iter().copied()).into()
    }

    /// Whether the frames show more than their own noise.
    fn has_light(&self, plan: &Plan) -> bool {
        let pixels = self.image.mean.iter().zip(&*plan.sensor().dark).zip(&*plan.sensor().flat_field);
        let [faint, bright] =
            quantiles(pixels.map(|((raw, dark), factor)| (raw - dark) * factor), [0.1, 0.999]);
        bright - faint > LEAST_CONTRAST * median(self.image.noise.iter().copied())
    }

    /// How many spots are further than a quarter of their window from its middle.
    fn astray(&self, plan: &Plan) -> usize {
        if plan.sensor().geometry.kind() != SensorKind::ShackHartmann {
            return 0;
        }
        let windows = plan.sensor().geometry.table();
        let (xs, ys) = self.slopes.split_at(windows.len());
        let is_off_centre = |((window, x), y): &((&[u32; 4], &f32), &f32)| {
            4.0 * x.abs() > window[2] as f32 || 4.0 * y.abs() > window[3] as f32
        };
        windows.iter().zip(xs).zip(ys).filter(is_off_centre).count()
    }

    /// Judges the steadiness of the slopes, whose noise in one frame is `noise`.
    fn judge_steadiness(&self, [noise, scale]: [f64; 2], earlier_noise: Option<f64>, outcome: &mut Outcome) {
        if let Some(earlier) = earlier_noise {
            outcome.notes.extend((self.image.frames == 1).then(|| {
                "one frame cannot show turbulence or vibration, so this may be worse than the reference that it replaces".into()
            }));
            if noise > (HARMLESS_NOISE * scale).max(MOST_NOISE_RATIO * earlier) {
                let doubt = format!(
                    "the slopes move by {} rms, and those of the reference in force moved by {}: take turbulence and \
                     vibration out of the beam, or brighten the source",
                    significant(noise, 2),
                    significant(earlier, 2)
                );
                match self.may_be_noisier {
                    true => outcome.notes.push(doubt),
                    false => {
                        outcome.faults.push(doubt + ". If it must be so, move reference.fits away first")
                    }
                }
            }
        }
        outcome.figure("wander", self.wander);
        if self.wander
            > (HARMLESS_NOISE * scale).max(MOST_WANDER_RATIO * noise / (self.image.frames as f64).sqrt())
        {
            let wander = significant(self.wander, 2);
            outcome.line("wander", format!("{wander} rms between the halves of the measurement"));
            let doubt = format!(
                "the slopes wander, as in turbulence or a drift, so the reference is uncertain by {wander} rms or more"
            );
            if self.wander > MOST_WANDER * scale && !self.may_wander {
                outcome
                    .faults
                    .push(doubt + ": take the turbulence out of the beam, or average far more --frames");
            } else {
                tracing::warn!("{doubt}");
                outcome.notes.extend((!self.may_wander).then_some(doubt));
            }
        }
    }

    /// `earlier_noise` is that of the reference which this one would replace.
    pub fn outcome(self, plan: &Plan, stamp: Stamp, earlier_noise: Option<f64>) -> Outcome {
        let (mut outcome, geometry, frames) =
            (Outcome::new(Step::Reference, stamp), &plan.sensor().geometry, self.image.frames);
        let (dark, astray) = (self.lit.iter().filter(|&&lit| lit < 0.5).count(), self.astray(plan));
        let (size, noise, most) =
            (rms(&self.slopes), rms(&self.noise), MOST_BAD_SHARE * self.lit.len() as f64);
        let flux = median(self.flux.iter().copied());
        outcome.figure("frames", frames).figure("slopes", self.slopes.len()).figure("rms", size);
        outcome.figure("noise", (frames > 1).then_some(noise)).figure("flux", flux);
        outcome.figure("dark_sites", dark).figure("astray_sites", astray);
        outcome.line(
            "slopes",
            format!("{} of {} rms, from {frames} frames", self.slopes.len(), significant(size, 3)),
        );
        if frames > 1 {
            outcome.line("noise", format!("{} rms in one frame", significant(noise, 2)));
        }
        outcome.line(
            "light",
            format!(
                "{} counts in a typical site; {dark} of {} sites dark",
                significant(flux.into(), 3),
                self.lit.len()
            ),
        );
        outcome.require(
            self.has_light(plan),
            "the frames show nothing above their noise: turn the calibration source on",
        );
        outcome.require(
            // A mask of pixels may well take in dark ones.
            dark as f64 <= most || geometry.kind() == SensorKind::Pixels,
            "too many sites have no light: check the source and pixels.threshold, or find the sites again",
        );
        outcome.require(
            astray as f64 <= most,
            format!(
                "{astray} spots are far from the middle of their windows: run `strehl calibrate spots` again"
            ),
        );
        self.judge_steadiness([noise, plan.sensor().slope_scale()], earlier_noise, &mut outcome);
        let saturated = self.image.saturated() * geometry.format.pixels() as f64;
        // A spot whose top is cut off still moves with the wavefront, but a pupil's pixel says nothing any more.
        if geometry.kind() != SensorKind::ShackHartmann && saturated > most {
            outcome.faults.push(format!("{saturated:.0} pixels are saturated: dim the source"));
        } else if saturated > 0.0 {
            outcome.notes.push("some pixels are saturated, which biases their slopes: dim the source".into());
        }
        outcome.picture.columns(|picture| {
            slope_maps(picture, "The reference", "slope", geometry, &self.slopes);
            picture.map(&site_map("Flux", "counts", geometry, &self.flux));
            picture.map(&site_map("Noise in one frame", "slope, rms", geometry, &self.noise));
        });
        outcome.arrays.push(Array::real("reference.fits", &[self.slopes.len()], self.slopes));
        outcome
    }
}
