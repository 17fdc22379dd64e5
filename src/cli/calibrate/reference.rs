//! `strehl calibrate reference`

use std::path::PathBuf;

use strehl_sim::Light;

use super::station::AVERAGED;
use super::{Place, Station, conduct, count};
use crate::calibrate::{self, Outcome};
use crate::cli::{Exit, Terminal};
use crate::error::Result;
use crate::pipeline::Stamp;

/// Measure the slopes of the calibration source with the mirror flat. sensor.offset is left alone
#[derive(clap::Args, Default)]
#[command(after_help = "Examples:\n  strehl calibrate reference --config rig.toml\n  \
    strehl calibrate reference lamp.fits --out calibration")]
pub struct Reference {
    /// Saved frames, in place of the camera's
    #[arg(value_name = "FRAMES")]
    file: Option<PathBuf>,
    #[command(flatten)]
    place: Place,
    /// How many of the camera's frames to average [default: 100]
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "file")]
    frames: Option<usize>,
}

impl Reference {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        conduct(&self.place, terminal, |station| self.measure(station))
    }

    pub fn measure(&self, station: &mut Station) -> Result<Outcome> {
        station.folder.claim(["reference.fits"])?;
        let (file, frames) = (self.file.as_deref(), self.frames.unwrap_or(AVERAGED));
        let (format, mut progress) = (station.format(file)?, station.terminal.progress("averaging"));
        let plan = station.sensor(format)?;
        let reference = station.view(file, Light::Lamp, frames, |viewer, frames| {
            calibrate::Reference::measure(viewer, &plan, frames, &mut progress)
        })?;
        Ok(reference.outcome(&plan, station.sign(Stamp::of_sensor(&plan.geometry))))
    }
}
