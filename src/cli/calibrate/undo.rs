//! `strehl calibrate undo`

use serde_json::Map;

use super::{Place, Station, describe_folder};
use crate::cli::{Exit, Terminal};
use crate::error::Result;

/// Go back to the calibration folder's previous revision
#[derive(clap::Args)]
#[command(after_help = "Example:\n  strehl calibrate undo --config rig.toml")]
pub struct Undo {
    #[command(flatten)]
    place: Place,
}

impl Undo {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let mut station = Station::open(&self.place, terminal)?;
        station.folder.undo()?;
        let (mut json, mut text) = (Map::new(), String::new());
        describe_folder(&station, &mut json, &mut text);
        terminal.result(&json, text)?;
        Ok(Exit::Success)
    }
}
