//! Opens the camera and the mirror that a configuration names.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use strehl_hw::{
    Camera, Delivery, Device, DeviceError, Exposure, FrameFormat, FrameSource, Mirror, NullMirror,
    PacedCamera, Pacing, SteppedCamera,
};
use strehl_sim::{Instrument, Panel, Timing};

use super::simulated::{self, PokeProgress};
use super::{Drivers, drivers, movies, nominal_formats, plan_for};
use crate::config::{CameraDriver, Config, MirrorDriver, in_part};
use crate::error::{About, Error, Result, ensure};
use crate::pipeline::Plan;
use crate::realtime::Cores;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Each frame is made when the loop asks for it.
    Lockstep,
    /// Frames come at `loop.rate_hz`.
    Clock,
    /// As `Clock`, but a simulated bench is filmed first, so that no frame waits for the simulator.
    Filmed,
}

/// Everything that a loop is made from. Nothing has been sent to the mirror.
pub struct OpenRig {
    pub config: Config,
    pub plan: Plan,
    pub cameras: Vec<Box<dyn Camera>>,
    pub mirrors: Vec<Box<dyn Mirror>>,
    /// A simulated bench's panel, which switches its lamps and knows its true wavefront.
    pub panel: Option<Panel>,
    pub cores: Cores,
    pub paced: bool,
    /// Whether the matrix consists of random numbers.
    pub seeded_matrix: bool,
}

/// A source that has a frame only in one of so many periods.
struct EveryNth<S> {
    source: S,
    every: u64,
}

impl<S: FrameSource> FrameSource for EveryNth<S> {
    fn device(&self) -> Device {
        self.source.device()
    }

    fn format(&self) -> FrameFormat {
        self.source.format()
    }

    fn expose(&mut self, period: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        if period.is_multiple_of(self.every) {
            self.source.expose(period, pixels)
        } else {
            Ok(Exposure::Withheld)
        }
    }
}

fn play(
    source: impl FrameSource + 'static,
    (config, number): (&Config, usize),
    cores: Option<&Cores>,
    expose_ahead: bool,
) -> Result<Box<dyn Camera>> {
    let camera = config.camera_at(number);
    let delivery = Delivery {
        readout: camera.readout,
        blocks: if camera.readout_us > 0.0 { camera.readout_blocks } else { 1 },
    };
    let Some(cores) = cores else { return Ok(Box::new(SteppedCamera::new(source, delivery)?)) };
    let mut pacing = Pacing::every(config.r#loop.period());
    pacing.delivery = delivery;
    pacing.readout_time = Duration::from_secs_f64(camera.readout_us / 1e6);
    pacing.slots = camera.slots;
    pacing.landing = camera.landing;
    pacing.core = cores.of_camera(number);
    pacing.expose_ahead = expose_ahead;
    Ok(Box::new(PacedCamera::new(EveryNth { source, every: camera.every.unwrap_or(1).into() }, pacing)?))
}

/// Checks that the rig's cameras and mirrors go together, and returns the first camera's driver.
fn camera_driver(config: &Config) -> Result<CameraDriver> {
    let first = in_part("cameras", config.camera_names()[0], driver_of_pair(&config.camera_part(0)))?;
    for (number, name) in config.cameras.keys().enumerate() {
        let own = driver_of_pair(&config.camera_part(number)).about(format_args!("cameras.{name}"))?;
        ensure!(
            own == first || !(own.is_simulated() || first.is_simulated()),
            "the cameras must be all real, all \"sim\" or all \"movie\", and cameras.{name} differs from the first"
        );
    }
    for (number, name) in config.mirrors.keys().enumerate() {
        driver_of_pair(&config.part(0, number)).about(format_args!("mirrors.{name}"))?;
    }
    Ok(first)
}

fn driver_of_pair(config: &Config) -> Result<CameraDriver> {
    let driver = config.camera.driver.ok_or_else(|| {
        Error::new("camera.driver is not set")
            .help("`strehl devices` lists the drivers; or use `strehl replay` on a file of frames")
    })?;
    ensure!(
        driver == CameraDriver::Sim || config.mirror.driver != Some(MirrorDriver::Sim),
        "mirror.driver = \"sim\" needs camera.driver = \"sim\""
    );
    ensure!(
        !driver.is_simulated() || config.mirror.driver.is_none_or(MirrorDriver::is_simulated),
        "mirror.driver names a real mirror, which is never driven from a simulator or a movie: their frames cannot respond to it";
        "name a real camera, or set mirror.driver = \"none\""
    );
    ensure!(
        driver == CameraDriver::Movie || config.camera.file.is_none(),
        "camera.file needs camera.driver = \"movie\""
    );
    Ok(driver)
}

/// A rig's camera and mirror, for work that has no plan yet. Nothing has been sent to the mirror.
pub struct Devices {
    /// The camera, which has not yet been started.
    pub camera: Box<dyn Camera>,
    /// The mirror, if the rig has one.
    pub mirror: Option<Box<dyn Mirror>>,
    /// A simulated bench's panel, which switches its lamps and knows its true wavefront.
    pub panel: Option<Panel>,
}

impl Devices {
    /// Opens the devices. A simulated bench runs in lockstep, and a real camera runs free.
    pub fn open(config: &Config, own: &Drivers) -> Result<Self> {
        match camera_driver(config)? {
            CameraDriver::Sim => {
                let (mut cameras, mut mirrors, panel) = simulate(config, None)?;
                Ok(Self { camera: cameras.remove(0), mirror: mirrors.remove(0), panel })
            }
            CameraDriver::Movie => Err(Error::new("camera.driver is \"movie\", whose frames cannot respond")
                .help("name a real camera, or \"sim\"")),
            _ => {
                let camera = drivers::camera(config, own, config.camera.core)?;
                Ok(Self { camera, mirror: drivers::mirror(config, own)?, panel: None })
            }
        }
    }
}

/// A rig's cameras, those of its mirrors that have a device, and a simulated bench's panel.
type AllDevices = (Vec<Box<dyn Camera>>, Vec<Option<Box<dyn Mirror>>>, Option<Panel>);

/// Builds the simulated bench. It is paced if `cores` is given, and otherwise in lockstep.
fn simulate(config: &Config, cores: Option<&Cores>) -> Result<AllDevices> {
    let expose_ahead = config.camera_at(0).readout_us > 0.0;
    let timing = if cores.is_some() { Timing::Paced { expose_ahead } } else { Timing::Lockstep };
    let Instrument { sensors, mirrors, panel } =
        Instrument::new(&config.sim, config.r#loop.period(), timing)?;
    let cameras = sensors
        .into_iter()
        .enumerate()
        .map(|(number, sensor)| play(sensor, (config, number), cores, expose_ahead));
    let mirrors = mirrors
        .into_iter()
        .zip(config.all_mirrors())
        .map(|(mirror, own)| (own.driver != Some(MirrorDriver::None)).then(|| Box::new(mirror) as _));
    Ok((cameras.collect::<Result<_>>()?, mirrors.collect(), Some(panel)))
}

/// Opens each of a rig's real mirrors. Nothing is sent to them.
pub(super) fn open_mirrors(config: &Config, own: &Drivers) -> Result<Vec<Option<Box<dyn Mirror>>>> {
    let open = |(number, name)| in_part("mirrors", name, drivers::mirror(&config.part(0, number), own));
    config.mirror_names().into_iter().enumerate().map(open).collect()
}

impl OpenRig {
    /// Opens the devices, and builds the plan. `config` has been completed from its calibration folder.
    pub fn open(mut config: Config, pace: Pace, own: &Drivers, progress: PokeProgress) -> Result<Self> {
        let (driver, paced) = (camera_driver(&config)?, pace != Pace::Lockstep);
        Cores::choose(&config)?;
        let reserve =
            |config: &Config| if paced { Cores::reserve(config) } else { Ok(Cores::floating(config)) };
        let (plan, cores, devices): (_, _, AllDevices);
        if driver.is_simulated() {
            plan = plan_for(&config, &nominal_formats(&config)?, paced, progress)?;
            let filmed = match (driver, pace) {
                (CameraDriver::Movie, _) => Some(movies(&config, &plan)?),
                (_, Pace::Filmed) => Some(simulated::film(&config, &plan)?),
                _ => None,
            };
            cores = reserve(&config)?;
            let pinned = paced.then_some(&cores);
            devices = match filmed {
                Some(movies) => {
                    let cameras = movies
                        .into_iter()
                        .enumerate()
                        .map(|(number, movie)| play(movie, (&config, number), pinned, false));
                    (cameras.collect::<Result<_>>()?, plan.mirrors.iter().map(|_| None).collect(), None)
                }
                None => simulate(&config, pinned)?,
            };
        } else {
            ensure!(paced, "--lockstep needs a simulated camera: a real one does not wait for the loop");
            cores = reserve(&config)?;
            let open = |(number, name)| {
                in_part(
                    "cameras",
                    name,
                    drivers::camera(&config.camera_part(number), own, cores.of_camera(number)),
                )
            };
            let cameras =
                config.camera_names().into_iter().enumerate().map(open).collect::<Result<Vec<_>>>()?;
            // Every file is checked before a mirror is opened, unless its driver must first tell how the matrix divides.
            let lacks_count =
                config.mirrors.values().any(|mirror| mirror.actuators.is_none() && mirror.map.is_none());
            let early = lacks_count.then(|| open_mirrors(&config, own)).transpose()?;
            for (stated, mirror) in config.mirrors.values_mut().zip(early.iter().flatten()) {
                stated.actuators = stated.actuators.or(mirror.as_ref().map(|mirror| mirror.actuators()));
            }
            plan = plan_for(
                &config,
                &cameras.iter().map(|camera| camera.ring().format()).collect::<Vec<_>>(),
                paced,
                progress,
            )?;
            devices = (cameras, early.map_or_else(|| open_mirrors(&config, own), Ok)?, None);
        }
        if paced && cores.workers.contains(&None) {
            tracing::warn!(
                "there are not enough cores for loop.workers, so the workers will take turns and be slow"
            );
        }
        let (cameras, mirrors, panel) = devices;
        let mirrors = mirrors
            .into_iter()
            .zip(plan.mirrors.iter())
            .map(|(mirror, own)| mirror.unwrap_or_else(|| Box::new(NullMirror::new(own.rows.len()))))
            .collect();
        let seeded_matrix = driver == CameraDriver::Movie && config.control.matrix.is_none();

        Ok(Self { config, plan, cameras, mirrors, panel, cores, paced, seeded_matrix })
    }
}

/// Opens a rig's devices, and asks `stop_flag` for the flag that interrupts the work on them.
///
/// Asking may turn a signal from the end of the process into a request to stop. So it is left until the devices
/// are open, unless the mirror is real: that must be released even if the signal comes while it is being opened.
pub fn open_interruptibly<T>(
    config: Config,
    stop_flag: impl Fn() -> Result<Arc<AtomicBool>>,
    open: impl FnOnce(Config) -> Result<T>,
) -> Result<(T, Arc<AtomicBool>)> {
    let is_real =
        config.all_mirrors().any(|mirror| mirror.driver.is_some_and(|driver| !driver.is_simulated()));
    let early = is_real.then(&stop_flag).transpose()?;
    Ok((open(config)?, early.map_or_else(stop_flag, Ok)?))
}
