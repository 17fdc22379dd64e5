//! The gains at which a rig's loop is stable, by theory. Others are allowed, since a matrix can make up for
//! them, but they draw a warning.

use crate::calibrate::critical_gain;
use crate::config::{Config, Key, Liveness, PlanPart, key};
use crate::engine::Stager;
use crate::error::{Result, ensure};
use crate::pipeline::{Law, Plan};

#[derive(Clone, Copy, Debug)]
pub struct Stability {
    delay_frames: f64,
}

impl Stability {
    pub fn of(config: &Config, paced: bool) -> Self {
        Self { delay_frames: config.delay_frames(paced) }
    }

    pub fn gain_limit(self) -> f64 {
        // The sine of a sixth of pi comes out a hair under a half.
        (critical_gain(self.delay_frames) * 1e6).round() / 1e6
    }

    pub fn warning(self, gain: f64) -> Option<String> {
        let (limit, delay) = (self.gain_limit(), self.delay_frames);
        if gain < 0.0 {
            return Some(format!(
                "control.gain is {gain}: a negative gain drives the mirror away, unless the matrix has the other sign"
            ));
        }
        (gain > limit).then(|| {
            format!("control.gain is {gain}: with a delay of {delay:.1} frames, a loop oscillates above {limit:.2}")
        })
    }
}

/// Returns a warning if the gain and the leak of a pseudo open loop do not add up to about 1.
pub fn open_loop_warning(plan: &Plan) -> Option<String> {
    plan.open_loop.as_ref()?;
    let Law { gain, leak } = plan
        .correcting_mirrors()
        .map(|mirror| plan.law_of(&plan.mirrors[mirror]))
        .find(|law| !(0.95..=1.001).contains(&(law.gain + law.leak)))?;
    let effect = if gain + leak > 1.0 { "overcorrects" } else { "corrects too little" };
    Some(format!(
        "the gain is {gain} and the leak is {leak}: a pseudo open loop {effect} unless they add up to 1"
    ))
}

/// Returns a warning if one of several mirrors has no share of the matrix, and is handed nothing either.
pub fn idle_mirror_warning(config: &Config, plan: &Plan) -> Option<String> {
    let is_idle = |&(number, _): &(usize, &String)| {
        !config.is_offloaded_to(number)
            && plan.mirrors[number]
                .rows
                .clone()
                .all(|row| plan.matrix.row(row).iter().all(|&value| value == 0.0))
    };
    let (_, name) = config.mirrors.keys().enumerate().find(is_idle)?;
    Some(format!("mirrors.{name} stays flat: its rows of the matrix are zero, and no [[offload]] goes to it"))
}

/// Whether a change of these keys calls for a new look at the modal law's stability and time.
pub fn is_modal_law_at_stake(keys: &[&Key]) -> bool {
    keys.iter().any(|&key| {
        key.is_modal()
            || key.live == Liveness::Live(PlanPart::Measured)
            || [key::r#loop::rate_hz, key::calibration::delay_frames].contains(&key)
    })
}

/// Refuses a modal law whose work between two frames would leave this machine no time for the frames themselves.
pub fn require_time_for_modal_law(config: &Config, plan: &Plan, stager: &dyn Stager) -> Result<()> {
    const MOST_OF_PERIOD: f64 = 0.8;
    let Some(law) = &plan.modal else { return Ok(()) };
    let [work_us, period_us] =
        [stager.modal_work_time(plan), config.r#loop.period()].map(|time| 1e6 * time.as_secs_f64());
    ensure!(
        kind = Refused,
        work_us <= MOST_OF_PERIOD * period_us,
        "the modal law's {} modes take {work_us:.0} µs after each send on this machine, and the period is {period_us:.0} µs",
        law.basis.count;
        "it may take {:.0}% of that: lower loop.rate_hz, or modal.count to under {:.0}",
        100.0 * MOST_OF_PERIOD,
        (law.basis.count as f64 * MOST_OF_PERIOD * period_us / work_us).ceil()
    );
    Ok(())
}
