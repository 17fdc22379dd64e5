//! Puts an instrument together, or a bench, which has one camera and one mirror.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::atmosphere::Atmosphere;
use crate::beam::Beam;
use crate::delay::DelayLine;
use crate::mailbox::mailbox;
use crate::optics::OpticsModel;
use crate::science_arm::ScienceArm;
use crate::score::Coverage;
use crate::sensor::SensorLinks;
use crate::timeline::Timeline;
use crate::{Design, DesignError, Light, Panel, Sensor, SensorKind, SimMirror, Spots};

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
    /// A design with several cameras or mirrors is refused: it makes an [`Instrument`].
    pub fn new(design: &Design, period: Duration, timing: Timing) -> Result<Self, DesignError> {
        design.check_is_bench()?;
        let Instrument { mut sensors, mut mirrors, panel } = Instrument::new(design, period, timing)?;
        Ok(Self { sensor: sensors.remove(0), mirror: mirrors.remove(0), panel })
    }
}

/// Cameras that look through one atmosphere and by way of the same mirrors. Each part can go to its own thread.
///
/// Sensors that are exposed with the same frame number see the same air and the same shapes of the mirrors. The
/// mirrors take their commands when the first sensor reaches that number.
pub struct Instrument {
    /// The sensors, in the order of [`Design::cameras`]. The first one advances the scores.
    pub sensors: Vec<Sensor>,
    /// The mirrors, in the order of [`Design::mirrors`].
    pub mirrors: Vec<SimMirror>,
    /// Switches the light of all cameras, and tells the scores and the star's image.
    pub panel: Panel,
}

impl Instrument {
    /// An instrument that looks at [`Design::light`] with flat mirrors, and whose frames are `period` apart.
    pub fn new(design: &Design, period: Duration, timing: Timing) -> Result<Self, DesignError> {
        let geometries = design.check_parts()?;
        let paced = timing != Timing::Lockstep;
        let cameras: Vec<_> = (0..design.camera_count()).map(|camera| design.part(camera, 0)).collect();

        // The screens and the scores have the sampling of the camera that samples most finely.
        let finest = (0..cameras.len()).max_by_key(|&camera| geometries[camera].samples).unwrap_or(0);
        let atmosphere = Atmosphere::new(design, &geometries[finest]);
        let beams: Vec<_> = (cameras.iter().zip(&geometries))
            .map(|(camera, geometry)| Beam::new(design, geometry, camera.star_arcsec, &atmosphere, period))
            .collect();
        let coverage = if paced { Coverage::SPARSE } else { Coverage::FULL };
        let (science, panel) =
            ScienceArm::new(design, &geometries[finest], &beams[finest], &beams[0], coverage);

        let delay_line = |mirror: Design| {
            let (sender, receiver) = mailbox(mirror.actuators);
            let extra_frames = (mirror.delay_frames - timing.least_delay_frames()).max(0.0);
            (sender, DelayLine::new(receiver, &mirror, period, extra_frames))
        };
        let (senders, delays): (Vec<_>, Vec<_>) = design.mirror_parts().map(delay_line).unzip();
        let timeline = Arc::new(Mutex::new(Timeline::new(design, period, delays)));

        let mut science = Some(science);
        let sensor = |(number, beam): (usize, Beam)| {
            let links = SensorLinks {
                number,
                panel: panel.clone(),
                timeline: timeline.clone(),
                science: science.take(),
            };
            let star_light = design.cameras.get(number).and_then(|entry| entry.light).unwrap_or(Light::Star);
            let camera = &cameras[number];
            Sensor::new(camera, &geometries[number], optics_model(camera, paced), star_light, beam, links)
        };
        let sensors: Vec<_> = beams.into_iter().enumerate().map(sensor).collect();
        let mirrors = (design.mirror_parts().zip(senders).enumerate())
            .map(|(number, (mirror, sender))| {
                SimMirror::new(&mirror, number, period, sender, sensors[0].faulty())
            })
            .collect();
        Ok(Self { sensors, mirrors, panel })
    }
}

fn optics_model(design: &Design, paced: bool) -> OpticsModel {
    match (design.sensor, design.spots, paced) {
        (SensorKind::Pyramid, ..) => OpticsModel::Pyramid,
        (_, Spots::Granulation, _) => OpticsModel::Granulation,
        (_, Spots::Diffractive, _) | (_, Spots::Auto, false) => OpticsModel::Diffractive,
        (_, Spots::Gaussian, _) | (_, Spots::Auto, true) => OpticsModel::Gaussian,
    }
}
