//! The simulated bench, served to another process as the camera and the mirror that a rig names.

mod link;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use link::{CommandInput, FrameOutput};
use serde::Serialize;
use strehl_hw::{Exposure, FrameSource, Mirror, clock};
use strehl_sim::{Instrument, Light, Panel, SimMirror, Timing};

use super::simulated::{self, PokeProgress};
use super::{Strehl, plan_for};
use crate::config::{CameraDriver, Config, MirrorConfig, MirrorDriver, Values, in_part};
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

struct ServedCamera {
    source: Box<dyn FrameSource>,
    output: FrameOutput,
    /// It has a frame in one of so many periods.
    every: u64,
    /// The frame, in words so that it is aligned for any pixel.
    words: Vec<u32>,
}

struct ServedMirror {
    mirror: SimMirror,
    input: CommandInput,
    command: Vec<f32>,
    safe: Vec<f32>,
}

impl ServedCamera {
    fn expose(&mut self, period: u64) -> Result<Exposure> {
        let bytes = self.source.format().bytes();
        if !period.is_multiple_of(self.every) {
            return Ok(Exposure::Withheld);
        }
        Ok(self.source.expose(period, &mut bytemuck::cast_slice_mut(&mut self.words)[..bytes])?)
    }

    fn publish(&mut self, number: u64, due_ns: u64) {
        self.output.publish(
            number / self.every,
            &bytemuck::cast_slice(&self.words)[..self.source.format().bytes()],
            due_ns,
        );
    }
}

pub struct Served {
    options: ServedOptions,
    period_ns: u64,
    cameras: Vec<ServedCamera>,
    mirrors: Vec<ServedMirror>,
    pub panel: Panel,
    /// When the last command came, and after how many frames. It is cleared once the controller has fallen
    /// silent.
    last_command: Option<(u64, u64)>,
    refused: u64,
    service: Service,
}

impl Served {
    /// Makes the streams or the sockets of the devices that `config` names.
    pub fn open(mut config: Config, options: ServedOptions, progress: PokeProgress) -> Result<Self> {
        let has_cameras = config
            .all_cameras()
            .all(|camera| matches!(camera.driver, Some(CameraDriver::Milk | CameraDriver::Udp)));
        let has_mirrors = config.all_mirrors().all(|mirror| {
            matches!(mirror.driver, None | Some(MirrorDriver::Milk | MirrorDriver::Udp | MirrorDriver::None))
        });
        ensure!(
            has_cameras && has_mirrors,
            "the simulated bench can stand in only for milk and udp devices";
            "set camera.driver and mirror.driver to one of them"
        );
        if let Some(folder) = &options.out {
            Recorder::check_folder(folder)?;
        }
        let timing = if options.lockstep { Timing::Lockstep } else { Timing::Paced { expose_ahead: false } };
        config.check_simulated_parts()?;
        let Instrument { sensors, mirrors: simulated, panel } =
            Instrument::new(&config.sim, config.r#loop.period(), timing)?;
        let (mut cameras, mut mirrors, mut rig) = (Vec::new(), Vec::new(), None);
        for (number, sensor) in sensors.into_iter().enumerate() {
            let (part, format) = (config.camera_part(number), sensor.format());
            let output = in_part(
                "cameras",
                config.camera_names()[number],
                FrameOutput::open(&part, format, options.slices),
            )?;
            let (every, words) =
                (config.camera_at(number).every.unwrap_or(1).into(), vec![0; format.bytes().div_ceil(4)]);
            cameras.push(ServedCamera { source: Box::new(sensor), output, every, words });
        }
        for (number, mirror) in simulated.into_iter().enumerate() {
            let (part, actuators) = (config.part(0, number), mirror.actuators());
            let limits = Limits::load(&part.mirror, actuators, Some(part.sim.layout()?.positions))?;
            let input =
                in_part("mirrors", config.mirror_names()[number], CommandInput::open(&part, &limits))?;
            mirrors.push(ServedMirror { mirror, input, command: vec![0.0; actuators], safe: limits.safe });
            spell_out(config.mirror_at_mut(number), actuators);
        }
        let period_ns = config.r#loop.period().as_nanos() as u64;
        if options.filmed || options.out.is_some() {
            let mut bench = config.clone();
            (0..cameras.len())
                .for_each(|number| bench.camera_at_mut(number).driver = Some(CameraDriver::Sim));
            (0..mirrors.len())
                .for_each(|number| bench.mirror_at_mut(number).driver = Some(MirrorDriver::Sim));
            let formats: Vec<_> = cameras.iter().map(|camera| camera.source.format()).collect();
            let plan = plan_for(&bench, &formats, !options.lockstep, progress)?;
            if options.filmed {
                cameras
                    .iter_mut()
                    .zip(simulated::film(&bench, &plan)?)
                    .for_each(|(camera, movie)| camera.source = Box::new(movie));
            }
            config.optics.diameter_m = bench.diameter_m();
            config.optics.wavelength_nm = Some(bench.wavelength_nm());
            for number in 0..mirrors.len() {
                let (mirror, part) = (config.mirror_at_mut(number), bench.part(0, number));
                (mirror.metres_per_unit, mirror.coupling) = (part.metres_per_unit(), part.coupling());
            }
            let setup = Setup { config, plan, disturbance: None };
            rig = options.out.as_ref().map(|folder| save_rig(folder, &setup)).transpose()?;
        }
        panel.set_light(options.light);
        let service = Service { rig, ..Service::default() };
        Ok(Self { options, period_ns, cameras, mirrors, panel, last_command: None, refused: 0, service })
    }

    /// The rig that was written for the controller.
    pub fn rig(&self) -> Option<&PathBuf> {
        self.service.rig.as_ref()
    }

    /// Serves until it is stopped or has done what it was asked. `meanwhile` is called before each frame.
    pub fn run(mut self, stop: &AtomicBool, mut meanwhile: impl FnMut(&Panel)) -> Result<Service> {
        let (origin_ns, mut period, mut answered) = (clock::now_ns(), 0, false);
        while !stop.load(Relaxed) && !self.is_over(clock::now_ns() - origin_ns) {
            meanwhile(&self.panel);
            if let Some(score) = self.panel.score() {
                self.service.best_strehl =
                    Some(self.service.best_strehl.map_or(score.latest, |best| best.max(score.latest)));
            }
            let moment = if self.options.lockstep { self.service.frames } else { period };
            let exposures =
                self.cameras.iter_mut().map(|camera| camera.expose(moment)).collect::<Result<Vec<_>>>()?;
            let exposure = exposures[0];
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
                Exposure::Taken => {
                    let taken = self
                        .cameras
                        .iter_mut()
                        .zip(exposures)
                        .filter(|(_, exposure)| *exposure == Exposure::Taken);
                    taken.for_each(|(camera, _)| camera.publish(self.service.frames, due_ns));
                }
                Exposure::Withheld => _ = clock::wait_until(due_ns),
                Exposure::Ended => break,
            }
            self.service.frames += u64::from(exposure == Exposure::Taken);
            let patience_ns = if answered { ANSWER_NS } else { self.period_ns.min(ANSWER_NS) };
            answered = self.listen(if self.options.lockstep { patience_ns } else { 0 })?;
            // Periods that have gone by are forfeited, not made up in a burst.
            period = (period + 1).max((clock::now_ns() - origin_ns) / self.period_ns);
        }
        let mut mirror_counts = BTreeMap::from([("refused_commands".into(), self.refused)]);
        for counter in self.mirrors.iter().flat_map(|mirror| mirror.input.counters()) {
            *mirror_counts.entry(counter.name().into()).or_default() += counter.get();
        }
        Ok(Service {
            rate_hz: self.service.frames as f64 * 1e9 / (clock::now_ns() - origin_ns) as f64,
            mirror_counts,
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

    /// Gives each mirror its newest command, and waits up to `patience_ns` until all have one. Returns whether any came.
    fn listen(&mut self, patience_ns: u64) -> Result<bool> {
        let (since_ns, frames) = (clock::now_ns(), self.service.frames);
        let mut waiting: Vec<_> =
            self.mirrors.iter().map(|mirror| !matches!(mirror.input, CommandInput::None)).collect();
        let mut has_come = false;
        loop {
            for (served, is_waiting) in
                self.mirrors.iter_mut().zip(&mut waiting).filter(|(_, is_waiting)| **is_waiting)
            {
                if served.input.receive(&mut served.command)? {
                    self.refused += u64::from(served.mirror.send(&served.command).is_err());
                    (*is_waiting, has_come) = (false, true);
                }
            }
            if has_come && !waiting.contains(&true) || clock::now_ns() - since_ns >= patience_ns {
                break;
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        if !has_come {
            let is_long_ago = |&mut (then_ns, then): &mut (u64, u64)| {
                since_ns - then_ns > SILENCE_NS && frames - then > SILENT_FRAMES
            };
            if self.last_command.take_if(is_long_ago).is_some() {
                self.lose_controller();
            }
            return Ok(false);
        }
        if self.last_command.replace((clock::now_ns(), frames)).is_none() {
            tracing::info!("commands are coming");
        }
        self.service.commands += 1;
        self.service.tripped = false;
        Ok(true)
    }

    fn lose_controller(&mut self) {
        self.service.tripped = !self
            .mirrors
            .iter()
            .flat_map(|mirror| mirror.command.iter().zip(&mirror.safe))
            .all(|(last, safe)| (last - safe).abs() <= PARKED_WITHIN);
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
fn spell_out(mirror: &mut MirrorConfig, actuators: usize) {
    mirror.actuators = Some(actuators);
    mirror.min.get_or_insert(Values::Uniform(-1.0));
    mirror.max.get_or_insert(Values::Uniform(1.0));
    mirror.slew.get_or_insert(0.2);
}
