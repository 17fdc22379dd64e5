//! Opens the camera and the mirror that a configuration names.

use std::time::Duration;

use strehl_hw::{
    Camera, Delivery, FrameFormat, FrameSource, Mirror, NullMirror, PacedCamera, Pacing, PixelType,
    SteppedCamera,
};
use strehl_sim::{Bench, Movie, Panel, Timing};

use super::simulated::{self, Progress};
use crate::config::{CameraDriver, Config, MirrorDriver, Values};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{ImageReader, reserve};
use crate::pipeline::{Plan, Supplied};
use crate::realtime::Cores;
use crate::telemetry::Cube;

const SEEDED_FRAMES: usize = 64;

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
pub struct Rig {
    pub config: Config,
    pub plan: Plan,
    pub camera: Box<dyn Camera>,
    pub mirror: Box<dyn Mirror>,
    /// A simulated bench's truth.
    pub panel: Option<Panel>,
    pub cores: Cores,
    pub paced: bool,
    /// The matrix is random numbers.
    pub seeded_matrix: bool,
}

fn has_own_geometry(config: &Config) -> bool {
    config.sensor.subapertures.is_some() || config.sensor.pupils.is_some()
}

/// The format of a rig's frames, without opening its camera.
pub fn nominal_format(config: &Config) -> Result<FrameFormat> {
    let camera = &config.camera;
    if camera.driver == Some(CameraDriver::Sim)
        || camera.driver.is_some() && camera.file.is_none() && !has_own_geometry(config)
    {
        return Ok(config.sim.layout()?.format);
    }
    if let Some(file) = &camera.file {
        return Ok(Cube::open(file).about("camera.file")?.format());
    }
    let pixel = camera.pixel.unwrap_or(PixelType::U16);
    if let Some((width, height)) = camera.width.zip(camera.height) {
        return Ok(FrameFormat { width, height, pixel });
    }
    if let Some(Values::File(dark)) = &config.pixels.dark
        && let [.., height, width] =
            *ImageReader::open(dark).about(format_args!("pixels.dark ({})", dark.display()))?.shape()
    {
        return Ok(FrameFormat { width, height, pixel });
    }
    Err(Error::new("the rig does not say how large its frames are")
        .help("set camera.width and camera.height"))
}

/// The plan, with a seeded matrix where a simulated rig has none.
pub fn seeded_plan(config: &Config, format: FrameFormat) -> Result<Plan> {
    let camera = &config.camera;
    let (width, height) = (camera.width.unwrap_or(format.width), camera.height.unwrap_or(format.height));
    ensure!(
        (width, height) == (format.width, format.height),
        "camera.height x camera.width is {height} x {width}, but the frames are {} x {}",
        format.height,
        format.width
    );
    let mut supplied = Supplied::default();
    if camera.driver == Some(CameraDriver::Sim) || camera.driver.is_some() && !has_own_geometry(config) {
        let layout = config.sim.layout()?;
        ensure!(
            (layout.format.width, layout.format.height) == (width, height),
            "the frames are {height} x {width}, but sim.frame_px is {}",
            layout.format.width
        );
        let (sites, actuators) = (Some(layout.sites), Some(layout.positions.len()));
        supplied =
            Supplied { sites, actuators, positions: Some(layout.positions), seed: Some(config.sim.seed) };
    }
    Plan::load(config, format, supplied)
}

/// The plan, calibrated on the simulated bench if the rig is one.
pub fn plan_for(config: &Config, format: FrameFormat, paced: bool, progress: Progress) -> Result<Plan> {
    let mut plan = seeded_plan(config, format)?;
    if config.camera.driver == Some(CameraDriver::Sim) {
        simulated::calibrate(config, &mut plan, paced, progress)?;
    }
    plan.report_rounding();
    Ok(plan)
}

/// `camera.file` in memory, or else seeded frames.
pub fn movie(config: &Config, plan: &Plan) -> Result<Movie> {
    let (format, sites) = (plan.geometry.format, &plan.geometry.sites);
    let Some(file) = &config.camera.file else {
        return Ok(Movie::seeded(
            format,
            sites,
            SEEDED_FRAMES.min((1 << 28) / format.bytes()),
            config.sim.seed,
        ));
    };
    let mut cube = Cube::open(file)?;
    drop(reserve::<u8>(cube.frames as usize * format.bytes()).about("camera.file")?);
    let mut words = vec![0u32; format.bytes().div_ceil(4)];
    let pixels = &mut bytemuck::cast_slice_mut(&mut words)[..format.bytes()];
    let frames = (0..cube.frames).map(|frame| cube.expose(frame, pixels).map(|_| pixels.to_vec()));
    Ok(Movie::new(format, frames.collect::<Result<_, _>>()?))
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
    (pacing.delivery, pacing.readout_time) = (delivery, Duration::from_secs_f64(camera.readout_us / 1e6));
    (pacing.slots, pacing.core, pacing.expose_ahead) = (camera.slots, cores.camera, expose_ahead);
    Ok(Box::new(PacedCamera::new(source, pacing)?))
}

impl Rig {
    pub fn open(config: Config, pace: Pace, progress: Progress) -> Result<Self> {
        let driver = config.camera.driver.ok_or_else(|| {
            Error::new("camera.driver is not set")
                .help("set it to \"sim\" or \"movie\", or use `strehl replay` on a file of frames")
        })?;
        let (simulated, paced) = (driver == CameraDriver::Sim, pace != Pace::Lockstep);
        ensure!(
            simulated || config.mirror.driver != Some(MirrorDriver::Sim),
            "mirror.driver = \"sim\" needs camera.driver = \"sim\""
        );
        ensure!(!simulated || config.camera.file.is_none(), "camera.file needs camera.driver = \"movie\"");
        Cores::choose(&config)?;
        let plan = plan_for(&config, nominal_format(&config)?, paced, progress)?;
        let filmed = match (simulated, pace) {
            (true, Pace::Filmed) => Some(simulated::film(&config, &plan)?),
            (true, _) => None,
            (false, _) => Some(movie(&config, &plan)?),
        };

        let cores = if paced { Cores::reserve(&config)? } else { Cores::floating(&config) };
        if paced && cores.workers.contains(&None) {
            tracing::warn!(
                "there are not enough cores for loop.workers, so the workers will take turns and be slow"
            );
        }
        let mut mirror: Box<dyn Mirror> = Box::new(NullMirror::new(plan.actuators()));
        let (camera, panel) = match filmed {
            Some(movie) => (play(movie, &config, paced.then_some(&cores), false)?, None),
            None => {
                let expose_ahead = config.camera.readout_us > 0.0;
                let timing = if paced { Timing::Paced { expose_ahead } } else { Timing::Lockstep };
                let bench = Bench::new(&config.sim, config.r#loop.period(), timing)?;
                if config.mirror.driver != Some(MirrorDriver::None) {
                    mirror = Box::new(bench.mirror);
                }
                (play(bench.sensor, &config, paced.then_some(&cores), expose_ahead)?, Some(bench.panel))
            }
        };
        let seeded_matrix = !simulated && config.control.matrix.is_none();
        Ok(Self { config, plan, camera, mirror, panel, cores, paced, seeded_matrix })
    }
}
