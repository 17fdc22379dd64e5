//! The flags that say how a matrix file is laid out.

use std::path::PathBuf;

use crate::cli::options::word;
use crate::config::{Numbering, SlopeOrder};
use crate::rig::commission::FileLayout;

#[derive(clap::Args)]
#[command(next_help_heading = "Layout of the file")]
pub struct LayoutFlags {
    /// The file is [actuators, slopes]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub transpose: Option<bool>,
    /// blocks (all x, then all y), interleaved, or side-by-side (two maps in each plane of a cube)
    #[arg(long, value_name = "ORDER", value_parser = word::<SlopeOrder>)]
    pub slope_order: Option<SlopeOrder>,
    /// Use only the slopes for which this file is 1, as CACAO's WFSmask
    #[arg(long, value_name = "FILE")]
    pub slope_mask: Option<PathBuf>,
    /// The actuators' grid: a mask, as CACAO's DMmask, or numbered
    #[arg(long, value_name = "FILE")]
    pub actuator_map: Option<PathBuf>,
    /// How that map is numbered, where it is not clear: mask, from-0 or from-1
    #[arg(long, requires = "actuator_map", value_parser = word::<Numbering>)]
    pub numbering: Option<Numbering>,
    /// The file is of modes, whose commands this has: [actuators, modes] as pyRTC's, or a cube as CACAO's
    #[arg(long, value_name = "FILE", alias = "m2c")]
    pub modes_to_commands: Option<PathBuf>,
}

impl From<LayoutFlags> for FileLayout {
    fn from(
        LayoutFlags { transpose, slope_order, slope_mask, actuator_map, numbering, modes_to_commands }: LayoutFlags,
    ) -> Self {
        Self { transpose, slope_order, slope_mask, actuator_map, numbering, modes_to_commands }
    }
}
