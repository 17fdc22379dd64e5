//! `strehl stage`

use std::path::PathBuf;

use strehl_hw::plugin::{Plugin, PluginStage};

use super::terminal::fields;
use super::{Exit, Terminal, signals};
use crate::config::split_setting;
use crate::error::{About, ErrorKind, Result, ensure};
use crate::realtime::{StageInput, pin};
use crate::rig::{Loop, Stage, StageOptions};

/// Run a C plug-in's code in the running loop, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = "Example:\n  strehl stage ./my_law.so --option gain=0.3 --core 5")]
pub struct StageCommand {
    /// A shared library with the stage functions of strehl_plugin.h
    library: PathBuf,
    /// Give the plug-in an option. It can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    option: Vec<String>,
    /// Ask it after each send, for the next frame's command
    #[arg(long)]
    after_send: bool,
    /// How long a command waits for its answer [default: half the deadline or the period; 0 with --after-send]
    #[arg(long, value_name = "MICROSECONDS")]
    budget_us: Option<f64>,
    /// Show it each frame's pixels
    #[arg(long)]
    pixels: bool,
    /// Detach it once its misses outnumber its answers by this many
    #[arg(long, value_name = "N", default_value_t = StageOptions::default().most_misses)]
    most_misses: u32,
    /// The core to spin on, which must not be the loop's
    #[arg(long, value_name = "N")]
    core: Option<usize>,
    /// The loop's process, if several are running
    #[arg(long)]
    pid: Option<u32>,
}

impl Stage for PluginStage {
    fn step(&mut self, input: &StageInput<'_>, command: &mut [f32]) -> Result<()> {
        let arrays = [input.slopes, input.last, input.built_in];
        Ok(PluginStage::step(self, input.frame_id, input.pixels, arrays, command)?)
    }
}

impl StageCommand {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let Self { library, option, after_send, budget_us, pixels, most_misses, core, pid } = self;
        let pair = |option: &String| split_setting(option).map(|(key, value)| (key.into(), value.into()));
        let plugin =
            Plugin { options: option.iter().map(pair).collect::<Result<_>>().about("--option")?, library };
        let name = plugin.library.file_name().unwrap_or_default().display().to_string();
        if let Some(core) = core {
            ensure!(pin(core), "--core is {core}, which this process cannot run on");
        }
        let running = Loop::connect(pid)?;
        let port = running.attach(&StageOptions { name, after_send, budget_us, pixels, most_misses })?;
        let mut stage = PluginStage::open(&plugin, port.frame_format(), port.slopes(), port.actuators())?;
        let stop = signals::stop_flag()?;
        tracing::info!(
            "the stage is attached, and makes the commands while the loop is closed; Ctrl-C ends it"
        );
        let served = port.serve(&mut stage, &stop);
        if let Some(stage) = running.status().ok().and_then(|status| status.stage) {
            let counts =
                [("answered", stage.answered), ("late", stage.late), ("not finite", stage.not_finite)];
            terminal.result(&stage, fields(counts.map(|(label, count)| (label, count.to_string()))))?;
        }
        match served {
            Err(error) if error.kind == ErrorKind::Refused => {
                terminal.error(&error);
                Ok(Exit::Failed)
            }
            served => served.map(|()| Exit::Success),
        }
    }
}
