//! `strehl calibrate tune`

use std::net::Ipv4Addr;
use std::time::Duration;

use super::operator::TerminalOperator;
use super::{RigAndFolder, print};
use crate::cli::options::duration;
use crate::cli::{Exit, Terminal};
use crate::error::{Result, ensure};
use crate::rig::Drivers;
use crate::rig::commission::{OwnLoop, TuneOptions};
use crate::server::{Client, Listener};

/// Measure a closed loop's rejection and delay, and give each mode its best gain
#[derive(clap::Args)]
#[command(
    after_help = "It works on the loop that `strehl run` is running. If there is none, it runs the rig itself.\n\n\
    Examples:\n  strehl calibrate tune\n  strehl calibrate tune --predict --continuous\n  \
    strehl calibrate tune --preset lab --lockstep --out tuned"
)]
pub struct TuneCommand {
    #[command(flatten)]
    place: RigAndFolder,

    /// The gain margin: no mode becomes unstable until its gain grows so many times
    #[arg(long, value_name = "FACTOR", default_value_t = TuneOptions::default().margin)]
    margin: f64,
    /// The frames that each setting of the gains is based on
    #[arg(long, value_name = "N", default_value_t = TuneOptions::default().frames)]
    frames: usize,
    /// The mode to disturb, from 0 [default: a quarter of the way down]
    #[arg(long, value_name = "N")]
    mode: Option<usize>,
    /// The most that the disturbance moves an actuator [default: enough to stand out, well within the limits]
    #[arg(long, value_name = "COMMAND")]
    amplitude: Option<f64>,
    /// Measure the rejection, and leave the gains alone
    #[arg(long, conflicts_with_all = ["continuous", "duration"])]
    measure_only: bool,
    /// Also fit a predictor to each mode, and keep those that prove themselves. They remove vibrations
    #[arg(long, conflicts_with = "measure_only")]
    predict: bool,
    /// Keep setting the gains and the predictors until Ctrl-C, and then store the last ones
    #[arg(long)]
    continuous: bool,
    /// As --continuous, for this long (10m, 2h)
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Run a loop of its own on the simulator, unpaced
    #[arg(long, conflicts_with = "pid")]
    lockstep: bool,
    /// Run a loop of its own, and close it even though the mirror is real
    #[arg(long, conflicts_with = "pid")]
    closed: bool,
}

impl TuneCommand {
    /// Finds the running loop to tune, or returns `None` if the command is to start a loop of its own. If the
    /// command line names no rig, this sets `--config` to the running loop's file.
    fn find_loop(&mut self) -> Result<Option<Client>> {
        let Self { place: RigAndFolder { pid, .. }, lockstep, closed, .. } = &*self;
        let given = self.place.rig.origin();
        if *lockstep || *closed || pid.is_none() && given.is_ok() && !Client::is_any_running()? {
            return given.map(|_| None);
        }
        let client = Client::find(*pid)?;
        let (name, file) = client.rig();
        match given {
            Ok(given) => {
                let given_file = self.place.rig.config.as_ref().and_then(|config| config.canonicalize().ok());
                ensure!(
                    pid.is_some() || given_file == file && (file.is_some() || given.to_string() == name),
                    "the loop that is running has the rig {name}, not {given}";
                    "stop it, or add --pid {} if it is the one", client.pid()
                );
            }
            Err(_) => self.place.rig.config = file,
        }
        Ok(Some(client))
    }

    pub fn run(mut self, terminal: &Terminal, drivers: &Drivers) -> Result<Exit> {
        let Self {
            margin,
            frames,
            mode,
            amplitude,
            measure_only,
            predict,
            continuous,
            duration,
            lockstep,
            closed,
            ..
        } = self;
        let options =
            TuneOptions { margin, frames, mode, amplitude, measure_only, predict, continuous, duration };
        options.check()?;
        let (client, mut operator) = (self.find_loop()?, TerminalOperator::new(terminal));
        operator.may_hold_mirror = client.is_none();
        let calibrator = self.place.open(drivers, &operator)?;
        let report = match client {
            Some(mut client) => {
                // A matrix may be too large for the runtime folder, which is in memory.
                client.scratch_folder = Some(calibrator.folder().into());
                calibrator.tune_with(&client.into_loop(), &options)?
            }
            // The loop is served, so that `strehl ctl` and the console can watch it and stop it.
            None => calibrator.tune_own_loop(OwnLoop { lockstep, closed }, &options, || {
                let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), "calibrate tune".into())?;
                Ok(|handle| listener.serve(handle))
            })?,
        };
        print::one_step(&report, terminal)
    }
}
