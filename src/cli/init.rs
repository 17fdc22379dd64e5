//! `strehl init`

use std::path::PathBuf;

use serde_json::json;

use super::options::word;
use super::{Exit, Terminal};
use crate::config::{CameraDriver, MirrorDriver, Preset, template};
use crate::error::Result;
use crate::formats::write_new;

/// Write a commented rig.toml: a simulated one that runs as it is, or one for your own drivers
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  strehl init && strehl run --config rig.toml --duration 5s\n  \
    strehl init --camera aravis --mirror alpao\n  \
                        strehl init --camera aravis --mirror alpao --tip-tilt udp")]
pub struct Init {
    /// The file to write, or a folder to write rig.toml in. Nothing is overwritten
    #[arg(default_value = "rig.toml")]
    path: PathBuf,
    /// The simulated rig to start from
    #[arg(long, value_name = "NAME", default_value = "lab", value_parser = super::options::preset())]
    preset: Preset,
    /// A real camera's driver: aravis, milk, udp, plugin or rust
    #[arg(long, value_name = "DRIVER", value_parser = word::<CameraDriver>, conflicts_with = "preset", requires = "mirror")]
    camera: Option<CameraDriver>,
    /// Its mirror's driver: alpao, bmc, milk, udp, plugin, rust or none
    #[arg(long, value_name = "DRIVER", value_parser = word::<MirrorDriver>, requires = "camera")]
    mirror: Option<MirrorDriver>,
    /// The driver of a tip-tilt stage that takes over the mirror's slow tilt
    #[arg(long, value_name = "DRIVER", value_parser = word::<MirrorDriver>, requires = "mirror")]
    tip_tilt: Option<MirrorDriver>,
}

impl Init {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let is_folder = self.path.is_dir() || self.path.extension().is_none() && !self.path.exists();
        let path = if is_folder { self.path.join("rig.toml") } else { self.path };
        let name = path.display().to_string();
        let (text, next) = match self.camera.zip(self.mirror) {
            Some((camera, mirror)) => (
                template::of_drivers(camera, mirror, self.tip_tilt)?,
                format!("fill in each line marked `yours`, and run `strehl calibrate all --config {name}`"),
            ),
            None => (template::of_preset(self.preset), format!("run it with `strehl run --config {name}`")),
        };
        write_new(&path, text.as_bytes())?;
        terminal.result(&json!({ "config": name }), format!("wrote {name}: {next}"))?;
        Ok(Exit::Success)
    }
}
