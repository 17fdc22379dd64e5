//! `strehl replay`

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use strehl_hw::FrameSource;

use super::options::RigOptions;
use super::terminal::fields;
use super::{Exit, Terminal, signals};
use crate::config::Config;
use crate::error::{Error, Result, ensure};
use crate::rig::plan_for;
use crate::rig::replay::{Comparison, Offline, ReplayOptions, Replayed, replay_cube, replay_recording};
use crate::telemetry::{Cube, RecordingReader};

/// Run a cube of frames, or a recording, through the controller. No device is opened
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl replay frames.fits --config rig.toml --out result\n  strehl replay night-1 --verify\n  \
    strehl replay night-1 --set control.gain=0.2 --out gentler"
)]
pub struct Replay {
    /// A file of [frames, height, width], a folder of numbered frames, or a recording's folder. A rig with several cameras takes
    /// NAME=FRAMES for each
    #[arg(value_name = "FRAMES|RECORDING")]
    input: PathBuf,
    #[arg(hide = true)]
    more: Vec<PathBuf>,
    #[command(flatten)]
    rig: RigOptions,
    /// Write slopes.fits and commands.fits into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Exit with 0 only if every command of the recording is reproduced
    #[arg(long)]
    verify: bool,
    /// Only these frames: FIRST..END, without END itself. Either may be left out
    #[arg(long, value_name = "FIRST..END", value_parser = range, default_value = "..", hide_default_value = true)]
    range: RangeInclusive<u64>,
    /// Go at loop.rate_hz, not flat out
    #[arg(long)]
    paced: bool,
}

pub(super) fn range(text: &str) -> Result<RangeInclusive<u64>, String> {
    let parse = || {
        let (first, end) = text.split_once("..").or_else(|| text.split_once(':'))?;
        let number = |text: &str, default| if text.is_empty() { Some(default) } else { text.parse().ok() };
        Some(number(first, 0)?..=number(end, u64::MAX)?.checked_sub(1)?).filter(|range| !range.is_empty())
    };
    parse().ok_or("give the first frame and the one after the last, as in 100..200".into())
}

impl Replay {
    /// Opens the frames that NAME=FRAMES gives for each camera. A lone camera may do without its name.
    fn open_named(&self, config: &Config) -> Result<Vec<Cube>> {
        let inputs: Vec<_> = std::iter::once(&self.input)
            .chain(&self.more)
            .map(|input| input.as_os_str().as_bytes())
            .collect();
        let help = || {
            format!(
                "write {}",
                config.cameras.keys().map(|name| format!("{name}=FRAMES")).collect::<Vec<_>>().join(" ")
            )
        };
        ensure!(
            inputs.len() == config.cameras.len(),
            "the rig has {} cameras, and there are frames for {}", config.cameras.len(), inputs.len();
            "{}", help()
        );
        let open = |name: &String| {
            let named = inputs.iter().find_map(|input| input.strip_prefix(format!("{name}=").as_bytes()));
            let path = named.or((inputs.len() == 1).then_some(inputs[0])).ok_or_else(|| {
                Error::new(format!("there are no frames for the camera {name}")).help(help())
            })?;
            Cube::open(OsStr::from_bytes(path).as_ref())
        };
        config.cameras.keys().map(open).collect()
    }

    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let mut progress = terminal.progress("replaying");
        let mut offline = Offline {
            range: self.range.clone(),
            paced: self.paced,
            out: self.out.as_deref(),
            interrupted: Default::default(),
            progress: &mut progress,
        };
        offline.check_out()?;
        let takes_frames = !self.verify && self.rig.origin().is_ok();
        if RecordingReader::is_in(&self.input) || self.input.is_dir() && !takes_frames {
            ensure!(self.more.is_empty(), "one recording is replayed at a time");
            let recording = RecordingReader::open_unchecked(&self.input)?;
            ensure!(
                self.rig.origin().is_err(),
                "a recording has its own rig";
                "leave out --config and --preset; --set changes its keys"
            );
            ensure!(
                self.verify || self.out.is_some(),
                "there is nothing to do";
                "add --verify, or --out DIR"
            );
            offline.interrupted = signals::stop_flag()?;
            let comparison = replay_recording(
                &recording,
                &ReplayOptions { settings: &self.rig.overrides.settings(), verify: self.verify },
                offline,
            )?;
            terminal.result(&comparison, describe_comparison(&comparison))?;
            return Ok(if comparison.damage.is_some() {
                Exit::Invalid
            } else {
                Exit::failed_if(self.verify && !comparison.verified)
            });
        }
        let is_named = self.rig.origin().is_ok() && !self.rig.read()?.config.cameras.is_empty();
        ensure!(is_named || self.more.is_empty(), "a rig with one camera takes one file or folder of frames");
        let cubes = if is_named {
            self.open_named(&self.rig.read()?.config)?
        } else {
            vec![Cube::open(&self.input)?]
        };
        ensure!(
            !self.verify,
            "{} has no commands to verify", self.input.display();
            "--verify takes a recording's folder"
        );
        ensure!(self.out.is_some(), "there is nowhere to put the result"; "add --out DIR");
        let (config, formats): (_, Vec<_>) = (self.rig.load()?, cubes.iter().map(Cube::format).collect());
        let tell_of_frames = |cube: &Cube| {
            tracing::info!(
                "{} has {} frames of {} x {}",
                cube.name,
                cube.frames,
                cube.format().height,
                cube.format().width
            )
        };
        let plan = plan_for(&config, &formats, false, &mut terminal.progress("poking"))
            .inspect_err(|_| cubes.iter().for_each(tell_of_frames))?;
        offline.interrupted = signals::stop_flag()?;
        let replayed = replay_cube(cubes, &config, &plan, offline)?;
        let written =
            self.out.iter().map(|out| ("written", format!("{}/slopes.fits, commands.fits", out.display())));
        terminal.result(&replayed, fields(describe(&replayed).into_iter().chain(written)))?;
        Ok(Exit::failed_if(replayed.trip.is_some()))
    }
}

fn describe(replayed: &Replayed) -> Vec<(&'static str, String)> {
    let Replayed { engine, frames, dark_frames, slopes, actuators, trip } = replayed;
    let sizes = (
        "frames",
        format!("{frames}, of {slopes} slopes and {actuators} actuators, on the {}", engine.to_uppercase()),
    );
    let dark = format!(
        "in {dark_frames} frames most sites had no light: check pixels.dark, pixels.flat_field and pixels.threshold"
    );
    [sizes]
        .into_iter()
        .chain((*dark_frames > 0).then_some(("warning", dark)))
        .chain(trip.map(|trip| ("trip", trip.to_string())))
        .collect()
}

fn describe_comparison(comparison: &Comparison) -> String {
    if let Some(damage) = &comparison.damage {
        return fields([("damaged", damage.clone())]);
    }
    let mut lines = describe(&comparison.replayed);
    lines.push(match comparison.first_difference {
        Some(first) => (
            "differs",
            format!(
                "first at frame {}: actuator {} was sent {}, and is now {}; by {:.3e} at most",
                first.frame, first.actuator, first.recorded, first.replayed, comparison.largest_difference
            ),
        ),
        None if comparison.tolerance == 0.0 => ("verified", "every command, bit for bit".into()),
        None => (
            "verified",
            format!(
                "every command, within {:e} (the largest difference is {:.1e})",
                comparison.tolerance, comparison.largest_difference
            ),
        ),
    });
    let notes = [
        (comparison.gaps > 0, format!("the replay picked up again after {} gaps", comparison.gaps)),
        (!comparison.complete, "the recording was not ended, so its last moments may be missing".into()),
        (comparison.altered, "recorded frames cannot respond: this is what the new settings would have commanded, not what the loop would have done".into()),
    ];
    fields(
        lines
            .into_iter()
            .chain(notes.into_iter().filter_map(|(holds, note)| holds.then_some(("note", note)))),
    )
}
