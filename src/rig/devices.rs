//! Opens the camera and the mirror that a configuration names.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use strehl_hw::{Camera, Delivery, FrameSource, Mirror, NullMirror, PacedCamera, Pacing, SteppedCamera};
use strehl_sim::{Bench, Panel, Timing};

use super::simulated::{self, PokeProgress};
use super::{Drivers, drivers, movie, nominal_format, plan_for};
use crate::config::{CameraDriver, Config, MirrorDriver};
use crate::error::{Error, Result, ensure};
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
    pub camera: Box<dyn Camera>,
    pub mirror: Box<dyn Mirror>,
    /// A simulated bench's panel, which switches its lamps and knows its true wavefront.
    pub panel: Option<Panel>,
    pub cores: Cores,
    pub paced: bool,
    /// Whether the matrix consists of random numbers.
    pub seeded_matrix: bool,
}

fn play(
    source: impl FrameSource + 'static,
    config: &Config,
    cores: Option<&Cores>,
    expose_ahead: bool,
) -> Result<Box<dyn Camera>> {
    let camera = &config.camera;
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
    pacing.core = cores.camera;
    pacing.expose_ahead = expose_ahead;
    Ok(Box::new(PacedCamera::new(source, pacing)?))
}

/// Checks that the rig's camera and mirror go together, and returns the camera's driver.
fn camera_driver(config: &Config) -> Result<CameraDriver> {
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
            CameraDriver::Sim => Self::simulate(config, None),
            CameraDriver::Movie => Err(Error::new("camera.driver is \"movie\", whose frames cannot respond")
                .help("name a real camera, or \"sim\"")),
            _ => {
                let camera = drivers::camera(config, own, config.camera.core)?;
                Ok(Self { camera, mirror: drivers::mirror(config, own)?, panel: None })
            }
        }
    }

    /// Builds the simulated bench. It is paced if `cores` is given, and otherwise in lockstep.
    fn simulate(config: &Config, cores: Option<&Cores>) -> Result<Self> {
        let expose_ahead = config.camera.readout_us > 0.0;
        let timing = if cores.is_some() { Timing::Paced { expose_ahead } } else { Timing::Lockstep };
        let Bench { sensor, mirror, panel } = Bench::new(&config.sim, config.r#loop.period(), timing)?;
        let mirror: Option<Box<dyn Mirror>> =
            (config.mirror.driver != Some(MirrorDriver::None)).then(|| Box::new(mirror) as _);
        Ok(Self { camera: play(sensor, config, cores, expose_ahead)?, mirror, panel: Some(panel) })
    }
}

impl OpenRig {
    /// Opens the devices, and builds the plan. `config` has been completed from its calibration folder.
    pub fn open(config: Config, pace: Pace, own: &Drivers, progress: PokeProgress) -> Result<Self> {
        let (driver, paced) = (camera_driver(&config)?, pace != Pace::Lockstep);
        Cores::choose(&config)?;
        let reserve = || if paced { Cores::reserve(&config) } else { Ok(Cores::floating(&config)) };
        let (plan, cores, devices);
        if driver.is_simulated() {
            plan = plan_for(&config, nominal_format(&config)?, paced, progress)?;
            let filmed = match (driver, pace) {
                (CameraDriver::Movie, _) => Some(movie(&config, &plan)?),
                (_, Pace::Filmed) => Some(simulated::film(&config, &plan)?),
                _ => None,
            };
            cores = reserve()?;
            let pinned = paced.then_some(&cores);
            devices = match filmed {
                Some(movie) => {
                    Devices { camera: play(movie, &config, pinned, false)?, mirror: None, panel: None }
                }
                None => Devices::simulate(&config, pinned)?,
            };
        } else {
            ensure!(paced, "--lockstep needs a simulated camera: a real one does not wait for the loop");
            cores = reserve()?;
            let camera = drivers::camera(&config, own, cores.camera)?;
            // Every file is checked before the mirror is opened.
            plan = plan_for(&config, camera.ring().format(), paced, progress)?;
            devices = Devices { camera, mirror: drivers::mirror(&config, own)?, panel: None };
        }
        if paced && cores.workers.contains(&None) {
            tracing::warn!(
                "there are not enough cores for loop.workers, so the workers will take turns and be slow"
            );
        }
        let Devices { camera, mirror, panel } = devices;
        let mirror = mirror.unwrap_or_else(|| Box::new(NullMirror::new(plan.actuators())));
        let seeded_matrix = driver == CameraDriver::Movie && config.control.matrix.is_none();

        Ok(Self { config, plan, camera, mirror, panel, cores, paced, seeded_matrix })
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
    let is_real = config.mirror.driver.is_some_and(|driver| !driver.is_simulated());
    let early = is_real.then(&stop_flag).transpose()?;
    Ok((open(config)?, early.map_or_else(stop_flag, Ok)?))
}
