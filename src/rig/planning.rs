//! What can be made of a configuration without opening a device: its frames' format, its plan, its movie.

use strehl_hw::{FrameFormat, FrameSource, PixelType};
use strehl_sim::Movie;

use super::simulated::{self, PokeProgress, sites_of};
use crate::config::{CameraDriver, Config, Values, in_part, key};
use crate::error::{About, Error, Result, ensure};
use crate::formats::{ImageReader, reserve};
use crate::pipeline::{Measured, Offloads, Plan, SensorPlan, Sites, Supplied};
use crate::telemetry::Cube;

const SEEDED_FRAMES: usize = 64;

/// The format of each camera's frames, without opening any.
pub fn nominal_formats(config: &Config) -> Result<Vec<FrameFormat>> {
    let format = |(camera, name)| in_part("cameras", name, nominal_format(&config.camera_part(camera)));
    config.camera_names().into_iter().enumerate().map(format).collect()
}

/// The same for a rig with one camera.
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

/// What a rig with one of each knows of itself beyond its files. A simulated one has a seed for its matrix.
fn supplied(config: &Config, format: FrameFormat) -> Result<Supplied> {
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
    Ok(supplied)
}

/// Loads the plan, with a seeded matrix where a simulated rig has none.
pub fn seeded_plan(config: &Config, formats: &[FrameFormat]) -> Result<Plan> {
    let (sensors, mirrors) = (config.sensor_names(), config.mirror_names());
    let mut entries = vec![Supplied::default(); sensors.len().max(mirrors.len())];
    for (number, entry) in entries.iter_mut().enumerate() {
        let (sensor, mirror) = (number.min(sensors.len() - 1), number.min(mirrors.len() - 1));
        *entry = in_part(
            "sensors",
            sensors[sensor],
            supplied(&config.part(sensor, mirror), formats[config.camera_of(sensor)]),
        )?;
    }
    if entries[0].seed.is_some() {
        config.check_simulated_parts()?;
    }
    Plan::load_parts(config, formats, &entries)
}

/// Loads the plan, and calibrates it on the simulated bench if the rig is one.
pub fn plan_for(
    config: &Config,
    formats: &[FrameFormat],
    paced: bool,
    progress: PokeProgress,
) -> Result<Plan> {
    let mut plan = seeded_plan(config, formats)?;
    if config.is_simulated() {
        simulated::calibrate(config, &mut plan, paced, progress)?;
    }
    plan.report_rounding();
    add_laws(config, &mut plan)?;
    Ok(plan)
}

/// Gives a plan what the rig asks for beyond the integrator. A seeded matrix has no modes and no interaction matrix, so
/// it gets some that stand in.
pub fn add_laws(config: &Config, plan: &mut Plan) -> Result<()> {
    let is_seeded =
        config.control.matrix.is_none() && plan.measured.modes.is_none() && plan.open_loop.is_none();
    if is_seeded && plan.offloads.matrix.is_empty() {
        plan.offloads.matrix = vec![0.0; Offloads::rows(plan) * plan.actuators()].into();
    }
    if config.modal.is_on() && is_seeded {
        let count = config.modal.count.unwrap_or(usize::MAX).min(plan.most_modes());
        plan.measured = Measured::seeded(count, plan, config.sim.seed)?;
    }
    plan.load_laws(config, (is_seeded && !config.is_simulated()).then_some(config.sim.seed))
}

/// A movie for each camera.
pub fn movies(config: &Config, plan: &Plan) -> Result<Vec<Movie>> {
    let first_reader = |camera| plan.sensors.iter().position(|sensor| sensor.camera == camera);
    let of_sensor = |sensor| movie(&config.part(sensor, 0), &plan.sensors[sensor]);
    (0..).map_while(first_reader).map(of_sensor).collect()
}

/// Reads `camera.file` into memory, or else makes seeded frames.
fn movie(config: &Config, sensor: &SensorPlan) -> Result<Movie> {
    let geometry = &sensor.geometry;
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
            config.sim.seed.wrapping_add(sensor.camera as u64),
        ));
    };
    let mut cube = Cube::open(file)?;
    drop(reserve::<u8>(cube.frames as usize * format.bytes()).about(key::camera::file.name)?);
    let mut words = vec![0u32; format.bytes().div_ceil(4)];
    let pixels = &mut bytemuck::cast_slice_mut(&mut words)[..format.bytes()];
    let frames = (0..cube.frames).map(|frame| cube.expose(frame, pixels).map(|_| pixels.to_vec()));
    Ok(Movie::new(format, frames.collect::<Result<_, _>>()?))
}
