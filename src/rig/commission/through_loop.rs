//! Gives a running loop the result of a calibration that was measured through it.

use std::sync::Arc;

use super::tuned_loop::without_predictors;
use super::{CalibrationReport, Calibrator, InteractionOptions, InvertOptions, StepReport};
use crate::calibrate::Outcome;
use crate::config::{CameraDriver, Key, Settings, Step, key, key_of_file, plain_matrix_layout};
use crate::error::{Result, ensure};
use crate::pipeline::Stamp;
use crate::realtime::Mode;
use crate::rig::saving::LiveValues;
use crate::rig::{InForce, Loop, Request};
use crate::telemetry::Setup;

/// The loop that a calibration works through.
pub struct ThroughLoop<'a> {
    pub running: &'a Loop,
    /// What the loop had in force when the calibration began.
    pub whole: Arc<InForce>,
    /// The part of that which is being calibrated, and the number of its mirror.
    pub found: Arc<InForce>,
    pub mirror: usize,
    /// Whether this is of one pair of a rig that names its parts.
    is_of_pair: bool,
    was_closed: bool,
    was_tuned: bool,
    had_predictors: bool,
    /// The keys that the good steps so far have found a file or a value for.
    pub results: Vec<&'static str>,
}

impl ThroughLoop<'_> {
    /// The same loop, for calibrating its sensor with one of its mirrors.
    pub fn of_pair(&self, mirror: usize) -> Self {
        let InForce { config, plan, disturbed } = &*self.whole;
        let found =
            InForce { config: config.part(0, mirror), plan: plan.part(0, mirror), disturbed: *disturbed };
        Self {
            whole: self.whole.clone(),
            found: found.into(),
            mirror,
            is_of_pair: true,
            results: Vec::new(),
            ..*self
        }
    }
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
        let (own, loops) = (&self.rig.config, &found.config);
        ensure!(
            kind = Refused,
            own.sensor_names() == loops.sensor_names() && own.mirror_names() == loops.mirror_names(),
            "the rig does not have the running loop's sensors and mirrors, in the same order";
            "undo that edit, or start the loop again"
        );
        let was_tuned = self.folder.calibration.steps.contains_key(&Step::Tune);
        self.through = Some(ThroughLoop {
            running,
            whole: found.clone(),
            found,
            mirror: 0,
            is_of_pair: false,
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
            outcome.incidental.is_none_or(|incidental| incidental.name != *key)
                && (*number == 0 || *key == key::sensor::reference.name || !self.rig.gives(key))
        };
        let arrays = outcome.arrays.iter().filter_map(|array| key_of_file(array.name));
        through.results.extend(arrays.enumerate().filter(is_wanted).map(|(_, key)| key));
        through
            .results
            .extend((outcome.step == Step::Latency).then_some(key::calibration::delay_frames.name));
    }

    /// Stages the live values that a reference was measured with, since it holds only with them. Returns a note of them.
    /// Those of a pair are left to the whole rig, whose folder keeps them.
    pub(super) fn stage_live_values(&mut self) -> Result<Option<String>> {
        let Some(through) = self.through.as_ref().filter(|through| !through.is_of_pair) else {
            return Ok(None);
        };
        let InForce { config, plan, .. } = &*through.whole;
        let of_sensor = plan.sensor().sites_key().into_iter().chain([key::pixels::threshold]);
        let flats = config.mirror_names().into_iter().map(|name| key::mirror::flat.of_part(name));
        let keys = of_sensor.map(|key| config.key_in_part(key, 0, 0)).chain(flats);
        let values = LiveValues {
            rig: &self.rig,
            setup: Setup { config: config.clone(), plan: plan.clone(), disturbance: None },
            dark: Stamp::default(),
            changed: Default::default(),
            keys: keys.map(|key| key.name).filter(|name| self.rig.shadow(name).is_none()).collect(),
        };
        let live = values.for_revision(&self.folder)?;
        let keys: Vec<_> = live.keys().collect();
        if keys.is_empty() {
            return Ok(None);
        }
        self.folder.stage(&live)?;
        Ok(Some(format!("it was measured with the live {}, so they are saved with it", keys.join(", "))))
    }

    /// Adds the folder's files and values for the keys that the steps have found, under the loop's names for them.
    pub(super) fn add_results(&self, mut settings: Settings) -> Settings {
        let Some(through) = &self.through else { return settings };
        // The loop has only the whole rig's matrices, and only the leading mirror's delay.
        let is_loops = |key: &&Key| {
            !through.is_of_pair
                || key.is_of_part()
                || *key == key::calibration::delay_frames
                    && through.mirror == through.whole.config.leading_mirror()
        };
        let name_in_loop = |name: &str| {
            let key = Key::named(name).filter(|key| through.results.contains(&key.name)).filter(is_loops)?;
            Some(through.whole.config.key_in_part(key, 0, through.mirror).name)
        };
        for (key, value) in self.folder.calibration.measured_values() {
            if let Some(key) = name_in_loop(key) {
                settings.push(key, value);
            }
        }
        for (name, path) in &self.folder.paths {
            let Some(key) = key_of_file(name).and_then(name_in_loop) else { continue };
            settings = settings.file(key, path);
            if key == key::control::matrix.name {
                plain_matrix_layout().for_each(|(key, value)| settings.push(key, value));
            }
        }
        settings
    }

    /// Gives the loop what has been committed, with the results `of_pairs`, and tells in the last step how the loop is left.
    pub(super) fn hand_over(&self, of_pairs: Settings, last: &mut StepReport) -> Result<()> {
        let Some(ThroughLoop { running, found, was_closed, was_tuned, had_predictors, .. }) = &self.through
        else {
            return Ok(());
        };
        let mut settings = self.add_results(of_pairs);
        if self.folder.is_updated() && !settings.values()?.is_empty() {
            let kept = format!(
                "revision {} is kept, but the loop did not take it",
                self.folder.committed().revision
            );

            // A tuned gain is that of the best mode, and is too high for a matrix that has no gains by mode.
            if *was_tuned && !self.folder.calibration.steps.contains_key(&Step::Tune) {
                let gain = self.config()?.control.gain.min(found.config.control.gain);
                settings.push(key::control::gain.name, gain.into());
                if *had_predictors {
                    settings = without_predictors(settings, &self.rig.as_written())?;
                }
                last.notes.push(format!("the new matrix is not tuned, and control.gain is {gain}: run `strehl calibrate tune` on the star"));
            }
            let has_delay =
                settings.values()?.iter().any(|(key, _)| *key == key::calibration::delay_frames.name);
            if has_delay && found.plan.open_loop.is_some() {
                last.notes
                    .push("the pseudo open loop keeps its old delay until the loop is started again".into());
            }
            let answer = running.request(Request::Set(settings)).map_err(|error| error.about(kept))?;
            last.figures.insert("frame".into(), answer.frame.into());
            last.lines.push(("loop", format!("has the result from frame {}", answer.frame)));
            last.notes.extend(answer.warning);
        }
        if *was_closed && running.status()?.state == Mode::Open {
            match found.config.camera_at(0).driver {
                Some(CameraDriver::Sim) => _ = running.request(Request::Close)?,
                _ => last
                    .notes
                    .push("the loop is open: close it with `strehl ctl close` once it has its star".into()),
            }
        }
        Ok(())
    }
}
