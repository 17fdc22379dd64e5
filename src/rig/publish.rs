//! Publishes the loop's frames, slopes and commands as milk streams, for the viewers that people have.
//!
//! A thread of its own writes them from a tap, so a reader can cost the loop nothing.

use strehl_hw::milk::StreamWriter;
use strehl_hw::{FrameFormat, PixelType};

use super::drivers::milk;
use crate::config::{Config, key};
use crate::error::{About, Result};
use crate::pipeline::Plan;
use crate::realtime::{Fate, Sampling, Tap, tap};

/// How far the thread may fall behind before it loses frames.
const RECORDS: usize = 32;

/// Makes the streams that `milk.publish` asks for. The thread ends when the tap is dropped.
pub fn start(config: &Config, plan: &Plan) -> Result<Option<Tap>> {
    const KEY: &str = key::milk::publish.name;
    let Some(prefix) = &config.milk.publish else { return Ok(None) };
    let create = |suffix: &str, format| {
        let path = milk::path(config, KEY, &format!("{prefix}_{suffix}"))?;
        StreamWriter::create(&path, format, 1, &config.milk.version).about(KEY)
    };
    let floats = |height, width| FrameFormat { width, height, pixel: PixelType::F32 };
    // Of several cameras, the first is shown. Several sensors' slopes lie end to end, as do several mirrors' commands.
    let (geometry, map) = (
        &plan.sensors.iter().find(|sensor| sensor.camera == 0).expect("a sensor reads each camera").geometry,
        plan.mirrors[0].limits.map.clone(),
    );
    let (grid, bytes) =
        (milk::grid(map.filter(|_| plan.mirrors.len() == 1), plan.actuators()), geometry.format.bytes());
    let slope_rows = if plan.sensors.len() == 1 { geometry.per_site() } else { 1 };
    let mut frames = create("frame", geometry.format)?;
    let mut slopes = create("slopes", floats(slope_rows, plan.slopes() / slope_rows))?;
    let mut commands = create("command", floats(grid.height, grid.width))?;

    let every = config.milk.publish_every;
    let (tap, mut reader) =
        tap(plan, Sampling { pixels: true, every, state_every: u64::MAX, records: RECORDS, patient: false })?;
    let mut shape = vec![0f32; grid.height * grid.width];
    let publish = move || {
        while let Some(record) = reader.next(|| ()) {
            if record.tick.fate == Fate::Measured {
                frames.publish(&record.pixels[..bytes]);
                slopes.publish(bytemuck::cast_slice(&record.slopes));
            }
            if record.tick.sent {
                grid.cells.iter().zip(&record.sent).for_each(|(&cell, &value)| shape[cell] = value);
                commands.publish(bytemuck::cast_slice(&shape));
            }
            reader.recycle(record);
        }
    };
    std::thread::Builder::new().name("strehl-publish".into()).spawn(publish).about(KEY)?;
    Ok(Some(tap))
}
