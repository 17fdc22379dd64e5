//! `strehl calibrate reference`

use strehl_sim::Light;

use super::{Frames, Place, Station, conduct};
use crate::calibrate::{self, Outcome};
use crate::cli::{Exit, Terminal};
use crate::error::Result;
use crate::pipeline::Stamp;

/// Measure the slopes of the calibration source with the mirror flat. sensor.offset is left alone
#[derive(clap::Args, Default)]
#[command(after_help = "Examples:\n  strehl calibrate reference --config rig.toml\n  \
    strehl calibrate reference lamp.fits --out calibration")]
pub struct Reference {
    #[command(flatten)]
    frames: Frames,
    #[command(flatten)]
    place: Place,
}

impl Reference {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        conduct(&self.place, terminal, |station| self.measure(station))
    }

    pub fn measure(&self, station: &mut Station) -> Result<Outcome> {
        station.folder.claim(["reference.fits"])?;
        let (file, frames) = (self.frames.file.as_deref(), self.frames.count());
        let (format, mut progress) = (station.format(file)?, station.terminal.progress("averaging"));
        let plan = station.sensor(format)?;
        let reference = station.view(file, Light::Lamp, frames, |viewer, frames| {
            calibrate::Reference::measure(viewer, &plan, frames, &mut progress)
        })?;
        Ok(reference.outcome(&plan, station.sign(Stamp::of_sensor(&plan.sensor().geometry))))
    }
}
