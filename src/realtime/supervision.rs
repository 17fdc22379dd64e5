//! The trip rules and the time limits that a rig gives its loop. They can all change while it runs.

use std::time::Duration;

use super::TripRules;
use crate::config::{Config, TripAction};
use crate::pipeline::Plan;

/// How a loop is driven, which decides the rules that its rig leaves unset.
#[derive(Clone, Copy, Debug)]
pub enum Drive {
    /// Its caller steps it.
    Stepped,
    /// Each frame is made when the loop asks for it.
    Lockstep,
    /// Frames come by the clock.
    Paced,
    /// As `Paced`, but missed deadlines are only counted.
    Measured,
}

#[derive(Clone, Copy, Debug)]
pub struct Supervision {
    pub rules: TripRules,
    pub period: Duration,
    /// How long the camera may go without giving a frame, and the engine without answering.
    pub silence: Duration,
    pub engine_patience: Duration,
    pub on_trip: TripAction,
    pub min_flux: f32,
    pub dark_fraction: f64,
}

impl Supervision {
    pub fn of(config: &Config, plan: &Plan, drive: Drive) -> Self {
        let (trip, period, is_stepped) =
            (&config.trip, config.r#loop.period(), matches!(drive, Drive::Stepped));
        let longest = Duration::from_millis(800);
        // In lockstep, threads may share cores, so a slow answer is no sign of a fault.
        let shortest = if let Drive::Lockstep = drive { longest } else { Duration::from_millis(100) };
        let periods = |set: Option<u32>, default: u32| {
            set.map_or((period * default).clamp(shortest, longest), |set| period * set)
        };
        let rules = TripRules::new(trip, plan, config.r#loop.deadline_ns(), !is_stepped);
        Self {
            rules: if let Drive::Paced = drive { rules } else { rules.without_deadline() },
            period: if is_stepped { Duration::ZERO } else { period },
            silence: periods(trip.silence_frames, 1000)
                .max(period * if trip.silence_frames.is_none() { 5 } else { 0 }),
            engine_patience: if is_stepped {
                Duration::from_secs(30)
            } else {
                periods(trip.engine_frames, 200)
            },
            on_trip: trip.action,
            min_flux: trip.min_flux as f32,
            dark_fraction: trip.dark_fraction,
        }
    }
}
