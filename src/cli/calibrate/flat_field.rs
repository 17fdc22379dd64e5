//! `strehl calibrate flat-field`

use strehl_sim::Light;

use super::{Frames, Place, Station, conduct};
use crate::calibrate::{Outcome, flat_field_outcome};
use crate::cli::{Exit, Terminal};
use crate::config::Values;
use crate::error::{Error, Result};
use crate::pipeline::Stamp;

/// Measure each pixel's response to uniform light, and find the blind ones
#[derive(clap::Args, Default)]
#[command(after_help = "Examples:\n  strehl calibrate flat-field --config rig.toml\n  \
    strehl calibrate flat-field flats.fits --out calibration")]
pub struct FlatField {
    #[command(flatten)]
    frames: Frames,
    #[command(flatten)]
    place: Place,
}

impl FlatField {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        conduct(&self.place, terminal, |station| self.measure(station))
    }

    pub fn measure(&self, station: &mut Station) -> Result<Outcome> {
        station.folder.claim(["flat_field.fits", "bad_pixels.fits"])?;
        let format = station.format(self.frames.file.as_deref())?;
        let dark =
            station.pixel_array("pixels.dark", &station.config()?.pixels.dark, format)?.ok_or_else(|| {
                Error::new("a flat field needs a dark").help(
                    "run `strehl calibrate dark` first; for frames that have none, add --set pixels.dark=0",
                )
            })?;
        let known = station.file("bad_pixels.fits").cloned().map(Values::File);
        let known = station.pixel_array("the bad pixels", &known, format)?;
        let lit = station.mean_frame(self.frames.file.as_deref(), Light::Flat, self.frames.count())?;
        Ok(flat_field_outcome(&lit, &dark, known, station.sign(Stamp::of_frames(format))))
    }
}
