//! `strehl calibrate spots`

use super::sites::{Source, View, place};
use super::{Place, conduct};
use crate::calibrate::Outcome;
use crate::calibrate::image::Point;
use crate::calibrate::spots::{self, Hints, Symmetry};
use crate::cli::{Exit, Terminal};
use crate::error::{About, Result};

/// Find a Shack-Hartmann frame's lattice, and give each lit spot a window
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  strehl calibrate spots frame.fits --out calibration\n  \
    strehl calibrate spots --config rig.toml --min-flux 0.5 --drop 120,85")]
pub struct Spots {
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
    /// The distance between neighbouring spots, to 15%
    #[arg(long, value_name = "PX")]
    pitch: Option<f64>,
    /// The angle of the rows from +x toward +y, to 5 degrees
    #[arg(long, value_name = "DEG", allow_negative_numbers = true)]
    rotation: Option<f64>,
    /// The only kind of lattice to look for
    #[arg(long, value_name = "KIND")]
    lattice: Option<Symmetry>,
    /// The side of a window [default: the largest that does not overlap the next]
    #[arg(long, value_name = "PX")]
    window: Option<usize>,
    /// The least brightness of a lit spot, as a share of the median spot's [default: 0.2]
    #[arg(long, value_name = "SHARE")]
    min_flux: Option<f64>,
    /// Give the lenslet at this pixel a window, lit or not. It can be repeated
    #[arg(long, value_name = "X,Y", value_parser = place)]
    add: Vec<Point>,
    /// Give the lenslet at this pixel no window. It can be repeated
    #[arg(long, value_name = "X,Y", value_parser = place)]
    drop: Vec<Point>,
}

impl Spots {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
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
            pitch_px: self.pitch,
            rotation_deg: self.rotation,
            symmetry: self.lattice,
            window_px: self.window,
            least_flux: self.min_flux,
            noise: view.noise,
            add: self.add.clone(),
            drop: self.drop.clone(),
        };
        let mut spots = spots::find(&view.frame, &hints).about(&view.name)?;
        spots.levels.threshold = spots.levels.threshold.min(view.most_threshold);
        spots.outcome(&view.frame, view.format)
    }
}
