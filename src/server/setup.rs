//! The packet of `/v1/setup`, which gives another program the rig and the arrays that a loop is using now.

use serde::{Deserialize, Serialize};
use strehl_hw::FrameFormat;

use super::packet::{ArrayEntry, Packet};
use crate::config::{Config, KEYS, Key, SensorKind, Values, key};
use crate::error::{About, Error, Result};
use crate::pipeline::{Matrix, Plan, Sites, Stamp, Supplied};
use crate::rig::InForce;
use crate::telemetry::Setup;

/// The keys whose arrays follow the matrix and the sites, under their own names.
const ARRAYS: [&Key; 9] = [
    key::pixels::dark,
    key::pixels::flat_field,
    key::sensor::reference,
    key::sensor::offset,
    key::sensor::scene,
    key::mirror::flat,
    key::mirror::safe,
    key::mirror::min,
    key::mirror::max,
];

#[derive(Serialize, Deserialize)]
struct SetupHeader {
    /// The text of a `rig.toml` that has every live change, and absolute paths.
    rig: String,
    frame: Option<[usize; 2]>,
    format: FrameFormat,
    sensor: SensorKind,
    geometry: Option<String>,
    centroid: Option<String>,
    slopes: usize,
    actuators: usize,
    positions: Option<Vec<[f32; 2]>>,
    disturbed: bool,
    #[serde(skip_serializing)]
    arrays: Vec<ArrayEntry>,
}

pub fn encode(Setup { config, plan, .. }: &Setup, disturbed: bool) -> Result<Vec<u8>> {
    let (mut config, sensor) = (config.clone(), plan.sensor());
    let Stamp { frame, geometry, centroid, .. } = Stamp::of_slopes(sensor);
    config.visit_files(|_, path| {
        *path = std::path::absolute(&*path)?;
        Ok(())
    })?;
    let header = SetupHeader {
        rig: config.to_text()?,
        frame,
        format: sensor.geometry.format,
        sensor: sensor.geometry.kind(),
        geometry,
        centroid,
        slopes: plan.slopes(),
        actuators: plan.actuators(),
        positions: plan.mirror().limits.positions.clone(),
        disturbed,
        arrays: Vec::new(),
    };
    let mut packet = Packet::default();
    packet.add("matrix", &[header.actuators, header.slopes], plan.matrix.values());
    packet.add_table("sites", sensor.geometry.table());
    let modal_keys = KEYS.iter().copied().filter(|key| key.is_modal());
    for (key, (shape, values)) in
        ARRAYS.into_iter().chain(modal_keys).filter_map(|key| Some((key, plan.array(key, &config)?)))
    {
        packet.add(key.name, &shape, values);
    }
    if let Some(weighting) = sensor.estimator.weighting() {
        packet.add(
            key::sensor::weights.name,
            &[header.format.height, header.format.width],
            &weighting.weights,
        );
    }
    packet.finish(serde_json::to_value(header)?)
}

pub fn decode(packet: &[u8]) -> Result<InForce> {
    let damaged = || Error::new("the loop's setup is cut short or damaged");
    let (line, body) =
        packet.split_at(packet.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)? + 1);
    let SetupHeader {
        rig, format, sensor, geometry, slopes, actuators, positions, disturbed, arrays, ..
    } = serde_json::from_slice(line).about("the loop's setup")?;
    let words = |name: &str| arrays.iter().find(|entry| entry.name == name)?.words(body);
    let reals = |name: &str| Some(words(name)?.iter().copied().map(f32::from_le_bytes).collect::<Vec<_>>());
    let list = |key: &Key| reals(key.name).as_deref().map(Values::list);
    let table: Vec<_> = words("sites")
        .ok_or_else(damaged)?
        .as_chunks::<4>()
        .0
        .iter()
        .map(|site| site.map(u32::from_le_bytes))
        .collect();

    // This rig names no file that a live change may have brought.
    let config = Config::parse(&rig, "".as_ref()).about("the loop's rig")?;
    let mut own = Config { control: Default::default(), calibration: Default::default(), ..config.clone() };
    let (pixels, keys, mirror) = (&mut own.pixels, &mut own.sensor, &mut own.mirror);
    [
        pixels.dark,
        pixels.flat_field,
        keys.reference,
        keys.offset,
        keys.scene,
        mirror.flat,
        mirror.safe,
        mirror.min,
        mirror.max,
    ] = ARRAYS.map(list);
    keys.weights = list(key::sensor::weights);
    keys.weight_fwhm_px = None;
    keys.subapertures = None;
    keys.pupils = None;
    mirror.positions = None;
    if sensor == SensorKind::Pixels {
        let mut mask = vec![0.0; format.pixels()];
        for &[x, y, ..] in &table {
            *mask.get_mut(y as usize * format.width + x as usize).ok_or_else(damaged)? = 1.0;
        }
        keys.mask = Some(Values::List(mask));
    }
    let sites =
        Some(if sensor == SensorKind::Pyramid { Sites::Pupils(table) } else { Sites::Windows(table) });
    let supplied =
        Supplied { sites, positions: positions.clone(), actuators: Some(actuators), seed: Some(0) };
    let mut plan = Plan::load(&own, format, supplied).about("the loop's setup")?;
    plan.matrix = Matrix::new(reals("matrix").ok_or_else(damaged)?, slopes, config.control.precision)?.into();
    std::sync::Arc::make_mut(&mut plan.sensor_mut().geometry).identity = geometry;
    std::sync::Arc::make_mut(&mut plan.mirror_mut().limits).positions = positions;
    for entry in &arrays {
        if let Some(key) = Key::named(&entry.name).filter(|key| key.is_modal()) {
            plan.stated_modal.insert(key, entry.shape.clone(), reals(key.name).ok_or_else(damaged)?);
        }
    }
    Ok(InForce { config, plan, disturbed })
}
