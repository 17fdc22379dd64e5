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

pub fn layout(
    handle: &LoopHandle,
    Setup { config, plan, .. }: &Setup,
    feed: &ConsoleFeed,
) -> Result<Vec<u8>> {
    let (geometry, limits) = (&plan.sensor().geometry, &plan.mirror().limits);
    let driven: Vec<u8> = limits.driven().into_iter().map(u8::from).collect();
    let mut packet = Packet::default();
    packet.add_table("sites", geometry.table());
    packet.add_list("flat", &limits.flat);
    packet.add_list("driven", &driven);
    if let Some(positions) = &limits.positions {
        packet.add_table("positions", positions);
    }
    if let Some(Correlation { search, scene, .. }) = plan.sensor().estimator.correlation() {
        packet.add("scene", &[search.height, search.width], scene);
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
    }))
}
