//! Decides when the loop must trip, from what the host sees of each turn.

use super::divergence::Divergence;
use super::{Fate, Health, Mode, Reason, Servo, Tick};
use crate::config::{MOST_PARTS, TripConfig};
use crate::pipeline::{Plan, flush};

/// The trip thresholds in force. A count of zero turns its rule off.
#[derive(Clone, Copy, Debug)]
pub struct TripRules {
    pub dark_sites: f64,
    pub dark_frames: u32,
    pub saturated_fraction: f64,
    pub saturated_frames: u32,
    pub divergence_ratio: f32,
    pub divergence_frames: u32,
    pub deadline_ns: u64,
    pub missed_frames: u32,
    /// Whether the loop is closed again once light that was lost has come back.
    pub resumes: bool,
}

impl TripRules {
    /// Reads the rules from `[trip]`. With `defaults`, a rule that the rig does not mention is on.
    pub fn new(trip: &TripConfig, plan: &Plan, deadline_ns: u64, defaults: bool) -> Self {
        let frames = |set: Option<u32>, default| set.unwrap_or(if defaults { default } else { 0 });
        Self {
            dark_sites: trip.dark_fraction * plan.sites() as f64,
            dark_frames: frames(trip.dark_frames, 20),
            saturated_fraction: trip.saturated_fraction,
            saturated_frames: frames(trip.saturated_frames, 100),
            divergence_ratio: trip.divergence_ratio as f32,
            divergence_frames: frames(trip.divergence_frames, 5),
            deadline_ns,
            missed_frames: frames(trip.missed_frames, 200),
            resumes: trip.resume_tries > 0,
        }
    }

    pub fn is_unlit(&self, health: Health) -> bool {
        health.is_unlit || f64::from(health.dark_sites) > self.dark_sites
    }

    /// Turns off the rule for missed deadlines, for a loop whose misses are only counted, or mean nothing.
    pub fn without_deadline(self) -> Self {
        Self { missed_frames: 0, ..self }
    }
}

/// Counts the frames in a row on which a condition held.
#[derive(Default)]
struct Streak(u32);

impl Streak {
    fn reaches(&mut self, frames: u32, now: bool) -> bool {
        self.0 = if now { self.0.saturating_add(1) } else { 0 };
        frames > 0 && self.0 >= frames
    }
}

/// A running mean that starts at its first value.
#[derive(Default)]
struct RunningMean(Option<f32>);

impl RunningMean {
    fn update(&mut self, value: f32, frames: f32) -> f32 {
        let mean = self.0.filter(|mean| mean.is_finite()).unwrap_or(value);
        self.0 = Some(flush(mean + (value - mean) / frames));
        mean
    }
}

pub struct TripMonitor {
    rules: TripRules,
    dark: Streak,
    saturated: Streak,
    /// One for each mirror that no offload drives, since their units may differ.
    divergence: Vec<Divergence>,
    /// For each camera, how many of its frames in a row have been late.
    late: [Streak; MOST_PARTS],
    flux: RunningMean,
    /// Whether the light faded without the sites reading as dark, and has not come back.
    faded: bool,
    /// A count that rises with each miss, and falls with each frame on time.
    misses: u32,
}

impl TripMonitor {
    pub fn new(rules: TripRules, plan: &Plan) -> Self {
        let (dark, late, saturated, flux) = Default::default();
        let divergence = plan
            .correcting_mirrors()
            .map(|mirror| Divergence::new(plan, mirror, rules.divergence_frames, rules.divergence_ratio))
            .collect();
        Self { rules, late, dark, saturated, divergence, flux, faded: false, misses: 0 }
    }

    /// Judges by other rules from now on, and keeps what it has seen so far.
    pub fn set_rules(&mut self, rules: TripRules) {
        self.rules = rules;
        self.divergence
            .iter_mut()
            .for_each(|mirror| mirror.set_rule(rules.divergence_frames, rules.divergence_ratio));
    }

    /// Whether the camera of a sensor that is not optional has been late for too many of its frames.
    fn lacks_camera(&mut self, tick: &Tick, plan: &Plan) -> bool {
        let mut lacks = false;
        for camera in 1..plan.sensors.len() {
            let [is_late, is_absent] =
                [tick.parts.late, tick.parts.absent].map(|cameras| cameras >> camera & 1 == 1);
            let is_needed = plan.sensors.iter().any(|sensor| sensor.camera == camera && !sensor.is_optional);
            if is_late || !is_absent {
                lacks |= self.late[camera]
                    .reaches(self.rules.dark_frames, is_late && is_needed && tick.mode == Mode::Closed);
            }
        }
        lacks
    }

    /// Whether the last command left too much of one mirror at a limit. A mirror that is offloaded to may saturate,
    /// since it is then handed no more.
    fn is_saturated(&self, servo: &Servo) -> bool {
        let plan = servo.plan();
        plan.correcting_mirrors().any(|mirror| {
            f64::from(servo.saturated(mirror))
                > self.rules.saturated_fraction * plan.mirrors[mirror].rows.len() as f64
        })
    }

    /// Returns the reason to trip, if there is one. `tick` is the turn that `servo` has just taken.
    pub fn judge(&mut self, tick: &Tick, servo: &Servo) -> Option<Reason> {
        match tick.fate {
            Fate::Unanswered => return Some(Reason::EngineFailure),
            Fate::Silent => return Some(Reason::CameraSilence),
            Fate::Measured | Fate::Blind if !tick.sent => return Some(Reason::MirrorError),
            Fate::Waiting => return None,
            _ => {}
        }
        let (rules, health, closed) = (self.rules, tick.health, tick.mode == Mode::Closed);
        let missed =
            tick.skipped > 0 || tick.latency_ns().is_none_or(|latency_ns| latency_ns > rules.deadline_ns);
        self.misses = if closed && missed {
            self.misses.saturating_add(1)
        } else {
            self.misses.saturating_sub(1) * u32::from(closed)
        };
        if rules.missed_frames > 0 && self.misses >= rules.missed_frames {
            return Some(Reason::MissedDeadlines);
        }
        if tick.has_frame() && self.lacks_camera(tick, servo.plan()) {
            return Some(Reason::CameraSilence);
        }
        if tick.fate != Fate::Measured {
            return None;
        }

        // An open loop forgets quickly, so that closing it compares with the light as it then was.
        let memory = if closed { 1000.0 } else { 10.0 };
        // But if only the fall of the flux showed that the light was lost, the running mean is frozen, so
        // that it does not adapt to the darkness.
        let dimmed = health.mean_flux
            < 0.1 * self.flux.update(health.mean_flux, if self.faded { f32::INFINITY } else { memory });
        let unlit = rules.is_unlit(health);
        self.faded = dimmed && !unlit && (self.faded || closed);
        let dark = dimmed || unlit;
        let saturated = health.saturated > 0 && self.is_saturated(servo);
        let is_lost = self.dark.reaches(rules.dark_frames, closed && dark);
        let is_stuck = self.saturated.reaches(rules.saturated_frames, closed && saturated);

        let symptom = self
            .divergence
            .iter_mut()
            .fold(None, |first, mirror| first.or(mirror.judge(servo, health.residual, closed && !dark)));
        let divergence = symptom.map(|symptom| Reason::Divergence { symptom });
        is_lost.then_some(Reason::LostLight).or(divergence).or(is_stuck.then_some(Reason::Saturation))
    }
}
