//! Puts a bench together.

use std::time::Duration;

use crate::delay::DelayLine;
use crate::mailbox::mailbox;
use crate::optics::Model;
use crate::score::{Coverage, scoring};
use crate::{Design, DesignError, Panel, Sensor, SensorKind, SimMirror, Spots};

/// How the sensor will be driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// By a [`SteppedCamera`](strehl_hw::SteppedCamera): each frame waits for the last one's command.
    Lockstep,
    /// By a [`PacedCamera`](strehl_hw::PacedCamera).
    Paced {
        /// As in [`Pacing`](strehl_hw::Pacing).
        expose_ahead: bool,
    },
}

impl Timing {
    /// The age of the newest command when an exposure starts.
    fn least_delay_frames(self) -> usize {
        match self {
            Self::Lockstep => 1,
            Self::Paced { expose_ahead: false } => 2,
            Self::Paced { expose_ahead: true } => 3,
        }
    }
}

/// A simulated bench, in three parts that can go to different threads.
pub struct Bench {
    /// Makes the frames.
    pub sensor: Sensor,
    /// Takes the commands.
    pub mirror: SimMirror,
    /// Switches the light and tells the score.
    pub panel: Panel,
}

impl Bench {
    /// A bench that looks at the star with a flat mirror, and whose frames are `period` apart.
    pub fn new(design: &Design, period: Duration, timing: Timing) -> Result<Self, DesignError> {
        let geometry = design.check()?;
        let paced = timing != Timing::Lockstep;
        let model = match (design.sensor, design.spots, paced) {
            (SensorKind::Pyramid, ..) => Model::Pyramid,
            (_, Spots::Diffractive, _) | (_, Spots::Auto, false) => Model::Diffractive,
            (_, Spots::Gaussian, _) | (_, Spots::Auto, true) => Model::Gaussian,
        };
        let (sender, receiver) = mailbox(design.actuators);
        let extra_frames = design.delay_frames.saturating_sub(timing.least_delay_frames());
        let delay = DelayLine::new(receiver, design.actuators, extra_frames);
        let (scorer, scoreboard) =
            scoring(design, &geometry, if paced { Coverage::SPARSE } else { Coverage::FULL });
        let panel = Panel::new(scoreboard);
        let sensor = Sensor::new(design, &geometry, period, model, delay, scorer, panel.clone());
        let mirror = SimMirror::new(design, period, sender, sensor.faulty());
        Ok(Self { sensor, mirror, panel })
    }
}
