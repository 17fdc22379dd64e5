//! The packet of `/v1/setup`, which gives another program the rig and the matrix that a loop is using now.

use serde::{Deserialize, Serialize};

use super::packet::Packet;
use crate::config::Config;
use crate::error::{About, Error, Result};
use crate::pipeline::Stamp;
use crate::rig::InForce;
use crate::telemetry::Setup;

#[derive(Serialize, Deserialize)]
struct SetupHeader {
    /// The text of a `rig.toml` that has every live change, and absolute paths.
    rig: String,
    frame: Option<[usize; 2]>,
    geometry: Option<String>,
    centroid: Option<String>,
    slopes: usize,
    actuators: usize,
    positions: Option<Vec<[f32; 2]>>,
    disturbed: bool,
}

pub fn encode(Setup { config, plan, .. }: &Setup, disturbed: bool) -> Result<Vec<u8>> {
    let mut config = config.clone();
    let Stamp { frame, geometry, centroid, .. } = Stamp::of_slopes(plan.sensor());
    config.visit_files(|_, path| {
        *path = std::path::absolute(&*path)?;
        Ok(())
    })?;
    let header = SetupHeader {
        rig: config.to_text()?,
        frame,
        geometry,
        centroid,
        slopes: plan.slopes(),
        actuators: plan.actuators(),
        positions: plan.mirror().limits.positions.clone(),
        disturbed,
    };
    let mut packet = Packet::default();
    packet.add("matrix", &[header.actuators, header.slopes], plan.matrix.values());
    packet.finish(serde_json::to_value(header)?)
}

pub fn decode(packet: &[u8]) -> Result<InForce> {
    let damaged = || Error::new("the loop's setup is cut short or damaged");
    let (line, body) =
        packet.split_at(packet.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)? + 1);
    let SetupHeader { rig, frame, geometry, centroid, slopes, actuators, positions, disturbed } =
        serde_json::from_slice(line).about("the loop's setup")?;
    let matrix = body.as_chunks().0.get(..actuators.saturating_mul(slopes)).ok_or_else(damaged)?;
    Ok(InForce {
        config: Config::parse(&rig, "".as_ref()).about("the loop's rig")?,
        stamp: Stamp { frame, geometry, centroid, actuators: Some(actuators), ..Stamp::default() },
        slopes,
        actuators,
        positions,
        disturbed,
        matrix: matrix.iter().copied().map(f32::from_le_bytes).collect(),
    })
}
