//! `strehl calibrate dark`

use strehl_sim::Light;

use super::{Frames, Place, Station, conduct};
use crate::calibrate::{Outcome, dark_outcome};
use crate::cli::{Exit, Terminal};
use crate::config::{Step, Values};
use crate::error::Result;
use crate::pipeline::Stamp;

/// Measure each pixel's level and noise without light, and find the bad ones
#[derive(clap::Args, Default)]
#[command(after_help = "Examples:\n  strehl calibrate dark --config rig.toml\n  \
    strehl calibrate dark darks.fits --out calibration")]
pub struct Dark {
    #[command(flatten)]
    frames: Frames,
    #[command(flatten)]
    place: Place,
}

impl Dark {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        conduct(&self.place, terminal, |station| self.measure(station))
    }

    pub fn measure(&self, station: &mut Station) -> Result<Outcome> {
        station.folder.claim(["dark.fits", "dark_noise.fits", "flat_field.fits", "bad_pixels.fits"])?;
        let dark = station.mean_frame(self.frames.file.as_deref(), Light::Off, self.frames.count())?;
        let is_measured = station.folder.calibration.steps.contains_key(&Step::FlatField);
        let file = station.file("flat_field.fits").filter(|_| is_measured).cloned().map(Values::File);
        let flat_field = station.pixel_array("the flat field", &file, dark.format);
        let (lost, stamp) = (flat_field.clone().err(), station.sign(Stamp::of_frames(dark.format)));
        let mut outcome = dark_outcome(dark, flat_field.unwrap_or_default(), stamp);
        outcome.notes.extend(lost.map(|error| format!("{}, so it must be measured again", error.message)));
        let has = |step| station.folder.calibration.steps.contains_key(&step);
        if !has(Step::Dark) && (has(Step::Spots) || has(Step::Pupils)) {
            outcome
                .notes
                .push("the threshold was found before this dark: find the spots or pupils again".into());
        }
        Ok(outcome)
    }
}
