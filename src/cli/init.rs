//! `strehl init`

use std::path::PathBuf;

use serde_json::json;

use super::{Exit, Terminal};
use crate::config::Preset;
use crate::error::Result;
use crate::formats::write_new;

/// Write a commented rig.toml, which runs as it is
#[derive(clap::Args)]
#[command(after_help = "Example:\n  strehl init && strehl run --config rig.toml --duration 5s")]
pub struct Init {
    /// The file to write, or a folder to write rig.toml in. Nothing is overwritten
    #[arg(default_value = "rig.toml")]
    path: PathBuf,
    /// The rig to start from
    #[arg(long, value_name = "NAME", default_value = "lab", value_parser = super::options::preset())]
    preset: Preset,
}

impl Init {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let is_folder = self.path.is_dir() || self.path.extension().is_none() && !self.path.exists();
        let path = if is_folder { self.path.join("rig.toml") } else { self.path };
        write_new(&path, self.preset.text().as_bytes())?;
        let name = path.display().to_string();
        terminal
            .result(&json!({ "config": name }), format!("wrote {name}: run it with `strehl run --config`"))?;
        Ok(Exit::Success)
    }
}
