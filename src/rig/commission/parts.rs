//! The calibration of a rig that names its parts.
//!
//! Each pair of a sensor and a mirror is calibrated as a rig with one of each, in a folder of its own, while the other
//! mirrors are held flat. Nothing is committed before every pair is good. The rig's own folder notes which revisions of
//! theirs go with each of its own, so that `undo` takes them all back.

use strehl_linalg::Dense;

use super::pokes::MATRIX;
use super::series::SeriesSoFar;
use super::{CalibrationReport, Calibrator, InvertOptions, PokeOptions, StepRequest};
use crate::calibrate::{
    Array, Folder, Joint, JointMatrix, JointResponses, ModalControl, Outcome, check_room,
};
use crate::config::{Config, Key, Settings, Step, in_part, key};
use crate::error::{About, Error, Result, ensure};
use crate::pipeline::{Measured, Offloads, Plan, Stamp};
use crate::rig::simulated::sites_of;
use crate::rig::{Drivers, nominal_format};

/// The sensor and the mirror that a step is confined to, by their names.
#[derive(Clone, Default)]
pub struct PartChoice {
    pub sensor: Option<String>,
    pub mirror: Option<String>,
}

/// The calibrator of one sensor with one mirror.
struct Pair<'a> {
    sensor: usize,
    mirror: usize,
    calibrator: Calibrator<'a>,
    /// The keys of its saved live values, before any step.
    saved: Vec<&'static Key>,
}

fn chosen(parts: &str, names: &[Option<&str>], name: &Option<String>) -> Result<Option<usize>> {
    let find = |name: &String| {
        names
            .iter()
            .position(|own| *own == Some(name))
            .ok_or_else(|| Error::new(format!("the rig has no [{parts}.{name}]")))
    };
    name.as_ref().map(find).transpose()
}

impl<'a> Calibrator<'a> {
    /// Confines the steps to one sensor, to one mirror or to both.
    pub(crate) fn only(mut self, choice: &PartChoice) -> Result<Self> {
        let config = &self.rig.config;
        self.only = [
            chosen("sensors", &config.sensor_names(), &choice.sensor)?,
            chosen("mirrors", &config.mirror_names(), &choice.mirror)?,
        ];
        Ok(self)
    }

    /// The saved live values that a pair is measured with. A later mirror's pair gets those of the sensor from the first's.
    fn saved_of_pair(&self, sensor: usize, mirror: usize) -> Vec<(&'static Key, toml::Value)> {
        let is_own = |key: &&Key| {
            key.is_of_part()
                && (mirror == 0 || key.table() == "mirror")
                && self.rig.config.key_in_part(key, sensor, mirror) == *key
        };
        let saved = self.rig.saved_values(&self.folder.calibration, &self.folder.paths);
        saved
            .into_iter()
            .filter_map(|(name, value)| Some((Key::named(name).filter(is_own)?, value)))
            .collect()
    }

    /// Locks the folder of every pair. The pairs come sensor by sensor.
    fn pairs(&self) -> Result<Vec<Pair<'a>>> {
        ensure!(
            kind = Refused,
            self.through.is_none() || self.rig.config.sensors.len() < 2,
            "a rig with several sensors cannot be measured through its running loop"; "stop the loop first"
        );
        let mut rig = self.rig.clone();
        rig.folder = Some(self.folder.path().into());
        rig.config = self.config_of_devices()?;
        let (sensors, mirrors, drivers): (_, _, &'a Drivers) =
            (rig.config.sensor_names().len(), rig.config.mirror_names().len(), self.drivers);
        let open = |(sensor, mirror)| {
            let mut calibrator = Calibrator::open(&rig.part(sensor, mirror), None, drivers, self.operator)?;
            calibrator.other_mirrors = (0..mirrors)
                .filter(|&other| other != mirror)
                .map(|other| rig.config.part(sensor, other))
                .collect();
            calibrator.through = self.through.as_ref().map(|through| through.of_pair(mirror));
            calibrator.is_further_sensor = sensor != rig.config.leading_sensor();
            calibrator.saved_in_rig = self.saved_of_pair(sensor, mirror);
            let saved = calibrator.saved_in_rig.iter().map(|(key, _)| *key).collect();
            Ok(Pair { sensor, mirror, calibrator, saved })
        };
        let numbers = (0..sensors).flat_map(|sensor| (0..mirrors).map(move |mirror| (sensor, mirror)));
        let mut pairs = numbers.map(open).collect::<Result<Vec<_>>>()?;
        let any_flat_is_adopted = pairs.iter().any(|pair| pair.calibrator.has_adopted_flat());
        pairs.iter_mut().for_each(|pair| pair.calibrator.any_flat_is_adopted = any_flat_is_adopted);
        Ok(pairs)
    }

    /// Does `work` on each pair that is `wanted`, until a step is bad.
    fn for_pairs(
        &self,
        pairs: &mut [Pair],
        wanted: impl Fn(&Pair) -> bool,
        work: impl Fn(&mut Pair, &mut SeriesSoFar) -> Result<()>,
    ) -> Result<SeriesSoFar> {
        let (mut series, mut of_sensor) = (SeriesSoFar::default(), Config::default());
        let [sensor, mirror] = self.only;
        for pair in pairs {
            let (name, first) = (self.rig.part_name(pair.sensor, pair.mirror), series.steps.len());
            if pair.mirror > 0 {
                pair.calibrator.rig.take_sensor_of(of_sensor.clone());
            }
            let is_chosen = sensor.is_none_or(|only| only == pair.sensor)
                && mirror.is_none_or(|only| only == pair.mirror);
            if is_chosen && wanted(pair) && !series.has_failed() {
                tracing::info!("calibrating {name}");
                let done = work(pair, &mut series);
                pair.calibrator.release_after(done).about(&name)?;
                series.steps[first..].iter_mut().for_each(|step| step.part = Some(name.clone()));
            }
            if pair.mirror == 0 {
                of_sensor = pair.calibrator.config()?;
            }
        }
        series.skipped.sort();
        series.skipped.dedup();
        Ok(series)
    }

    /// Makes all that the pairs and the rig have staged the current revision, if every step was good.
    fn conclude_parts(mut self, pairs: Vec<Pair>, mut series: SeriesSoFar) -> Result<CalibrationReport> {
        let mut results = Settings::new();
        if !series.has_failed() && series.steps.iter().any(|step| step.step != Step::Check) {
            let has_found_sites = pairs[0].calibrator.has_found_sites();
            for Pair { sensor, mirror, mut calibrator, saved } in pairs {
                let name = self.rig.part_name(sensor, mirror);
                if series.steps.iter().any(|step| step.part.as_ref() == Some(&name)) {
                    calibrator.folder.commit()?;
                }
                let is_replaced = |key: &&Key| calibrator.saved_in_rig.iter().all(|(kept, _)| kept != key);
                saved.into_iter().filter(is_replaced).for_each(|key| self.folder.drop_saved(key));
                self.folder.calibration.parts.insert(name, calibrator.folder.committed().revision);
                results = calibrator.add_results(results);
            }
            let config = &self.rig.config;
            let leading = Some(self.rig.part_name(config.leading_sensor(), config.leading_mirror()));
            if series.steps.iter().any(|step| step.step == Step::Latency && step.part == leading) {
                self.folder.drop_delay();
            }
            if let Some(reference) =
                series.steps.iter_mut().find(|step| step.step == Step::Reference && has_found_sites)
            {
                reference.notes.extend(self.stage_live_values()?);
            }
            self.folder.commit()?;
        }
        series.steps.last_mut().map_or(Ok(()), |last| self.hand_over(results, last))?;
        Ok(self.report(series.steps, series.skipped))
    }

    pub(super) fn run_series_of_parts(mut self, pokes: &PokeOptions) -> Result<CalibrationReport> {
        self.folder.claim(ModalControl::FILES)?;
        let mut pairs = self.pairs()?;
        let mut series = self.for_pairs(
            &mut pairs,
            |_| true,
            |Pair { mirror, calibrator, .. }, series| {
                let planned = pokes.plan(calibrator)?;
                if *mirror == 0 {
                    calibrator.take_sensor_steps(series)?;
                }
                calibrator.take_mirror_steps((pokes, planned), series)
            },
        )?;
        series.run(&mut self, |calibrator| calibrator.invert_parts(&pairs, &InvertOptions::default()))?;
        self.conclude_parts(pairs, series)
    }

    pub(super) fn carry_out_on_parts(mut self, request: &StepRequest) -> Result<CalibrationReport> {
        let mut pairs = self.pairs()?;
        let mut series = SeriesSoFar::default();
        if let StepRequest::Invert(options) = request {
            series.run(&mut self, |calibrator| calibrator.invert_parts(&pairs, options))?;
            return self.conclude_parts(pairs, series);
        }
        let is_of_mirror =
            matches!(request, StepRequest::Latency(_) | StepRequest::Interaction(_) | StepRequest::Check);
        ensure!(
            is_of_mirror || self.only[1].is_none(),
            "this step is of a sensor alone, so it takes no --mirror"
        );
        let counts =
            [self.rig.config.sensors.len(), if is_of_mirror { self.rig.config.mirrors.len() } else { 1 }];
        for (flag, (count, only)) in
            ["--sensor", "--mirror"].into_iter().zip(counts.into_iter().zip(self.only))
        {
            ensure!(
                request.needs_devices() || count < 2 || only.is_some(),
                "the rig has several parts that a saved file could be of"; "add {flag} NAME"
            );
        }
        series = self.for_pairs(
            &mut pairs,
            |pair| is_of_mirror || pair.mirror == 0,
            |pair, series| series.run(&mut pair.calibrator, |calibrator| request.measure(calibrator)),
        )?;
        match series.steps.last_mut().filter(|last| last.step == Step::Interaction && last.is_good()) {
            Some(_) if self.through.is_some() => series
                .run(&mut self, |calibrator| calibrator.invert_parts(&pairs, &InvertOptions::default()))?,
            Some(last) => last.notes.push(super::interaction::STILL_OLD.into()),
            None => {}
        }
        self.conclude_parts(pairs, series)
    }

    /// Takes each pair's folder back to the revision that goes with the rig's.
    pub(super) fn undo_parts(&self) -> Result<()> {
        for (name, &revision) in self.folder.committed().parts.iter().filter(|(_, revision)| **revision > 0) {
            let mut folder = Folder::open(&crate::config::Rig::folder_of_part(self.folder.path(), name))?;
            while folder.committed().revision > revision {
                folder.undo()?;
            }
        }
        Ok(())
    }

    /// The plan of the whole rig as the pairs have found it, without a matrix.
    fn plan_of_pairs(&self, pairs: &[Pair]) -> Result<(Config, Plan)> {
        let mirrors = self.rig.config.mirror_names().len();
        let rig =
            self.rig.with_sensors(|sensor, mirror| pairs[sensor * mirrors + mirror].calibrator.config())?;
        let is_kept = |name: &str| Key::named(name).is_some_and(|key| key.table() == "mirror");
        let mut config = rig.completed_where(&self.folder.calibration, &self.folder.paths, is_kept)?;
        let (mut formats, mut supplied) = (
            vec![None; config.camera_names().len()],
            vec![crate::pipeline::Supplied { seed: Some(0), ..Default::default() }; pairs.len()],
        );
        for Pair { sensor, mirror, calibrator, .. } in pairs {
            let name = self.rig.part_name(*sensor, *mirror);
            let file = calibrator.file(MATRIX).ok_or_else(|| {
                Error::new(format!("{name} has no interaction matrix"))
                    .help("measure one with `strehl calibrate interaction`")
            })?;
            let (part, stamp) = (config.part(*sensor, *mirror), Stamp::read(file)?);
            let stamped = stamp.frame.map(|[height, width]| strehl_hw::FrameFormat {
                width,
                height,
                pixel: strehl_hw::PixelType::U16,
            });
            formats[config.camera_of(*sensor)] =
                Some(stamped.map_or_else(|| nominal_format(&part), Ok).about(&name)?);
            supplied[*mirror].actuators = calibrator
                .figure(Step::Interaction, "actuators")
                .and_then(|count| Some(count.as_u64()? as usize));
            if part.is_simulated() {
                let layout = part.sim.layout()?;
                (supplied[*sensor].sites, supplied[*mirror].positions) =
                    (Some(sites_of(layout.sites)), Some(layout.positions));
            }
        }
        // The neighbour limit plays no part in an inversion, and nor do the matrices that it replaces.
        config.mirrors.values_mut().chain([&mut config.mirror]).for_each(|mirror| mirror.neighbour = None);
        let (control, calibration) = (&mut config.control, &mut config.calibration);
        (
            control.matrix,
            calibration.interaction,
            calibration.modes,
            calibration.commands_to_modes,
            calibration.slopes_to_modes,
        ) = Default::default();
        let plan = Plan::load_parts(&config, &formats.into_iter().flatten().collect::<Vec<_>>(), &supplied)?;
        Ok((config, plan))
    }

    /// Joins the pairs' interaction matrices, and inverts the whole.
    fn invert_parts(&self, pairs: &[Pair], options: &InvertOptions) -> Result<Outcome> {
        let recipe = options.recipe_of_parts(self.rig.config.calibration.cutoff)?;
        let (config, plan) = self.plan_of_pairs(pairs)?;
        let (actuators, slopes) = (plan.actuators(), plan.slopes());
        check_room(actuators, slopes)?;
        let (mut values, mut unseen_by) = (Dense::zeros(slopes, actuators), vec![0; actuators]);
        for Pair { sensor, mirror, calibrator, .. } in pairs {
            let (own, rows) = (&plan.sensors[*sensor], plan.mirrors[*mirror].rows.clone());
            let file = calibrator.file(MATRIX).expect("the plan was made from it");
            let block = Measured::read(
                key::calibration::interaction,
                file,
                &Stamp::of_slopes(own),
                Some(own.columns.len()),
                rows.len(),
            );
            for (slope, block) in own
                .columns
                .clone()
                .zip(in_part("sensors", config.sensor_names()[*sensor], block)?.chunks(rows.len()))
            {
                values.row_mut(slope)[rows.clone()]
                    .iter_mut()
                    .zip(block)
                    .for_each(|(value, &found)| *value = found.into());
            }
            let unseen =
                calibrator.figure(Step::Interaction, "dead_actuators").and_then(|unseen| unseen.as_array());
            let unseen = unseen
                .into_iter()
                .flatten()
                .filter_map(|actuator| rows.clone().nth(actuator.as_u64()? as usize));
            unseen.for_each(|row| unseen_by[row] += 1);
        }
        let unseen = (0..actuators).filter(|&row| unseen_by[row] == plan.sensors.len()).collect();
        let interaction = Array::real(MATRIX, &[slopes, actuators], values.narrow());
        tracing::info!("inverting {slopes} slopes x {actuators} actuators");
        let offload_rows = Offloads::rows(&plan);
        let noise =
            pairs.iter().map(|pair| pair.calibrator.figure(Step::Interaction, "noise")?.as_f64()).collect();
        let work =
            move |values| Joint::new(&config, &plan, &JointResponses { values, unseen, noise }, recipe);
        let (stop, progress) = (self.operator.stop_flag()?, &mut self.operator.progress("inverting"));
        let Joint { matrix, offload_matrix, mut outcome } =
            super::waiting::wait_for(values.transposed(), 2.3, work, &stop, progress)?;
        let file = |key: &Key| key.calibration_file.expect("a calibration finds this key");
        outcome.arrays = match matrix {
            JointMatrix::Modal(mut control) => {
                control.factors = options.factors(control.factors.len())?;
                control.gain_arrays().into_iter().chain(control.mode_arrays()).collect()
            }
            JointMatrix::OpenLoop { matrix, interaction } => vec![
                Array::real(file(key::control::matrix), &[actuators, slopes], matrix),
                Array::real(file(key::control::interaction), &[slopes, actuators], interaction),
            ],
        };
        outcome.arrays.push(interaction);
        outcome.arrays.extend((offload_rows > 0).then(|| {
            Array::real(file(key::control::offload_matrix), &[offload_rows, actuators], offload_matrix)
        }));
        Ok(outcome)
    }
}
