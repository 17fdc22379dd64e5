//! Closes the loop again once light that was lost has come back, if the rig asks for that.
//!
//! None of this is on the loop thread. It is done with ordinary requests, so a recording replays it bit for bit.

use serde::{Deserialize, Serialize};
use strehl_hw::clock;

use super::{LoopHandle, lock};
use crate::config::{TripConfig, key};
use crate::error::Result;
use crate::realtime::{Change, Fate, Mode, Reason, Supervision, Switch, Tick};
use crate::rig::edit::Edit;
use crate::telemetry::Action;

/// The light is back once it has this share of its usual flux, which is twice what it trips at.
const RETURNED_SHARE: f32 = 0.2;
/// The usual flux is a running mean over about so many frames of the closed loop.
const FLUX_MEMORY_FRAMES: f32 = 1000.0;
/// The tries are counted anew once the loop has stayed closed for so many frames.
const STEADY_FRAMES: u64 = 10_000;
const GAIN_STEPS: u64 = 10;

/// How far a loop has come in closing again by itself, after its light was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Resuming {
    /// The loop is tripped, and waits for the light.
    Waiting,
    /// The loop is closed, and its gain is being ramped in.
    Ramping,
    /// The loop has used up its tries, or a device has failed meanwhile. It stays tripped.
    GivenUp,
}

#[derive(Default)]
pub struct Resumer {
    state: Option<Resuming>,
    /// How often the loop has been closed again in all, and since it last held.
    pub resumptions: u64,
    tries: u32,
    /// The gain that the user set, while a share of it is in force.
    pub full_gain: Option<f64>,
    usual_flux: Option<f32>,
    /// For how many frames in a row the light has been back, and the loop closed.
    lit_frames: u32,
    closed_frames: u64,
    last_frame_ns: u64,
    /// When the loop last tripped, and when an operator last asked for any mode but closed.
    trip_ns: u64,
    operator_ns: u64,
}

impl Resumer {
    pub fn state(&self) -> Option<Resuming> {
        // An operator who has stepped in since the trip is in charge.
        self.state.filter(|_| self.operator_ns < self.trip_ns)
    }

    pub fn leave_gain_alone(&mut self) {
        self.full_gain = None;
        self.state.take_if(|state| *state == Resuming::Ramping);
    }

    /// Returns the number of the try.
    fn begin_try(&mut self) -> u32 {
        self.state = Some(Resuming::Ramping);
        self.resumptions += 1;
        self.tries += 1;
        self.tries
    }

    pub fn observe(&mut self, tick: &Tick, trip: &TripConfig, supervision: &Supervision) {
        let (is_measured, flux) = (tick.fate == Fate::Measured, tick.health.mean_flux);
        let mut was_silent = false;
        if tick.has_frame() {
            let last_ns = std::mem::replace(&mut self.last_frame_ns, tick.times.noticed_ns);
            was_silent =
                u128::from(tick.times.noticed_ns.saturating_sub(last_ns)) > supervision.silence.as_nanos();
        }
        self.closed_frames = if tick.mode == Mode::Closed { self.closed_frames + 1 } else { 0 };
        if self.closed_frames == STEADY_FRAMES {
            self.tries = 0;
        }
        if is_measured && tick.mode == Mode::Closed && flux.is_finite() {
            let usual = self.usual_flux.get_or_insert(flux);
            *usual += (flux - *usual) / FLUX_MEMORY_FRAMES;
        }
        if let Some(new) = tick.trip {
            let next = if self.tries < trip.resume_tries { Resuming::Waiting } else { Resuming::GivenUp };
            self.state = (new.reason == Reason::LostLight && trip.resume_tries > 0).then_some(next);
            self.trip_ns = tick.times.noticed_ns;
            self.lit_frames = 0;
        } else if self.state == Some(Resuming::Waiting) {
            // A standing trip hides any other, and no other is resumed from.
            let is_refused = matches!(tick.fate, Fate::Measured | Fate::Blind) && !tick.sent;
            let is_lit = !supervision.rules.is_unlit(tick.health)
                && flux > RETURNED_SHARE * self.usual_flux.unwrap_or(0.0);
            if was_silent || is_refused || tick.fate == Fate::Unanswered || trip.resume_tries == 0 {
                self.state = Some(Resuming::GivenUp);
            } else if is_measured {
                self.lit_frames = if is_lit { self.lit_frames.saturating_add(1) } else { 0 };
            }
        }
    }
}

impl LoopHandle {
    /// Makes an operator's change of mode. Even one that is refused ends the waiting for light.
    pub(super) fn as_operator<T>(&self, switch: Switch, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let step_in = || match (&mut lock(&self.statistics).resumer, switch) {
            (resumer, Switch::Close) => resumer.tries = 0,
            (resumer, _) => resumer.operator_ns = clock::now_ns(),
        };
        // The loop may trip while the request is on its way.
        step_in();
        let changed = change();
        step_in();
        changed
    }

    pub(in crate::rig) fn has_given_up(&self) -> bool {
        lock(&self.statistics).resumer.state() == Some(Resuming::GivenUp)
    }

    /// Takes the next step towards a closed loop with its full gain, if one is due.
    pub(in crate::rig) fn resume(&self) -> Result<()> {
        // A long change, such as an upload, only puts this off.
        let Ok(mut stager) = self.stager.try_lock() else { return Ok(()) };
        let (setup, statistics) = (self.setup(), lock(&self.statistics));
        let (resumer, trip, gain) = (&statistics.resumer, &setup.config.trip, setup.config.control.gain);
        let is_due = resumer.state() == Some(Resuming::Waiting) && resumer.lit_frames >= trip.resume_frames;
        let Some(full_gain) = resumer.full_gain.or(is_due.then_some(gain)) else { return Ok(()) };
        let steps = match resumer.state() {
            _ if is_due => 1,
            Some(Resuming::Ramping) => {
                1 + resumer.closed_frames * (GAIN_STEPS - 1) / u64::from(trip.resume_ramp_frames)
            }
            _ => GAIN_STEPS,
        };
        drop(statistics);

        let wanted =
            if steps < GAIN_STEPS { full_gain * steps as f64 / GAIN_STEPS as f64 } else { full_gain };
        if wanted != gain {
            self.carry_out(
                Edit::set(vec![(key::control::gain.name, wanted.into())]),
                &setup,
                &mut **stager,
                false,
            )?;
        }
        match steps < GAIN_STEPS {
            true => lock(&self.statistics).resumer.full_gain = Some(full_gain),
            false => lock(&self.statistics).resumer.leave_gain_alone(),
        }
        if is_due { self.close_again(trip.resume_tries) } else { Ok(()) }
    }

    fn close_again(&self, most_tries: u32) -> Result<()> {
        // An operator's request comes wholly before this, and is seen here, or wholly after it, and stands.
        let mut orders = lock(&self.orders);
        let mut statistics = lock(&self.statistics);
        let resumer = &mut statistics.resumer;
        if resumer.state() != Some(Resuming::Waiting) {
            return Ok(());
        }
        let tries = resumer.begin_try();
        drop(statistics);
        for switch in [Switch::Reset, Switch::Close] {
            let changed = self.change(&mut orders, Change::Switch(switch), Action::Switch(switch), None);
            changed.inspect_err(|_| lock(&self.statistics).resumer.state = Some(Resuming::GivenUp))?;
        }
        drop(orders);
        tracing::info!("the light is back, so the loop is closed again (try {tries} of {most_tries})");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::realtime::{Drive, Trip};
    use crate::testing::RandomRig;

    struct Watched {
        resumer: Resumer,
        config: Config,
        supervision: Supervision,
        now_ns: u64,
    }

    impl Watched {
        fn with_tries(tries: u32) -> Self {
            let mut config = Config::default();
            config.trip.resume_tries = tries;
            let supervision = Supervision::of(&config, &RandomRig::new(0).plan(), Drive::Paced);
            let mut watched = Self { resumer: Resumer::default(), config, supervision, now_ns: 0 };
            watched.see(Mode::Closed, 100.0, |_| ());
            watched
        }

        fn see(&mut self, mode: Mode, flux: f32, alter: impl FnOnce(&mut Tick)) -> Option<Resuming> {
            self.now_ns += 500_000;
            let mut tick = Tick { mode, sent: true, ..Tick::default() };
            tick.times.noticed_ns = self.now_ns;
            tick.health.mean_flux = flux;
            alter(&mut tick);
            self.resumer.observe(&tick, &self.config.trip, &self.supervision);
            self.resumer.state()
        }

        fn lose_light(&mut self) -> Option<Resuming> {
            self.see(Mode::Closed, 1.0, |tick| tick.trip = Some(Trip { reason: Reason::LostLight, frame: 0 }))
        }
    }

    #[test]
    fn the_tries_run_out_unless_the_loop_has_held_in_between() {
        let mut watched = Watched::with_tries(2);
        for expected in [Resuming::Waiting, Resuming::Waiting, Resuming::GivenUp] {
            assert_eq!(watched.lose_light(), Some(expected));
            watched.resumer.begin_try();
        }
        (0..STEADY_FRAMES).for_each(|_| _ = watched.see(Mode::Closed, 100.0, |_| ()));
        assert_eq!(watched.lose_light(), Some(Resuming::Waiting));
    }

    #[test]
    fn only_an_unbroken_run_of_a_fifth_of_the_light_counts() {
        let mut watched = Watched::with_tries(1);
        watched.lose_light();
        let mut lit_frames =
            |flux| watched.see(Mode::Parked, flux, |_| ()).map(|_| watched.resumer.lit_frames);
        assert_eq!([30.0, 30.0, 15.0, 30.0].map(&mut lit_frames), [1, 2, 0, 1].map(Some));
    }

    #[test]
    fn a_failure_under_the_trip_ends_the_waiting() {
        let failures: [fn(&mut Tick); 3] = [
            |tick| tick.sent = false,
            |tick| tick.fate = Fate::Unanswered,
            |tick| tick.times.noticed_ns += 1_000_000_000,
        ];
        for failure in failures {
            let mut watched = Watched::with_tries(1);
            watched.lose_light();
            assert_eq!(watched.see(Mode::Parked, 100.0, failure), Some(Resuming::GivenUp));
        }
    }
}
