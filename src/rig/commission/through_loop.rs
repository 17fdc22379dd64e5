//! Gives a running loop the result of a calibration that was measured through it.

use std::sync::Arc;

use super::{CalibrationReport, Calibrator, InteractionOptions, InvertOptions, StepReport};
use crate::calibrate::Outcome;
use crate::config::{CameraDriver, Settings, Step, key, key_of_file, plain_matrix_layout};
use crate::error::Result;
use crate::realtime::Mode;
use crate::rig::{InForce, Loop, Request};

/// The loop that a calibration works through.
pub struct ThroughLoop<'a> {
    pub running: &'a Loop,
    /// What the loop had in force, and whether it was closed, when the calibration began.
    pub found: Arc<InForce>,
    was_closed: bool,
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
        let (found, was_closed) =
            (Arc::new(running.link.in_force()?), running.status()?.state == Mode::Closed);
        self.through = Some(ThroughLoop { running, found, was_closed, results: Vec::new() });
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
        let Some(ThroughLoop { running, found, was_closed, results }) = &self.through else { return Ok(()) };
        if self.folder.is_updated() && !results.is_empty() {
            let kept = format!(
                "revision {} is kept, but the loop did not take it",
                self.folder.committed().revision
            );
            let answer =
                running.request(Request::Set(self.results(results))).map_err(|error| error.about(kept))?;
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
