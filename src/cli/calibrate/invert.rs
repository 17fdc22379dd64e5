//! `strehl calibrate invert`

use std::path::PathBuf;

use serde_json::json;

use super::layout::LayoutFlags;
use super::{RigAndFolder, print};
use crate::cli::terminal::fields;
use crate::cli::{Exit, Terminal};
use crate::config::Values;
use crate::error::{Error, Result};
use crate::rig::Drivers;
use crate::rig::commission::{BasisChoice, InvertOptions, StepRequest};

/// Turn an interaction matrix into a control matrix
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl calibrate invert --config rig.toml\n  \
    strehl calibrate invert interaction.fits --modes 200 --out control.fits\n  \
    strehl calibrate invert --config rig.toml --basis zernike --modes 35 --gains gains.csv",
    mut_arg("out", |out| out.value_name("PATH").help(
        "With MATRIX, the new file for the control matrix. Without, the calibration folder in place of the rig's"
    ))
)]
pub struct InvertCommand {
    #[command(flatten)]
    place: RigAndFolder,

    /// A file of [slopes, actuators], or a cube with a plane for each actuator, in place of the folder's
    matrix: Option<PathBuf>,
    /// How many modes to control. Alone, it gives the plain truncated pseudo-inverse
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Method")]
    modes: Option<u32>,
    /// Drop singular values under this fraction of the largest [default: calibration.cutoff, or the noise]
    #[arg(long, value_name = "FRACTION", value_parser = fraction, help_heading = "Method")]
    ratio: Option<f64>,
    /// Least squares that halves a mode whose singular value is this fraction of the largest
    #[arg(long, alias = "regularize", value_name = "FRACTION", value_parser = fraction, help_heading = "Method")]
    regularise: Option<f64>,
    /// singular, kl, zernike, or a file of [modes, actuators] [default: kl for a folder without --modes, else singular]
    #[arg(long, value_name = "NAME|FILE", help_heading = "Method")]
    basis: Option<PathBuf>,
    /// A factor from 0 to 1 for each mode: a file, or a list such as 0,0,1,1
    #[arg(long, value_name = "FILE|LIST", help_heading = "Method")]
    gains: Option<String>,
    /// Keep the sum of the commands at zero
    #[arg(long, help_heading = "Method")]
    remove_piston: bool,
    /// Keep the chequerboard out of the commands
    #[arg(long, help_heading = "Method")]
    remove_waffle: bool,
    /// Let actuators that the sensor does not see follow their neighbours [default: for a folder without --modes]
    #[arg(long, help_heading = "Method")]
    slave: bool,
    /// Leave them at the flat
    #[arg(long, conflicts_with = "slave", help_heading = "Method")]
    no_slave: bool,
    /// Where the actuators are: a file of [actuators, 2], in place of mirror.positions
    #[arg(long, value_name = "FILE", help_heading = "Method")]
    positions: Option<PathBuf>,
    #[command(flatten)]
    layout: LayoutFlags,
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value| (0.0..1.0).contains(value))
        .ok_or("give a fraction from 0 to under 1, such as 0.03")
}

fn basis(name_or_file: PathBuf) -> BasisChoice {
    match name_or_file.to_str() {
        Some("singular" | "svd") => BasisChoice::Singular,
        Some("kl") => BasisChoice::KarhunenLoeve,
        Some("zernike") => BasisChoice::Zernike,
        _ => BasisChoice::File(name_or_file),
    }
}

fn gains(list_or_file: String) -> Values {
    match list_or_file.split(',').map(|word| word.trim().parse()).collect::<Result<Vec<f64>, _>>() {
        Ok(list) if list.len() == 1 => Values::Uniform(list[0]),
        Ok(list) => Values::List(list),
        Err(_) => Values::File(list_or_file.into()),
    }
}

impl InvertCommand {
    pub fn run(self, terminal: &Terminal, drivers: &Drivers) -> Result<Exit> {
        let place = self.place;
        let options = InvertOptions {
            matrix: self.matrix,
            modes: self.modes,
            ratio: self.ratio,
            regularise: self.regularise,
            basis: self.basis.map(basis),
            gains: self.gains.map(gains),
            remove_piston: self.remove_piston,
            remove_waffle: self.remove_waffle,
            slave_unseen: (self.slave || self.no_slave).then_some(self.slave),
            positions: self.positions,
            layout: self.layout.into(),
        };
        match (&options.matrix, &place.out) {
            (Some(matrix), Some(out)) => {
                let report = options.to_file(
                    matrix,
                    out,
                    place.rig.load_if_any()?,
                    &mut terminal.progress("inverting"),
                )?;
                let (mut json, text) = print::describe_step(&report);
                json.insert("out".into(), json!(out.to_string_lossy()));
                terminal.result(&json, text + &fields([("written", out.display().to_string())]))?;
                Ok(Exit::failed_if(!report.is_good()))
            }
            (Some(_), None) if place.rig.config.is_none() => {
                Err(Error::new("there is nowhere to put the result")
                    .help("add --out FILE, or --config FILE to update a rig's calibration"))
            }
            _ => super::run_step((place, StepRequest::Invert(options)), terminal, drivers),
        }
    }
}
