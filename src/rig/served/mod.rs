//! The simulated bench, served to another process as the camera and the mirror that a rig names.

mod link;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use link::{CommandInput, FrameOutput};
use serde::Serialize;
use strehl_hw::{Exposure, FrameSource, Mirror, clock};
use strehl_sim::{Bench, Light, Panel, SimMirror, Timing};

use super::simulated::{self, PokeProgress};
use super::{Strehl, plan_for};
use crate::config::{CameraDriver, Config, MirrorDriver, Values};
use crate::error::{Result, ensure};
use crate::pipeline::Limits;
use crate::telemetry::{Recorder, Setup, save_rig};

/// A controller that sends nothing for this long, and for [`SILENT_FRAMES`], has gone.
const SILENCE_NS: u64 = 1_000_000_000;
const SILENT_FRAMES: u64 = 5;
/// In lockstep, how long a controller that answered the last frame is given for the next.
const ANSWER_NS: u64 = 200_000_000;
/// A mirror this near its safe shape counts as parked. The margin allows for the rounding of u16 commands.
const PARKED_WITHIN: f32 = 1e-4;

pub struct ServedOptions {
    pub lockstep: bool,
    /// Plays frames of the closed loop, which cannot respond, in place of the bench.
    pub filmed: bool,
    pub light: Light,
    pub slices: usize,
    /// Where to write a rig with the bench's own calibration.
    pub out: Option<PathBuf>,
    pub frames: Option<u64>,
    pub duration: Option<Duration>,
}

/// How the serving has gone.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Service {
    pub frames: u64,
    pub rate_hz: f64,
    /// For how many frames a new command had come.
    pub commands: u64,
    /// Whether the controller fell silent with the mirror away from its safe shape, and has not come back.
    pub tripped: bool,
    /// The counts of packets and commands that could not be used.
    pub mirror_counts: BTreeMap<String, u64>,
    /// The bench's Strehl ratios. `closed` is taken over every frame, whether a loop was closed or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strehl: Option<Strehl>,
    /// The highest value that `strehl.latest` has had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_strehl: Option<f64>,
    #[serde(serialize_with = "crate::config::path_text::serialize")]
    pub rig: Option<PathBuf>,
}

pub struct Served {
    options: ServedOptions,
    period_ns: u64,
    source: Box<dyn FrameSource>,
    mirror: SimMirror,
    pub panel: Panel,
    frame_output: FrameOutput,
    command_input: CommandInput,
    command: Vec<f32>,
    safe: Vec<f32>,
    /// When the last command came, and after how many frames. It is cleared once the controller has fallen
    /// silent.
    last_command: Option<(u64, u64)>,
    refused: u64,
    service: Service,
}

impl Served {
    /// Makes the streams or the sockets of the devices that `config` names.
    pub fn open(config: Config, options: ServedOptions, progress: PokeProgress) -> Result<Self> {
        ensure!(
            matches!(config.camera.driver, Some(CameraDriver::Milk | CameraDriver::Udp))
                && matches!(config.mirror.driver, None | Some(MirrorDriver::Milk | MirrorDriver::Udp | MirrorDriver::None)),
            "the simulated bench can stand in only for milk and udp devices"; "set camera.driver and mirror.driver to one of them"
        );
        if let Some(folder) = &options.out {
            Recorder::check_folder(folder)?;
        }
        let timing = if options.lockstep { Timing::Lockstep } else { Timing::Paced { expose_ahead: false } };
        let Bench { sensor, mirror, panel } = Bench::new(&config.sim, config.r#loop.period(), timing)?;
        let (format, actuators) = (sensor.format(), mirror.actuators());
        let limits = Limits::load(&config.mirror, actuators, Some(config.sim.layout()?.positions))?;
        let (frame_output, command_input) =
            (FrameOutput::open(&config, format, options.slices)?, CommandInput::open(&config, &limits)?);
        let (mut source, mut rig): (Box<dyn FrameSource>, _) = (Box::new(sensor), None);
        let (period_ns, config) = (config.r#loop.period().as_nanos() as u64, with_limits(config, actuators));
        if options.filmed || options.out.is_some() {
            let mut bench = config.clone();
            bench.camera.driver = Some(CameraDriver::Sim);
            bench.mirror.driver = Some(MirrorDriver::Sim);
            let plan = plan_for(&bench, format, !options.lockstep, progress)?;
            if options.filmed {
                source = Box::new(simulated::film(&bench, &plan)?);
            }
            let mut config = config;
            config.optics.diameter_m = bench.diameter_m();
            config.optics.wavelength_nm = Some(bench.wavelength_nm());
            config.mirror.metres_per_unit = bench.metres_per_unit();
            config.mirror.coupling = bench.coupling();
            let setup = Setup { config, plan, disturbance: None };
            rig = options.out.as_ref().map(|folder| save_rig(folder, &setup)).transpose()?;
        }
        panel.set_light(options.light);
        let (command, service) = (vec![0.0; actuators], Service { rig, ..Service::default() });
        let safe = limits.safe;
        Ok(Self {
            options,
            period_ns,
            source,
            mirror,
            panel,
            frame_output,
            command_input,
            command,
            safe,
            last_command: None,
            refused: 0,
            service,
        })
    }

    /// The rig that was written for the controller.
    pub fn rig(&self) -> Option<&PathBuf> {
        self.service.rig.as_ref()
    }

    /// Serves until it is stopped or has done what it was asked. `meanwhile` is called before each frame.
    pub fn run(mut self, stop: &AtomicBool, mut meanwhile: impl FnMut(&Panel)) -> Result<Service> {
        let format = self.source.format();
        let mut words = vec![0u32; format.bytes().div_ceil(4)];
        let pixels = &mut bytemuck::cast_slice_mut(&mut words)[..format.bytes()];
        let (origin_ns, mut period, mut answered) = (clock::now_ns(), 0, false);
        while !stop.load(Relaxed) && !self.is_over(clock::now_ns() - origin_ns) {
            meanwhile(&self.panel);
            if let Some(score) = self.panel.score() {
                self.service.best_strehl =
                    Some(self.service.best_strehl.map_or(score.latest, |best| best.max(score.latest)));
            }
            let exposure = self
                .source
                .expose(if self.options.lockstep { self.service.frames } else { period }, pixels)?;
            let due_ns = if self.options.lockstep {
                clock::now_ns()
            } else {
                origin_ns + (period + 1) * self.period_ns
            };
            while due_ns > clock::now_ns() + 2 * ANSWER_NS && !stop.load(Relaxed) {
                std::thread::sleep(Duration::from_nanos(ANSWER_NS));
            }
            match exposure {
                _ if stop.load(Relaxed) => break,
                Exposure::Taken => self.frame_output.publish(self.service.frames, pixels, due_ns),
                Exposure::Withheld => _ = clock::wait_until(due_ns),
                Exposure::Ended => break,
            }
            self.service.frames += u64::from(exposure == Exposure::Taken);
            let patience_ns = if answered { ANSWER_NS } else { self.period_ns.min(ANSWER_NS) };
            answered = self.listen(if self.options.lockstep { patience_ns } else { 0 })?;
            // Periods that have gone by are forfeited, not made up in a burst.
            period = (period + 1).max((clock::now_ns() - origin_ns) / self.period_ns);
        }
        let counts =
            self.command_input.counters().into_iter().map(|counter| (counter.name().into(), counter.get()));
        Ok(Service {
            rate_hz: self.service.frames as f64 * 1e9 / (clock::now_ns() - origin_ns) as f64,
            mirror_counts: counts.chain([("refused_commands".into(), self.refused)]).collect(),
            strehl: self.panel.score().map(Into::into),
            ..self.service
        })
    }

    fn is_over(&self, elapsed_ns: u64) -> bool {
        let ServedOptions { frames, duration, .. } = self.options;
        frames.is_some_and(|frames| self.service.frames >= frames)
            || duration.is_some_and(|duration| u128::from(elapsed_ns) >= duration.as_nanos())
            || self.service.tripped && (frames.is_some() || duration.is_some())
    }

    /// Gives the mirror the newest command, and waits up to `patience_ns` for one. Returns whether one came.
    fn listen(&mut self, patience_ns: u64) -> Result<bool> {
        let (since_ns, frames) = (clock::now_ns(), self.service.frames);
        while !self.command_input.receive(&mut self.command)? {
            if clock::now_ns() - since_ns >= patience_ns {
                let is_long_ago = |&mut (then_ns, then): &mut (u64, u64)| {
                    since_ns - then_ns > SILENCE_NS && frames - then > SILENT_FRAMES
                };
                if self.last_command.take_if(is_long_ago).is_some() {
                    self.lose_controller();
                }
                return Ok(false);
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        self.refused += u64::from(self.mirror.send(&self.command).is_err());
        if self.last_command.replace((clock::now_ns(), frames)).is_none() {
            tracing::info!("commands are coming");
        }
        self.service.commands += 1;
        self.service.tripped = false;
        Ok(true)
    }

    fn lose_controller(&mut self) {
        self.service.tripped =
            !self.command.iter().zip(&self.safe).all(|(last, safe)| (last - safe).abs() <= PARKED_WITHIN);
        if self.service.tripped {
            tracing::warn!(
                "tripped: the controller fell silent without parking, and the mirror holds its last shape"
            );
        } else {
            tracing::info!("the commands have stopped, with the mirror at its safe shape");
        }
    }
}

/// The controller sees a real mirror, and so needs its count and its limits spelt out.
fn with_limits(mut config: Config, actuators: usize) -> Config {
    let mirror = &mut config.mirror;
    mirror.actuators = Some(actuators);
    mirror.min.get_or_insert(Values::Uniform(-1.0));
    mirror.max.get_or_insert(Values::Uniform(1.0));
    mirror.slew.get_or_insert(0.2);
    config
}
