//! Puts a bench together.

use std::time::Duration;

use crate::delay::DelayLine;
use crate::mailbox::mailbox;
use crate::optics::OpticsModel;
use crate::score::Coverage;
use crate::{Design, DesignError, Panel, Sensor, SensorKind, SimMirror, Spots};

/// How the sensor will be driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// A [`SteppedCamera`](strehl_hw::SteppedCamera) drives it, so each frame waits for the last one's
    /// command.
    Lockstep,
    /// A [`PacedCamera`](strehl_hw::PacedCamera) drives it by the clock.
    Paced {
        /// The value of this field in the camera's [`Pacing`](strehl_hw::Pacing).
        expose_ahead: bool,
    },
}

impl Timing {
    /// The age of the newest command when an exposure starts.
    fn least_delay_frames(self) -> f64 {
        match self {
            Self::Lockstep => 1.0,
            Self::Paced { expose_ahead: false } => 2.0,
            Self::Paced { expose_ahead: true } => 3.0,
        }
    }
}

/// A simulated bench, in three parts that can go to different threads.
pub struct Bench {
    /// Makes the frames.
    pub sensor: Sensor,
    /// Takes the commands.
    pub mirror: SimMirror,
    /// Switches the light and tells the score and the star's image.
    pub panel: Panel,
}

impl Bench {
    /// A bench that looks at [`Design::light`] with a flat mirror, and whose frames are `period` apart.
    pub fn new(design: &Design, period: Duration, timing: Timing) -> Result<Self, DesignError> {
        let geometry = design.check()?;
        let paced = timing != Timing::Lockstep;
        let model = match (design.sensor, design.spots, paced) {
            (SensorKind::Pyramid, ..) => OpticsModel::Pyramid,
            (_, Spots::Granulation, _) => OpticsModel::Granulation,
            (_, Spots::Diffractive, _) | (_, Spots::Auto, false) => OpticsModel::Diffractive,
            (_, Spots::Gaussian, _) | (_, Spots::Auto, true) => OpticsModel::Gaussian,
        };
        let (sender, receiver) = mailbox(design.actuators);
        let extra_frames = (design.delay_frames - timing.least_delay_frames()).max(0.0);
        let delay = DelayLine::new(receiver, design, period, extra_frames);
        let coverage = if paced { Coverage::SPARSE } else { Coverage::FULL };
        let sensor = Sensor::new(design, &geometry, period, model, delay, coverage);
        let panel = sensor.panel();
        let mirror = SimMirror::new(design, period, sender, sensor.faulty());
        Ok(Self { sensor, mirror, panel })
    }
}
