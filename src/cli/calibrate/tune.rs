//! `strehl calibrate tune`

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::remote::{Remote, require_closed, status};
use super::{Place, Station, conduct};
use crate::calibrate::{FEWEST_FRAMES, ModalControl, Outcome, Places, RunningLoop, Survey, Tuner, Tuning};
use crate::cli::options::duration;
use crate::cli::{Exit, Terminal, signals};
use crate::config::{CameraDriver, MirrorDriver, Step};
use crate::error::{Error, Result, ensure};
use crate::pipeline::Limits;
use crate::realtime::Cores;
use crate::rig::{Desk, Pace, Rig, Session, SessionOptions};
use crate::server::{Client, Listener};

/// Measure a closed loop's rejection and delay, and give each mode its best gain
#[derive(clap::Args)]
#[command(
    after_help = "It works on the loop that `strehl run` is running. If there is none, it runs the rig itself.\n\n\
    Examples:\n  strehl calibrate tune\n  strehl calibrate tune --continuous\n  \
    strehl calibrate tune --preset lab --lockstep --out tuned"
)]
pub struct Command {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    step: Tune,
}

#[derive(clap::Args)]
struct Tune {
    /// The process id of the loop, if several are running
    #[arg(long)]
    pid: Option<u32>,
    /// The gain margin: no mode becomes unstable until its gain grows so many times
    #[arg(long, value_name = "FACTOR", default_value_t = 2.0)]
    margin: f64,
    /// The frames that each setting of the gains is based on
    #[arg(long, value_name = "N", default_value_t = 8192)]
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
    /// Keep setting the gains until Ctrl-C, and then store the last ones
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

/// What tuning needs of a station, on any thread.
struct Surroundings<'a> {
    terminal: &'a Terminal,
    files: BTreeMap<String, PathBuf>,
    scratch: PathBuf,
    /// `control.gain`, if the rig fixes it.
    ceiling: Option<f64>,
}

impl Tune {
    fn check(&self) -> Result<()> {
        ensure!((1.2..=100.0).contains(&self.margin), "--margin is {}, but must be from 1.2 to 100", self.margin; "2 is usual");
        ensure!(
            self.frames >= FEWEST_FRAMES,
            "--frames is {}, but must be {FEWEST_FRAMES} at least",
            self.frames
        );
        ensure!(self.amplitude.is_none_or(|amplitude| amplitude > 0.0), "--amplitude must be above zero");
        Ok(())
    }

    /// Sets the gains again and again. Returns why it ended, unless that was asked for.
    fn follow(
        &self,
        tuner: &Tuner,
        remote: &mut Remote,
        survey: &Survey,
        tuning: &mut Tuning,
    ) -> Option<Error> {
        remote.until = self.duration.map(|duration| Instant::now() + duration);
        loop {
            let [lowest, median, highest] = tuning.range();
            tracing::info!("the gains are now {lowest:.3} to {highest:.3}, median {median:.3}");
            if let Err(error) = tuner.follow(remote, survey, tuning) {
                return Some(error).filter(|_| !remote.is_stopped());
            }
        }
    }

    /// Adds to `outcome` as it goes. Returns the gains, if there are any to keep.
    fn work(&self, tuner: &Tuner, remote: &mut Remote, outcome: &mut Outcome) -> Result<Option<Tuning>> {
        let survey = tuner.survey(remote)?;
        survey.describe(outcome);
        if self.measure_only || !outcome.is_good() {
            return Ok(None);
        }
        let mut tuning = tuner.tune(remote, &survey)?;
        let follows = (self.continuous || self.duration.is_some()) && !tuning.is_taken_back();
        if let Some(error) = follows.then(|| self.follow(tuner, remote, &survey, &mut tuning)).flatten() {
            if remote.trip().is_some() {
                return remote.restore().and(Err(error));
            }
            outcome.notes.push(format!("tuning ended early: {}", error.message));
        }
        tuning.describe(outcome);
        Ok(Some(tuning))
    }

    fn tune(&self, client: Client, around: &Surroundings, stop: &AtomicBool) -> Result<Outcome> {
        let (found, now) = (client.running()?, status(&client)?);
        let (config, client) = (&found.config, Arc::new(client));
        require_closed(now.state)?;
        ensure!(!found.disturbed, "the loop has a disturbance, which tuning would displace"; "end it with `strehl ctl play --stop`");
        // The arithmetic keeps off the cores that the loop took, even from another process.
        let _cores = (client.pid() != std::process::id()).then(|| Cores::reserve(config)).transpose()?;
        let limits = Limits::load(&config.mirror, found.actuators, found.positions.clone())?;
        let mut stored = ModalControl::FILES.iter().filter_map(|name| around.files.get(*name));
        stored.try_for_each(|path| found.stamp.admit("the calibration", path))?;
        let stored = ModalControl::read(&around.files, found.actuators, found.slopes)?;
        // The loop may have been given another matrix than the folder's.
        let stored = stored.filter(|stored| stored.gives(&found.matrix));
        let (has_new_modes, places) = (stored.is_none(), limits.positions.as_deref().map(Places::given));
        let mut tuner = Tuner {
            control: stored
                .map_or_else(|| ModalControl::of_matrix(&found.matrix, found.slopes, places), Ok)?,
            limits: &limits,
            leak: now.leak,
            // A simulator's time is not the clock's.
            rate_hz: now
                .rate_hz
                .filter(|_| config.camera.driver != Some(CameraDriver::Sim))
                .unwrap_or(config.r#loop.rate_hz),
            frames: self.frames,
            mode: self.mode,
            amplitude: self.amplitude,
            margin: self.margin,
            ceiling: around.ceiling,
        };
        let (terminal, scratch) = (around.terminal, around.scratch.clone());
        let mut remote =
            Remote { client, found: &found, terminal, scratch, stop, until: None, gain: now.gain };
        let mut outcome =
            Outcome::new(Step::Tune, found.stamp.clone().wired(&config.mirror, limits.map.as_ref()));
        match self.work(&tuner, &mut remote, &mut outcome) {
            Ok(None) => {}
            Ok(Some(tuning)) => {
                tuner.control.factors = tuning.factors();
                outcome.arrays.extend(tuner.control.gain_arrays());
                outcome
                    .arrays
                    .extend(has_new_modes.then(|| tuner.control.mode_arrays()).into_iter().flatten());
                outcome
                    .settings
                    .extend(around.ceiling.is_none().then(|| ("control.gain", tuning.control_gain.into())));
            }
            Err(error) => {
                let trip = remote.trip().ok_or(error)?;
                outcome.faults.push(format!("{trip}; the loop has its old gains, and no disturbance"));
            }
        }
        Ok(outcome)
    }

    /// Runs the rig for as long as the tuning takes, and parks its mirror.
    fn tune_own_loop(&self, station: &Station, around: &Surroundings) -> Result<Outcome> {
        let pace = if self.lockstep { Pace::Lockstep } else { Pace::Clock };
        let config = station.config()?;
        ensure!(
            self.closed || config.mirror.driver.is_none_or(MirrorDriver::is_simulated),
            "no loop is running, and a real one is closed only on request";
            "start one with `strehl run`, or add --closed"
        );
        let (rig, stop) = signals::open_devices(config, |config| {
            Rig::open(config, pace, &mut around.terminal.progress("poking"))
        })?;
        signals::refuse_suspension();
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), "calibrate tune".into())?;
        let session = Session::start(rig, SessionOptions { closed: true, ..Default::default() })?;
        let (running, _server) = (session.desk.clone(), listener.serve(session.desk.clone())?);
        std::thread::scope(|scope| {
            let tuning = scope.spawn(|| {
                let work = || self.tune(Client::find(Some(std::process::id()))?, around, &stop);
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
                running.stop();
                outcome
            });
            // A signal parks the mirror at once, even if the tuning is deep in arithmetic.
            let pass_on_signal = |desk: &Desk| {
                if stop.load(Relaxed) {
                    desk.stop();
                }
            };
            let summary = session.run(|_| (), pass_on_signal)?;
            summary.parking_error.map_or(Ok(()), |error| Err(Error::new(error)))?;
            let outcome = tuning.join().flatten().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            // The signal stopped the loop too, so whatever the tuning was doing then failed for that reason.
            outcome.map_err(|error| if stop.load(Relaxed) { Error::new("interrupted") } else { error })
        })
    }

    fn measure(&self, station: &mut Station, client: Option<Client>) -> Result<Outcome> {
        station.folder.claim(ModalControl::FILES)?;
        let ceiling = station.stated.gives("control.gain").then_some(station.stated.config.control.gain);
        ensure!(
            self.measure_only || ceiling.is_none_or(|gain| gain > 0.0),
            "the rig's control.gain caps every mode, and is not above zero"; "remove it from the rig"
        );
        let scratch = std::path::absolute(
            station.folder.path().join(format!("tune.{}.partial.fits", std::process::id())),
        )?;
        let around = Surroundings {
            terminal: station.terminal,
            files: station.folder.paths.clone(),
            scratch,
            ceiling,
        };
        let mut outcome = match client {
            Some(client) => self.tune(client, &around, &*signals::stop_flag()?)?,
            None => self.tune_own_loop(station, &around)?,
        };
        // The matrix of an earlier tuning stays in force, and its gain belongs with it.
        let earlier = station
            .folder
            .calibration
            .steps
            .get(&Step::Tune)
            .and_then(|tune| tune.settings.get("control.gain"));
        outcome
            .settings
            .extend(earlier.filter(|_| self.measure_only).map(|gain| ("control.gain", gain.clone())));
        Ok(outcome)
    }
}

impl Command {
    /// The loop to work on, unless it is to start one. Without a rig, it takes that loop's.
    fn find_loop(&mut self) -> Result<Option<Client>> {
        let (Tune { pid, lockstep, closed, .. }, given) = (&self.step, self.place.rig.origin());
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

    pub fn run(mut self, terminal: &Terminal) -> Result<Exit> {
        self.step.check()?;
        let client = self.find_loop()?;
        conduct(&self.place, terminal, |station| self.step.measure(station, client))
    }
}
