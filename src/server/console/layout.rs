//! The layout packet, which tells a viewer what seldom changes, such as where the sites and the actuators
//! are.

use serde_json::json;

use super::ConsoleFeed;
use super::spectra::window;
use crate::error::Result;
use crate::pipeline::{Correlation, Limits, UNLIMITED};
use crate::rig::LoopHandle;
use crate::server::packet::Packet;
use crate::telemetry::Setup;

/// Suggests the size of a poke: a fortieth of the narrowest actuator range, which is enough to see and far
/// from any limit. Returns `None` if no actuator has a limited range.
fn suggested_poke(limits: &Limits) -> Option<f32> {
    let ranges = limits.max.iter().zip(&limits.min).map(|(max, min)| max - min);
    ranges.filter(|&range| range > 0.0 && range < UNLIMITED / 2.0).reduce(f32::min).map(|range| range / 40.0)
}

/// The name of the array of one of several sensors, cameras or mirrors. The first has the plain name.
pub fn numbered(name: &str, number: usize) -> String {
    if number == 0 { name.into() } else { format!("{name}.{number}") }
}

pub fn layout(
    handle: &LoopHandle,
    Setup { config, plan, .. }: &Setup,
    feed: &ConsoleFeed,
) -> Result<Vec<u8>> {
    let (geometry, limits) = (&plan.sensors[0].geometry, &plan.mirrors[0].limits);
    let flat = plan.flat();
    let driven: Vec<u8> = plan.driven().into_iter().map(u8::from).collect();
    let (mut packet, mut sensors, mut mirrors) = (Packet::default(), Vec::new(), Vec::new());
    for (number, (sensor, name)) in plan.sensors.iter().zip(config.sensor_names()).enumerate() {
        packet.add_table(&numbered("sites", number), sensor.geometry.table());
        if let Some(Correlation { search, scene, .. }) = sensor.estimator.correlation() {
            packet.add(&numbered("scene", number), &[search.height, search.width], scene);
        }
        sensors.push(json!({
            "name": name,
            "sensor": sensor.geometry.kind(),
            "format": sensor.geometry.format,
            "camera": sensor.camera,
            "columns": sensor.columns,
            "sites": sensor.sites,
        }));
    }
    packet.add_list("flat", &flat);
    packet.add_list("driven", &driven);
    for (number, (mirror, name)) in plan.mirrors.iter().zip(config.mirror_names()).enumerate() {
        if let Some(positions) = &mirror.limits.positions {
            packet.add_table(&numbered("positions", number), positions);
        }
        mirrors.push(json!({ "name": name, "rows": mirror.rows, "poke": suggested_poke(&mirror.limits) }));
    }
    packet.finish(json!({
        "kind": "layout",
        "rig": feed.rig,
        "read_only": feed.read_only,
        "format": geometry.format,
        "sensor": geometry.kind(),
        "rate_hz": config.r#loop.rate_hz,
        "bin_hz": config.r#loop.rate_hz / window(config.r#loop.rate_hz) as f64,
        "deadline_us": config.r#loop.deadline_us,
        "paced": handle.is_paced(),
        "has_star": handle.panel().is_some(),
        "poke": suggested_poke(limits),
        "sensors": sensors,
        "mirrors": mirrors,
    }))
}
