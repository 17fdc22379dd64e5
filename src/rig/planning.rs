//! What can be made of a configuration without opening a device: its frames' format, its plan, its movie.

use strehl_hw::{FrameFormat, FrameSource, PixelType};
use strehl_sim::Movie;

use super::simulated::{self, PokeProgress, sites_of};
use crate::config::{CameraDriver, Config, Values, key};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{ImageReader, reserve};
use crate::pipeline::{Measured, Plan, Sites, Supplied};
use crate::telemetry::Cube;

const SEEDED_FRAMES: usize = 64;

/// The format of a rig's frames, without opening its camera.
pub fn nominal_format(config: &Config) -> Result<FrameFormat> {
    let camera = &config.camera;
    if camera.driver == Some(CameraDriver::Sim)
        || camera.driver == Some(CameraDriver::Movie) && camera.file.is_none() && !config.sensor.has_sites()
    {
        return Ok(config.sim.layout()?.format);
    }
    if let Some(file) = &camera.file {
        return Ok(Cube::open(file).about(key::camera::file.name)?.format());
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

/// Loads the plan, with a seeded matrix where a simulated rig has none.
pub fn seeded_plan(config: &Config, format: FrameFormat) -> Result<Plan> {
    let camera = &config.camera;
    let (width, height) = (camera.width.unwrap_or(format.width), camera.height.unwrap_or(format.height));
    ensure!(
        (width, height) == (format.width, format.height),
        "camera.height x camera.width is {height} x {width}, but the frames are {} x {}",
        format.height,
        format.width
    );
    let mut supplied = Supplied { actuators: config.mirror.actuators, ..Supplied::default() };
    if camera.driver == Some(CameraDriver::Sim)
        || camera.driver == Some(CameraDriver::Movie) && !config.sensor.has_sites()
    {
        let layout = config.sim.layout()?;
        ensure!(
            (layout.format.width, layout.format.height) == (width, height),
            "the frames are {height} x {width}, but sim.frame_px is {}",
            layout.format.width
        );
        let (sites, actuators) = (Some(sites_of(layout.sites)), Some(layout.positions.len()));
        supplied =
            Supplied { sites, actuators, positions: Some(layout.positions), seed: Some(config.sim.seed) };
    }
    Plan::load(config, format, supplied)
}

/// Loads the plan, and calibrates it on the simulated bench if the rig is one.
pub fn plan_for(config: &Config, format: FrameFormat, paced: bool, progress: PokeProgress) -> Result<Plan> {
    let mut plan = seeded_plan(config, format)?;
    if config.camera.driver == Some(CameraDriver::Sim) {
        plan.set_pixel(config.sim.pixel);
        simulated::calibrate(config, &mut plan, paced, progress)?;
        plan.set_pixel(format.pixel);
    }
    plan.report_rounding();
    add_modal_law(config, &mut plan)?;
    Ok(plan)
}

/// Gives a plan the modal law that the rig asks for. A seeded matrix has no modes, so it gets some that stand in.
pub fn add_modal_law(config: &Config, plan: &mut Plan) -> Result<()> {
    if config.modal.is_on() && config.control.matrix.is_none() && plan.measured.modes.is_none() {
        let count = config.modal.count.unwrap_or(usize::MAX).min(plan.most_modes());
        plan.measured = Measured::seeded(count, plan, config.sim.seed)?;
    }
    plan.load_modal_law(config)
}

/// Reads `camera.file` into memory, or else makes seeded frames.
pub fn movie(config: &Config, plan: &Plan) -> Result<Movie> {
    let geometry = &plan.sensor().geometry;
    let format = geometry.format;
    let Some(file) = &config.camera.file else {
        let sites = &match geometry.sites.clone() {
            Sites::Windows(windows) => strehl_sim::Sites::Windows(windows),
            Sites::Pupils(points) => strehl_sim::Sites::Pupils(points),
        };
        return Ok(Movie::seeded(
            format,
            sites,
            SEEDED_FRAMES.min((1 << 28) / format.bytes()),
            config.sim.seed,
        ));
    };
    let mut cube = Cube::open(file)?;
    drop(reserve::<u8>(cube.frames as usize * format.bytes()).about(key::camera::file.name)?);
    let mut words = vec![0u32; format.bytes().div_ceil(4)];
    let pixels = &mut bytemuck::cast_slice_mut(&mut words)[..format.bytes()];
    let frames = (0..cube.frames).map(|frame| cube.expose(frame, pixels).map(|_| pixels.to_vec()));
    Ok(Movie::new(format, frames.collect::<Result<_, _>>()?))
}
