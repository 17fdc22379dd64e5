//! Gives a running loop the result of a calibration that was measured through it.

use std::sync::Arc;

use super::tuned_loop::without_predictors;
use super::{CalibrationReport, Calibrator, InteractionOptions, InvertOptions, StepReport};
use crate::calibrate::Outcome;
use crate::config::{CameraDriver, Settings, Step, key, key_of_file, plain_matrix_layout};
use crate::error::{Result, ensure};
use crate::pipeline::Stamp;
use crate::realtime::Mode;
use crate::rig::saving::LiveValues;
use crate::rig::{InForce, Loop, Request};
use crate::telemetry::Setup;

/// The loop that a calibration works through.
pub struct ThroughLoop<'a> {
    pub running: &'a Loop,
    /// What the loop had in force, and whether it was closed, when the calibration began.
    pub found: Arc<InForce>,
    was_closed: bool,
    was_tuned: bool,
    had_predictors: bool,
    /// The keys that the good steps so far have found a file or a value for.
    pub results: Vec<&'static str>,
}

impl<'a> Calibrator<'a> {
    /// Measures through a running loop of the rig, in place of opening its devices. A good result takes effect in
    /// the loop between two frames, and an interaction matrix is inverted for it.
    ///
    /// A closed loop is opened first. A simulated one is closed again afterwards, and a real one is left open,
    /// since its light may still be the calibration's.
    pub fn through(mut self, running: &'a Loop) -> Result<Self> {
        ensure!(kind = Refused, !self.rig.config.has_parts(), "a rig that names its parts cannot be measured through its running loop"; "stop the loop first");
        let (found, was_closed) =
            (Arc::new(running.link.in_force()?), running.status()?.state == Mode::Closed);
        let was_tuned = self.folder.calibration.steps.contains_key(&Step::Tune);
        self.through = Some(ThroughLoop {
            running,
            found,
            was_closed,
            was_tuned,
            had_predictors: self.uses_predictors(),
            results: Vec::new(),
        });
        Ok(self)
    }

    /// Measures the interaction matrix and inverts it, as one revision.
    pub(super) fn renew_matrices(mut self, options: &InteractionOptions) -> Result<CalibrationReport> {
        let measured = options.measure(&mut self);
        let mut outcome = self.release_after(measured)?;
        outcome.notes.retain(|note| note != super::interaction::STILL_OLD);
        let mut steps = vec![self.keep(outcome)?];
        if steps[0].is_good() {
            let inverted = InvertOptions::default().measure(&mut self)?;
            steps.push(self.keep(inverted)?);
        }
        self.conclude(steps)
    }

    /// Notes which of a good outcome's keys the loop is to get. A by-product, such as the flat field that marks a
    /// dark's bad pixels, does not displace the rig's own.
    pub(super) fn note_results(&mut self, outcome: &Outcome) {
        // Tuning has given the loop its gains already.
        let Some(through) = self.through.as_mut().filter(|_| outcome.step != Step::Tune) else { return };
        let is_wanted = |(number, key): &(usize, &str)| {
            *number == 0 || *key == key::sensor::reference.name || !self.rig.gives(key)
        };
        let arrays = outcome.arrays.iter().filter_map(|array| key_of_file(array.name));
        through.results.extend(arrays.enumerate().filter(is_wanted).map(|(_, key)| key));
        through
            .results
            .extend((outcome.step == Step::Latency).then_some(key::calibration::delay_frames.name));
    }

    /// Stages the live values that a reference was measured with, since it holds only with them.
    pub(super) fn stage_live_values(&mut self, outcome: &mut Outcome) -> Result<()> {
        let Some(through) = self.through.as_ref().filter(|_| outcome.step == Step::Reference) else {
            return Ok(());
        };
        let InForce { config, plan, .. } = &*through.found;
        // A simulated bench that has no calibration has sites of its own, which no start could compare.
        if ![Step::Spots, Step::Pupils].iter().any(|step| self.folder.calibration.steps.contains_key(step)) {
            return Ok(());
        }
        let keys = plan.sensor().sites_key().into_iter().chain([key::pixels::threshold, key::mirror::flat]);
        let values = LiveValues {
            rig: &self.rig,
            setup: Setup { config: config.clone(), plan: plan.clone(), disturbance: None },
            dark: Stamp::default(),
            keys: keys.map(|key| key.name).filter(|name| self.rig.shadow(name).is_none()).collect(),
        };
        let live = values.for_revision(&self.folder)?;
        let keys: Vec<_> = live.keys().collect();
        if !keys.is_empty() {
            self.folder.stage(&live)?;
            outcome.notes.push(format!(
                "it was measured with the live {}, so they are saved with it",
                keys.join(", ")
            ));
        }
        Ok(())
    }

    /// The folder's files and values for the keys that the steps have found.
    fn results(&self, keys: &[&str]) -> Settings {
        let (calibration, mut settings) = (&self.folder.calibration, Settings::new());
        for (key, value) in calibration.measured_values().filter(|(key, _)| keys.contains(key)) {
            settings.push(key, value);
        }
        for (name, path) in &self.folder.paths {
            let Some(key) = key_of_file(name).filter(|key| keys.contains(key)) else { continue };
            settings = settings.file(key, path);
            if key == key::control::matrix.name {
                plain_matrix_layout().for_each(|(key, value)| settings.push(key, value));
            }
        }
        settings
    }

    /// Gives the loop what has been committed, and tells in the last step how the loop is left.
    pub(super) fn hand_over(&self, last: &mut StepReport) -> Result<()> {
        let Some(ThroughLoop { running, found, was_closed, was_tuned, had_predictors, results }) =
            &self.through
        else {
            return Ok(());
        };
        if self.folder.is_updated() && !results.is_empty() {
            let kept = format!(
                "revision {} is kept, but the loop did not take it",
                self.folder.committed().revision
            );
            let mut settings = self.results(results);
            // A tuned gain is that of the best mode, and is too high for a matrix that has no gains by mode.
            if *was_tuned && !self.folder.calibration.steps.contains_key(&Step::Tune) {
                let gain = self.config()?.control.gain.min(found.config.control.gain);
                settings.push(key::control::gain.name, gain.into());
                if *had_predictors {
                    settings = without_predictors(settings, &self.rig)?;
                }
                last.notes.push(format!("the new matrix is not tuned, and control.gain is {gain}: run `strehl calibrate tune` on the star"));
            }
            let answer = running.request(Request::Set(settings)).map_err(|error| error.about(kept))?;
            last.figures.insert("frame".into(), answer.frame.into());
            last.lines.push(("loop", format!("has the result from frame {}", answer.frame)));
            last.notes.extend(answer.warning);
        }
        if *was_closed && running.status()?.state == Mode::Open {
            match found.config.camera.driver {
                Some(CameraDriver::Sim) => _ = running.request(Request::Close)?,
                _ => last
                    .notes
                    .push("the loop is open: close it with `strehl ctl close` once it has its star".into()),
            }
        }
        Ok(())
    }
}
