//! Changes of a running loop's keys and disturbance, with the warnings that they draw.

use std::time::{Duration, SystemTime};

use strehl_hw::Acquisition;

use super::{LoopHandle, lock};
use crate::config::{Config, Key, Liveness, PlanPart, Values, key};
use crate::engine::Stager;
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::pipeline::Stamp;
use crate::realtime::{Guard, Mode};
use crate::rig::drivers::acquisition_of;
use crate::rig::edit::{Edit, PreparedEdit};
use crate::rig::{Answer, Request, Stability, Wanted, is_modal_law_at_stake, open_loop_warning};
use crate::telemetry::Setup;

/// A flat is averaged in captures of so many values at most.
const VALUES_PER_CAPTURE: usize = 1 << 22;
const LONGEST_AVERAGE: Duration = Duration::from_secs(240);

pub fn dark_stamp(config: &Config) -> Stamp {
    let Some(Values::File(file)) = &config.camera_part(0).pixels.dark else { return Stamp::default() };
    Stamp::read(file).unwrap_or_default()
}

fn distance(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(one, other)| (one - other).powi(2)).sum::<f32>().sqrt()
}

impl LoopHandle {
    /// Changes keys or the disturbance.
    pub(super) fn edit(&self, request: &Request) -> Result<Answer> {
        let sets_flat = matches!(request, Request::Set(settings) if settings.names(key::mirror::flat));
        let shape = sets_flat
            .then(|| self.snapshot().ok())
            .flatten()
            .filter(|record| record.tick.mode != Mode::Parked);
        let (mut stager, before) = (lock(&self.stager), self.setup());
        let mut answer = self.carry_out(Edit::of(request, &before)?, &before, &mut **stager, true)?;

        let [old, new] = [before, self.setup()].map(|setup| setup.plan.flat());
        if shape.is_some_and(|shape| distance(&shape.sent, &new) < 0.5 * distance(&shape.sent, &old)) {
            answer.warning.get_or_insert(
                "the new flat is much like the shape that the loop has given the mirror, and adds to it; \
                 `strehl ctl adopt-flat` takes that shape without moving the mirror"
                    .into(),
            );
        }
        if matches!(request, Request::StopPlaying) && self.status().disturbed && !answer.state.is_driving() {
            answer.warning = Some(format!(
                "the mirror is {}, so it keeps the disturbance until it moves again",
                answer.state
            ));
        }
        Ok(answer)
    }

    /// Makes an edit of `before`, which is the setup in force. One that is not the user's is not there to be saved.
    pub(super) fn carry_out(
        &self,
        edit: Edit,
        before: &Setup,
        stager: &mut dyn Stager,
        is_users: bool,
    ) -> Result<Answer> {
        edit.carry_out(before, stager, self.drive, |PreparedEdit { change, action, setup }| {
            for (mirror, _) in
                setup.plan.mirrors.iter().zip(&self.mirrors).filter(|(_, device)| !device.simulated)
            {
                Guard::require_explicit(&mirror.limits)?;
            }
            let (keys, config) = (action.keys().to_vec(), setup.config.clone());
            if keys.contains(&key::control::matrix) {
                setup.plan.report_rounding();
            }
            let is_law_at_stake = is_modal_law_at_stake(&keys);
            let law_warning =
                setup.plan.modal.as_ref().filter(|_| is_law_at_stake).and_then(|law| law.warning(&config));
            let leak_warning = open_loop_warning(&setup.plan)
                .filter(|_| keys.iter().any(|key| key.live == Liveness::Live(PlanPart::Law)));
            let earlier = lock(&self.statistics).acquisition;
            let (mut undoings, mut acquisition) = (Vec::new(), None);
            let cameras_set = (0..self.controls.len()).try_for_each(|camera| {
                if let Some([was, now]) = self.set_camera(camera, &keys, &config)? {
                    undoings.push((camera, was));
                    acquisition = acquisition.or((camera == 0).then_some(now));
                }
                Ok(())
            });
            let applied =
                cameras_set.and_then(|()| self.change(&mut lock(&self.orders), change, action, Some(setup)));
            for (camera, was) in undoings.into_iter().filter(|_| applied.is_err()) {
                _ = self.controls[camera].as_ref().map(|controls| controls.apply(was));
            }
            let (applied, dark) = (
                applied?,
                keys.contains(&key::pixels::dark.of_part(config.camera_names()[0]))
                    .then(|| dark_stamp(&config)),
            );

            let mut statistics = lock(&self.statistics);
            let (is_dark_at_stake, sets_gain) =
                (dark.is_some() || acquisition.is_some(), is_users && keys.contains(&key::control::gain));
            statistics.acquisition = acquisition.unwrap_or(earlier);
            if let Some(dark) = dark {
                statistics.dark = dark;
            }
            if sets_gain {
                statistics.resumer.leave_gain_alone();
            }
            for key in keys.iter().filter(|_| is_users) {
                statistics.unsaved.insert(key.name);
                statistics.changed.insert(key.name, SystemTime::now());
            }
            let gain_warning =
                Stability::of(&config, self.paced).warning(config.control.gain).filter(|_| sets_gain);
            let dark_warning =
                statistics.dark.dark_warning(statistics.acquisition).filter(|_| is_dark_at_stake);
            Ok(Answer {
                warning: gain_warning.or(law_warning).or(leak_warning).or(dark_warning),
                ..Answer::of(applied)
            })
        })
    }

    /// Gives a camera those of `keys` that are its own. Returns what it said of itself before and after, if there were any.
    fn set_camera(&self, camera: usize, keys: &[&Key], config: &Config) -> Result<Option<[Acquisition; 2]>> {
        let own = [key::camera::exposure_us, key::camera::gain, key::r#loop::rate_hz]
            .map(|key| key.of_part(config.camera_names()[camera]));
        let Some(first) = own.into_iter().find(|key| keys.contains(key)) else { return Ok(None) };
        let mut wanted = Acquisition::default();
        [wanted.exposure_us, wanted.gain, wanted.rate_hz] =
            own.map(|key| key.number(config).filter(|_| keys.contains(&key)));
        ensure!(
            kind = Refused,
            wanted.rate_hz.is_none() || self.controls.len() == 1,
            "with several cameras, loop.rate_hz cannot change while the loop runs"
        );
        let name = &self.cameras[camera].name;
        let controls = self.controls[camera].as_ref().ok_or_else(|| {
            Error::of(
                ErrorKind::Refused,
                format!(
                    "{first} cannot change while the loop runs: the driver of {name} has no way to set it"
                ),
            )
        })?;
        ensure!(
            kind = Refused,
            wanted.rate_hz.is_none() || !self.status().recording.is_some_and(|recording| recording.running),
            "loop.rate_hz cannot change within a recording"; "stop that first"
        );
        Ok(Some([acquisition_of(Some(&**controls)), controls.apply(wanted).about(name)?]))
    }

    /// Makes the mean of the mirror's shapes over this time its flat.
    pub(super) fn adopt_flat(&self, over: Duration) -> Result<Answer> {
        ensure!(over <= LONGEST_AVERAGE, "a flat is averaged for {} s at most", LONGEST_AVERAGE.as_secs());
        let setup = self.setup();
        let (frames, actuators) =
            (((over.as_secs_f64() * setup.config.r#loop.rate_hz) as usize).max(1), setup.plan.actuators());
        let (mut sums, most) = (vec![0.0; actuators], VALUES_PER_CAPTURE / actuators);
        let disturbances = lock(&self.statistics).disturbances;
        let require_calm = || {
            ensure!(
                kind = Refused,
                !self.status().disturbed && lock(&self.statistics).disturbances == disturbances,
                "a disturbance is on the mirror or was meanwhile, and would become part of the flat";
                "stop it first"
            );
            Ok(())
        };
        for done in (0..frames).step_by(most) {
            require_calm()?;
            let capture = self.capture(
                Wanted { count: most.min(frames - done), commands: true, ..Wanted::default() },
                || false,
            )?;
            if let Some(mode) =
                capture.states.iter().find(|mode| matches!(mode, Mode::Tripped | Mode::Parked))
            {
                return Err(Error::of(
                    ErrorKind::Refused,
                    format!("the loop is {mode}, so the mirror has no shape of its own to adopt"),
                ));
            }
            for command in capture.commands.chunks(actuators) {
                sums.iter_mut().zip(command).for_each(|(sum, &value)| *sum += f64::from(value));
            }
        }
        let shape: Vec<_> = sums.into_iter().map(|sum| (sum / frames as f64) as f32).collect();
        let (mut stager, before) = (lock(&self.stager), self.setup());
        require_calm()?;
        self.carry_out(Edit::adopt_flat(&shape, &before), &before, &mut **stager, true)
    }
}
