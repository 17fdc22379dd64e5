//! The whole series, from the dark to the control matrix.

use super::pokes::PlannedPokes;
use super::{
    CalibrationReport, Calibrator, FrameChoice, InvertOptions, LatencyOptions, Lighting, PokeOptions,
    StepReport, pixels, reference, scene, sites,
};
use crate::calibrate::{ModalControl, Outcome};
use crate::config::{Step, key};
use crate::error::Result;

/// What the series has done so far.
#[derive(Default)]
pub(super) struct SeriesSoFar {
    pub steps: Vec<StepReport>,
    pub skipped: Vec<(Step, String)>,
}

impl SeriesSoFar {
    pub fn has_failed(&self) -> bool {
        !self.steps.iter().all(StepReport::is_good)
    }

    /// Runs a step, unless an earlier one was bad.
    pub fn run(
        &mut self,
        calibrator: &mut Calibrator,
        step: impl FnOnce(&mut Calibrator) -> Result<Outcome>,
    ) -> Result<()> {
        if !self.has_failed() {
            let outcome = step(calibrator)?;
            let report = calibrator.keep(outcome)?;
            tracing::info!("{}: {}", report.step, report.verdict());
            self.steps.push(report);
        }
        Ok(())
    }

    fn skip(&mut self, step: Step, reason: String) {
        if !self.has_failed() {
            tracing::info!("{step}: skipped, since {reason}");
            self.skipped.push((step, reason));
        }
    }
}

impl Calibrator<'_> {
    pub(crate) fn run_series(mut self, pokes: &PokeOptions) -> Result<CalibrationReport> {
        if self.rig.config.has_parts() {
            return self.run_series_of_parts(pokes);
        }
        let (had_matrix, mut series) = (self.file("control_matrix.fits").is_some(), SeriesSoFar::default());
        let ending = self.take_steps(pokes, &mut series);
        self.release_after(ending)?;
        // The good steps of a series that failed are worth having, but not in place of a calibration that works.
        if !series.has_failed() || !had_matrix && series.steps.iter().any(StepReport::is_good) {
            self.folder.commit()?;
        }
        Ok(self.report(series.steps, series.skipped))
    }

    fn take_steps(&mut self, pokes: &PokeOptions, series: &mut SeriesSoFar) -> Result<()> {
        let planned = pokes.plan(self)?;
        self.folder.claim(ModalControl::FILES)?;
        self.take_sensor_steps(series)?;
        self.take_mirror_steps((pokes, planned), series)?;
        self.release()?;
        series.run(self, |calibrator| InvertOptions::default().measure(calibrator))
    }

    pub(super) fn take_mirror_steps(
        &mut self,
        (pokes, planned): (&PokeOptions, PlannedPokes),
        series: &mut SeriesSoFar,
    ) -> Result<()> {
        series.run(self, |calibrator| LatencyOptions::default().measure(calibrator))?;
        series.run(self, |calibrator| pokes.measure(planned, calibrator))
    }

    /// Takes the steps from the dark to the reference.
    pub(super) fn take_sensor_steps(&mut self, series: &mut SeriesSoFar) -> Result<()> {
        let frames = FrameChoice::default();
        self.folder.claim(["reference.fits"])?;
        match self.reason_to_skip(Step::Dark)? {
            Some(reason) => series.skip(Step::Dark, reason),
            None => series.run(self, |calibrator| pixels::dark(calibrator, &frames))?,
        }
        if series.has_failed() {
            return Ok(());
        }
        match self.reason_to_skip(Step::FlatField)? {
            Some(reason) => series.skip(Step::FlatField, reason),
            None => series.run(self, |calibrator| pixels::flat_field(calibrator, &frames))?,
        }
        match self.rig.sites_key() {
            Some(key) => {
                let step = if key == key::sensor::subapertures.name { Step::Spots } else { Step::Pupils };
                series.skip(step, format!("the rig sets {key}"));
            }
            None => series.run(self, sites::measure)?,
        }
        if self.rig.gives(key::sensor::scene.name) {
            series.skip(Step::Scene, format!("the rig sets {}", key::sensor::scene));
        } else if self.rig.correlates() {
            series.run(self, |calibrator| scene::measure(calibrator, None))?;
        }
        series.run(self, |calibrator| reference::measure(calibrator, &frames))
    }

    /// Why a step that needs other light than the calibration source is left out, if it is.
    fn reason_to_skip(&mut self, step: Step) -> Result<Option<String>> {
        let (key, light, action) = match step {
            Step::Dark => (key::pixels::dark, Lighting::Off, "turn the light off"),
            _ => (key::pixels::flat_field, Lighting::Uniform, "light the detector evenly"),
        };
        if self.rig.gives(key.name) {
            return Ok(Some(format!("the rig sets {key}")));
        }
        if step == Step::FlatField && self.config()?.pixels.dark.is_none() {
            return Ok(Some("there is no dark".into()));
        }
        if self.equipment()?.is_simulated() {
            return Ok(None);
        }
        let has_one = self.folder.calibration.steps.contains_key(&step);
        let instead = if has_one { "the folder's is kept" } else { "there will be none" };
        Ok(match self.operator.can_provide(light, instead)? {
            Some(true) => None,
            Some(false) => Some(format!("it was declined: {instead}")),
            None => Some(format!(
                "there is no terminal to ask at: {instead}. For a new one, {action}, run `strehl calibrate {step}`, and then this again"
            )),
        })
    }
}
