//! `strehl calibrate spots` and `strehl calibrate pupils`

use std::path::PathBuf;

use super::RigAndFolder;
use crate::calibrate::image::Point;
use crate::calibrate::{pupils, spots};
use crate::error::{Result, ensure};
use crate::rig::commission::{SensorImage, StepRequest};

#[derive(clap::Args)]
struct ImageFlags {
    /// A frame, or frames to average. Without it, the rig's camera looks at the calibration source
    #[arg(value_name = "IMAGE")]
    image: Option<PathBuf>,
    /// A dark frame, or frames to average, in place of the rig's or the folder's
    #[arg(long, value_name = "FILE")]
    dark: Option<PathBuf>,
    /// How many of the camera's frames to average [default: 100, or 5 s of them for a running loop's star]
    #[arg(long, value_name = "N", value_parser = super::count, conflicts_with = "image")]
    frames: Option<usize>,
}

/// Find a Shack-Hartmann frame's lattice, and give each lit spot a window
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  strehl calibrate spots frame.fits --out calibration\n  \
    strehl calibrate spots --config rig.toml --min-flux 0.5 --drop 120,85")]
pub struct SpotsCommand {
    #[command(flatten)]
    source: ImageFlags,
    #[command(flatten)]
    place: RigAndFolder,
    #[command(flatten)]
    search: SpotFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Hints and edits")]
struct SpotFlags {
    /// The distance between neighbouring spots, to 15%
    #[arg(long, value_name = "PX")]
    pitch: Option<f64>,
    /// The angle of the rows from +x toward +y, to 5 degrees
    #[arg(long, value_name = "DEG", allow_negative_numbers = true)]
    rotation: Option<f64>,
    /// The only kind of lattice to look for
    #[arg(long, value_name = "KIND")]
    lattice: Option<LatticeFlag>,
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum LatticeFlag {
    Square,
    Hexagonal,
}

/// Find a pyramid's four pupils, and the points that are lit in them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  strehl calibrate pupils frame.fits --out calibration\n  \
    strehl calibrate pupils --config rig.toml --radius 25 --obscuration 0.3")]
pub struct PupilsCommand {
    #[command(flatten)]
    source: ImageFlags,
    #[command(flatten)]
    place: RigAndFolder,
    #[command(flatten)]
    search: PupilFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Hints and edits")]
struct PupilFlags {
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

/// Reads `X,Y`.
fn place(text: &str) -> Result<Point, String> {
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|number| number.is_finite());
    let place = text.split_once(',').and_then(|(x, y)| Some(Point::new(number(x)?, number(y)?)));
    place.ok_or("give a column and a row, such as 120,85".into())
}

impl SpotsCommand {
    pub fn into_request(self) -> (RigAndFolder, StepRequest) {
        let Self { source: ImageFlags { image, dark, frames }, place, search } = self;
        let hints = spots::SpotHints {
            pitch_px: search.pitch,
            rotation_deg: search.rotation,
            symmetry: search.lattice.map(|lattice| match lattice {
                LatticeFlag::Square => spots::Symmetry::Square,
                LatticeFlag::Hexagonal => spots::Symmetry::Hexagonal,
            }),
            window_px: search.window,
            least_flux: search.min_flux,
            noise: None,
            add: search.add,
            drop: search.drop,
        };
        (place, StepRequest::Spots(SensorImage { image, dark, frames }, hints))
    }
}

impl PupilsCommand {
    pub fn into_request(self) -> Result<(RigAndFolder, StepRequest)> {
        let Self { source: ImageFlags { image, dark, frames }, place, search } = self;
        let centres = search.centre.len();
        ensure!(matches!(centres, 0 | 4), "a pyramid has four pupils, but --centre gives {centres}");
        let hints = pupils::PupilHints {
            radius_px: search.radius,
            centres: search.centre.try_into().ok(),
            obscuration: search.obscuration,
            least_flux: search.min_flux,
            noise: None,
            add: search.add,
            drop: search.drop,
        };
        Ok((place, StepRequest::Pupils(SensorImage { image, dark, frames }, hints)))
    }
}
