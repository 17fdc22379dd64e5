//! The packet of `/v1/setup`, which gives another program the rig and the arrays that a loop is using now.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strehl_hw::FrameFormat;

use super::packet::{ArrayEntry, Packet};
use crate::config::{Config, Key, SensorKind, Values, key};
use crate::error::{About, Error, Result};
use crate::pipeline::{Matrix, MirrorPlan, Plan, SensorPlan, Sites, Stamp, Supplied};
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

#[derive(Clone, Serialize, Deserialize)]
struct SensorHeader {
    frame: Option<[usize; 2]>,
    format: FrameFormat,
    sensor: SensorKind,
    geometry: Option<String>,
    centroid: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct MirrorHeader {
    actuators: usize,
    positions: Option<Vec<[f32; 2]>>,
}

#[derive(Serialize, Deserialize)]
struct SetupHeader {
    /// The text of a `rig.toml` that has every live change, and absolute paths.
    rig: String,
    #[serde(flatten)]
    first_sensor: SensorHeader,
    slopes: usize,
    actuators: usize,
    /// Those of the first mirror.
    positions: Option<Vec<[f32; 2]>>,
    /// Every sensor and every mirror of a rig that names its parts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sensors: Vec<SensorHeader>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    mirrors: Vec<MirrorHeader>,
    disturbed: bool,
    #[serde(skip_serializing)]
    arrays: Vec<ArrayEntry>,
}

fn sites_name(sensor: Option<&str>) -> String {
    sensor.map_or("sites".into(), |name| format!("sensors.{name}.sites"))
}

pub fn encode(Setup { config, plan, .. }: &Setup, disturbed: bool) -> Result<Vec<u8>> {
    let mut config = config.clone();
    config.visit_files(|_, path| {
        *path = std::path::absolute(&*path)?;
        Ok(())
    })?;
    let of_sensor = |sensor: &SensorPlan| {
        let Stamp { frame, geometry, centroid, .. } = Stamp::of_slopes(sensor);
        SensorHeader {
            frame,
            format: sensor.geometry.format,
            sensor: sensor.geometry.kind(),
            geometry,
            centroid,
        }
    };
    let of_mirror = |mirror: &MirrorPlan| MirrorHeader {
        actuators: mirror.rows.len(),
        positions: mirror.limits.positions.clone(),
    };
    let header = SetupHeader {
        rig: config.to_text()?,
        first_sensor: of_sensor(&plan.sensors[0]),
        slopes: plan.slopes(),
        actuators: plan.actuators(),
        positions: plan.mirrors[0].limits.positions.clone(),
        sensors: plan.sensors.iter().filter(|_| config.has_parts()).map(of_sensor).collect(),
        mirrors: plan.mirrors.iter().filter(|_| config.has_parts()).map(of_mirror).collect(),
        disturbed,
        arrays: Vec::new(),
    };
    let mut packet = Packet::default();
    packet.add("matrix", &[header.actuators, header.slopes], plan.matrix.values());
    for (sensor, name) in plan.sensors.iter().zip(config.sensor_names()) {
        packet.add_table(&sites_name(name), sensor.geometry.table());
    }
    let keys = config.keys();
    let listed = ARRAYS.into_iter().flat_map(|plain| keys.iter().filter(move |key| key.plain() == plain));
    for key in listed.chain(keys.iter().filter(|key| key.is_modal())) {
        if let Some((shape, values)) = plan.array(key, &config) {
            packet.add(key.name, &shape, values);
        }
    }
    for (sensor, name) in plan.sensors.iter().zip(config.sensor_names()) {
        let (Some(weighting), format) = (sensor.estimator.weighting(), sensor.geometry.format) else {
            continue;
        };
        packet.add(
            key::sensor::weights.of_part(name).name,
            &[format.height, format.width],
            &weighting.weights,
        );
    }
    packet.finish(serde_json::to_value(header)?)
}

/// The plan that it gives has no offload and no law but the integrator.
pub fn decode(packet: &[u8]) -> Result<InForce> {
    let damaged = || Error::new("the loop's setup is cut short or damaged");
    let (line, body) =
        packet.split_at(packet.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)? + 1);
    let SetupHeader {
        rig,
        first_sensor,
        slopes,
        actuators,
        positions,
        mut sensors,
        mut mirrors,
        disturbed,
        arrays,
    } = serde_json::from_slice(line).about("the loop's setup")?;
    if sensors.is_empty() {
        (sensors, mirrors) = (vec![first_sensor], vec![MirrorHeader { actuators, positions }]);
    }
    let words = |name: &str| arrays.iter().find(|entry| entry.name == name)?.words(body);
    let reals = |name: &str| Some(words(name)?.iter().copied().map(f32::from_le_bytes).collect::<Vec<_>>());
    let config = Config::parse(&rig, "".as_ref()).about("the loop's rig")?;
    if (sensors.len(), mirrors.len()) != (config.sensor_names().len(), config.mirror_names().len()) {
        return Err(damaged());
    }
    let list = |key: &Key, sensor, mirror| {
        reals(config.key_in_part(key, sensor, mirror).name).as_deref().map(Values::list)
    };
    // This rig names no file that a live change may have brought.
    let mut own = Config { control: Default::default(), calibration: Default::default(), ..config.clone() };
    let mut supplied =
        vec![Supplied { seed: Some(0), ..Supplied::default() }; sensors.len().max(mirrors.len())];
    let mut formats = vec![sensors[0].format; config.camera_names().len()];
    for (number, (&SensorHeader { format, sensor, .. }, name)) in
        sensors.iter().zip(config.sensor_names()).enumerate()
    {
        let table: Vec<_> = words(&sites_name(name))
            .ok_or_else(damaged)?
            .as_chunks::<4>()
            .0
            .iter()
            .map(|site| site.map(u32::from_le_bytes))
            .collect();
        let camera = config.camera_of(number);
        let pixels =
            own.cameras.get_index_mut(camera).map_or(&mut own.pixels, |(_, named)| &mut named.pixels);
        let keys = own.sensors.get_index_mut(number).map_or(&mut own.sensor, |(_, named)| named);
        [pixels.dark, pixels.flat_field, keys.reference, keys.offset, keys.scene, ..] =
            ARRAYS.map(|key| list(key, number, 0));
        keys.weights = list(key::sensor::weights, number, 0);
        (keys.weight_fwhm_px, keys.subapertures, keys.pupils) = (None, None, None);
        if sensor == SensorKind::Pixels {
            let mut mask = vec![0.0; format.pixels()];
            for &[x, y, ..] in &table {
                *mask.get_mut(y as usize * format.width + x as usize).ok_or_else(damaged)? = 1.0;
            }
            keys.mask = Some(Values::List(mask));
        }
        supplied[number].sites =
            Some(if sensor == SensorKind::Pyramid { Sites::Pupils(table) } else { Sites::Windows(table) });
        formats[camera] = format;
    }
    for (number, header) in mirrors.iter().enumerate() {
        let mirror = own.mirror_at_mut(number);
        [.., mirror.flat, mirror.safe, mirror.min, mirror.max] = ARRAYS.map(|key| list(key, 0, number));
        mirror.positions = None;
        (supplied[number].actuators, supplied[number].positions) =
            (Some(header.actuators), header.positions.clone());
    }
    let mut plan = Plan::load_parts(&own, &formats, &supplied).about("the loop's setup")?;
    plan.matrix = Matrix::new(reals("matrix").ok_or_else(damaged)?, slopes, config.control.precision)?.into();
    for (sensor, header) in Arc::make_mut(&mut plan.sensors).iter_mut().zip(sensors) {
        Arc::make_mut(&mut sensor.geometry).identity = header.geometry;
    }
    for (mirror, header) in Arc::make_mut(&mut plan.mirrors).iter_mut().zip(mirrors) {
        Arc::make_mut(&mut mirror.limits).positions = header.positions;
    }
    for entry in &arrays {
        if let Some(key) = Key::named(&entry.name).filter(|key| key.is_modal()) {
            plan.stated_modal.insert(key, entry.shape.clone(), reals(key.name).ok_or_else(damaged)?);
        }
    }
    Ok(InForce { config, plan, disturbed })
}
