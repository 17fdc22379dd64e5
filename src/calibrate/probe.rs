//! Measures a bench one frame at a time.

use std::sync::Arc;
use std::time::Duration;

use strehl_hw::{Arrival, Camera, Progress};

use super::Reach;
use crate::config::{MirrorConfig, Precision};
use crate::engine::{Engine, Wait, cpu, reference};
use crate::error::{Error, Result, ensure};
use crate::formats::reserve;
use crate::pipeline::{Limits, Matrix, Plan};
use crate::realtime::Guard;

const PATIENCE: Duration = Duration::from_secs(10);
/// Frames in a dark or a flat field.
const AVERAGED: usize = 32;
/// The mirror is taken to have answered after this many frames.
const LONGEST_DELAY: usize = 128;

/// A camera in lockstep, and a mirror behind its guard.
pub struct Probe<'a> {
    pub camera: &'a mut dyn Camera,
    pub guard: &'a mut Guard,
}

impl Probe<'_> {
    /// The slot of the next frame, once it is whole.
    fn expose(&mut self) -> Result<usize> {
        let mut wait = Wait::at_most(PATIENCE);
        while wait.spin() {
            if let Arrival::Frame(frame) = self.camera.newest()? {
                while matches!(self.camera.progress(frame), Progress::Rows(_)) && wait.spin() {}
                if let Progress::Whole(_) = self.camera.progress(frame) {
                    return Ok(frame.slot);
                }
            }
        }
        Err(Error::new("the camera gave no frame to calibrate with"))
    }

    /// The mean of some frames: a dark, if there is no light.
    pub fn mean_frame(&mut self) -> Result<Arc<[f32]>> {
        let format = self.camera.ring().format();
        let mut sums = vec![0.0; format.pixels()];
        for _ in 0..AVERAGED {
            let slot = self.expose()?;
            let frame = self.camera.ring().pixels(slot);
            sums.iter_mut()
                .enumerate()
                .for_each(|(index, sum)| *sum += reference::raw(format.pixel, frame, index));
        }
        Ok(sums.iter().map(|sum| (sum / AVERAGED as f64) as f32).collect())
    }

    /// Under uniform light: the factors that make every pixel read the mean. A dead pixel gets zero.
    pub fn flat_field(&mut self, dark: &[f32]) -> Result<Arc<[f32]>> {
        let light: Vec<f32> = self.mean_frame()?.iter().zip(dark).map(|(lit, dark)| lit - dark).collect();
        let mean = (light.iter().map(|&value| f64::from(value)).sum::<f64>() / light.len() as f64) as f32;
        ensure!(mean > 0.0, "the flat field has no light");
        Ok(light.iter().map(|&value| if value > 0.01 * mean { mean / value } else { 0.0 }).collect())
    }

    /// An engine that only measures, with no reference.
    fn sensor(&self, plan: &Plan) -> Result<Box<dyn Engine>> {
        let zeros: Arc<[f32]> = vec![0.0; plan.slopes()].into();
        let matrix = Arc::new(Matrix::new(zeros.to_vec(), plan.slopes(), Precision::F32)?);
        let limits = Arc::new(Limits::load(&MirrorConfig::default(), 1, None)?);
        let plan = Plan { reference: zeros.clone(), offset: zeros, matrix, limits, ..plan.clone() };
        Ok(cpu::build(&plan, self.camera.ring(), cpu::Simd::best(), &[])?.0)
    }

    /// What the sensor measures in the last of the next `frames`.
    fn measure(&mut self, sensor: &mut dyn Engine, frames: usize) -> Result<Vec<f32>> {
        let slot = (0..frames).try_fold(0, |_, _| self.expose())?;
        let mut wait = Wait::at_most(PATIENCE);
        sensor.ring(slot, self.camera.ring().format().height);
        sensor.command(&mut wait)?;
        let slopes = sensor.outcome(&mut wait)?.slopes.to_vec();
        sensor.discard();
        Ok(slopes)
    }

    /// Brings the mirror to the flat plus a poke of each of `actuators`, at the pace that its limits allow.
    fn poke(&mut self, limits: &Limits, actuators: &[usize], amplitude: f32) -> Result<()> {
        let mut shape = limits.flat.clone();
        actuators.iter().for_each(|&actuator| shape[actuator] += amplitude);
        limits.enslave(&mut shape, &limits.flat);
        limits.admit(&shape).map_err(|error| error.about("calibration.poke breaks the limits"))?;
        while self.guard.sent() != shape {
            let before = self.guard.sent().to_vec();
            ensure!(self.guard.send(&shape, &limits.flat).is_some(), "the mirror refused a poke");
            ensure!(self.guard.sent() != before, "the mirror's limits keep it from a poke");
        }
        Ok(())
    }

    /// With a point source and the mirror flat: the reference slopes.
    pub fn reference(&mut self, plan: &Plan) -> Result<Arc<[f32]>> {
        self.poke(&plan.limits, &[], 0.0)?;
        Ok(self.measure(&mut *self.sensor(plan)?, LONGEST_DELAY)?.into())
    }

    /// How many frames it takes for a poke to show.
    fn delay(
        &mut self,
        sensor: &mut dyn Engine,
        limits: &Limits,
        actuator: usize,
        amplitude: f32,
    ) -> Result<usize> {
        let rest = self.measure(sensor, 1)?;
        self.poke(limits, &[actuator], amplitude)?;
        let mut change =
            || Ok(self.measure(sensor, 1)?.iter().zip(&rest).map(|(now, rest)| (now - rest).powi(2)).sum());
        let changes = (0..LONGEST_DELAY).map(|_| change()).collect::<Result<Vec<f32>>>()?;
        Ok(1 + changes.iter().take_while(|&&change| change < 0.9 * changes[LONGEST_DELAY - 1]).count())
    }

    /// Each actuator's push-pull response, as `[actuators, slopes]`. A dead or slaved one has none.
    ///
    /// Where their `reach` is known, actuators that are far apart are poked at once.
    pub fn responses(
        &mut self,
        plan: &Plan,
        amplitude: f32,
        reach: Option<&Reach>,
        progress: &mut dyn FnMut(),
    ) -> Result<Vec<f32>> {
        let (limits, mut sensor, slopes) = (&plan.limits, self.sensor(plan)?, plan.slopes());
        let is_driven = limits.driven();
        let driven: Vec<_> = (0..plan.actuators()).filter(|&actuator| is_driven[actuator]).collect();
        // An actuator at the edge may hardly be seen, so the delay is the longest of several.
        let mut delay = 1;
        for &actuator in driven.iter().step_by(plan.actuators().div_ceil(3)) {
            delay = delay.max(self.delay(&mut *sensor, limits, actuator, amplitude)?);
        }
        // The stroke limit is on the sum over all actuators, so a group could break it where one does not.
        let reach = reach.filter(|_| limits.stroke.is_none());
        let groups = match reach {
            Some(reach) => reach.groups(&driven, slopes),
            None => driven.iter().map(|&actuator| vec![actuator]).collect(),
        };
        let everywhere: Vec<_> = (0..slopes).collect();
        let mut responses = reserve(plan.actuators() * slopes)?;
        responses.resize(plan.actuators() * slopes, 0.0);
        limits.followers().for_each(|_| progress());
        for group in groups {
            let mut push = |amplitude| {
                self.poke(limits, &group, amplitude)?;
                self.measure(&mut *sensor, delay)
            };
            let (pushed, pulled) = (push(amplitude)?, push(-amplitude)?);
            for &actuator in &group {
                for &slope in reach.map_or(&everywhere[..], |reach| reach.of(actuator)) {
                    responses[actuator * slopes + slope] =
                        (pushed[slope] - pulled[slope]) / (2.0 * amplitude);
                }
                progress();
            }
        }
        Ok(responses)
    }
}
