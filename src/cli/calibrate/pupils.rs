//! `strehl calibrate pupils`

use super::sites::{Source, View, place};
use super::{Place, conduct};
use crate::calibrate::Outcome;
use crate::calibrate::image::Point;
use crate::calibrate::pupils::{self, Hints};
use crate::cli::{Exit, Terminal};
use crate::error::{About, Result, ensure};

/// Find a pyramid's four pupils, and the points that are lit in them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  strehl calibrate pupils frame.fits --out calibration\n  \
    strehl calibrate pupils --config rig.toml --radius 25 --obscuration 0.3")]
pub struct Pupils {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    search: Search,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Hints and edits")]
pub struct Search {
    /// The radius within which points are taken. The pupils' own must be within 20% of it
    #[arg(long, value_name = "PX")]
    radius: Option<f64>,
    /// A pupil's centre. Given four times, with --radius, it replaces the search
    #[arg(long, alias = "center", value_name = "X,Y", value_parser = place, requires = "radius")]
    centre: Vec<Point>,
    /// The middle that is left out, as a share of the radius [default: measured]
    #[arg(long, value_name = "SHARE")]
    obscuration: Option<f64>,
    /// The least flux of a lit point, as a share of the median point's [default: 0.5]
    #[arg(long, value_name = "SHARE")]
    min_flux: Option<f64>,
    /// Take the point that has this pixel, lit or not. It can be repeated
    #[arg(long, value_name = "X,Y", value_parser = place)]
    add: Vec<Point>,
    /// Leave out the point that has this pixel. It can be repeated
    #[arg(long, value_name = "X,Y", value_parser = place)]
    drop: Vec<Point>,
}

impl Pupils {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let centres = self.search.centre.len();
        ensure!(matches!(centres, 0 | 4), "a pyramid has four pupils, but --centre gives {centres}");
        conduct(&self.place, terminal, |station| {
            let mut outcome = self.search.in_view(&self.source.view(station)?)?;
            self.source.note_dark(&mut outcome);
            Ok(outcome)
        })
    }
}

impl Search {
    pub fn in_view(&self, view: &View) -> Result<Outcome> {
        let hints = Hints {
            radius_px: self.radius,
            centres: self.centre.as_slice().try_into().ok(),
            obscuration: self.obscuration,
            least_flux: self.min_flux,
            noise: view.noise,
            add: self.add.clone(),
            drop: self.drop.clone(),
        };
        let mut pupils = pupils::find(&view.frame, &hints).about(&view.name)?;
        pupils.threshold = pupils.threshold.min(view.most_threshold);
        pupils.outcome(&view.frame, view.format)
    }
}
