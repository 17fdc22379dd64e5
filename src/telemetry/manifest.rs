//! `manifest.json`: what a recording holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strehl_hw::FrameFormat;

use crate::engine::Description;
use crate::realtime::{Dropped, Mode, Trip};

pub const FORMAT: &str = "strehl-recording";
pub const VERSION: u32 = 1;
pub const MANIFEST: &str = "manifest.json";
pub const RIG: &str = "rig.toml";
pub const EVENTS: &str = "events.jsonl";
/// The folder of the arrays that `rig.toml` and the events name.
pub const ARRAYS: &str = "arrays/";

/// Where a recording came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provenance {
    pub engine: Description,
    pub camera: String,
    pub mirror: String,
    pub mirror_is_real: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: String,
    pub version: u32,
    pub strehl: String,
    pub arithmetic: u32,
    #[serde(flatten)]
    pub provenance: Provenance,
    /// The Unix time that the times in the segments count from.
    pub origin_unix_s: f64,
    pub rate_hz: f64,
    pub frame: FrameFormat,
    pub slopes: usize,
    /// Half the slopes, if it is not given.
    pub sites: Option<usize>,
    pub actuators: usize,
    /// Whether the segments have `frames.fits`.
    pub pixels: bool,
    /// False while it is being written, and for ever if it was cut short.
    pub complete: bool,
    pub segments: Vec<Segment>,
    /// What the recorder had no room for.
    pub gaps: Vec<Dropped>,
    /// The CRC-32 of each finished file, in hexadecimal.
    pub checksums: BTreeMap<String, String>,
}

impl Manifest {
    pub fn sites(&self) -> usize {
        self.sites.unwrap_or(self.slopes / 2)
    }
}

/// Turns in a row, in a folder of their own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub first_tick: u64,
    pub first_frame: u64,
    /// Unknown until the segment is finished: its files then say.
    pub rows: Option<u64>,
    /// The controller's state before its first turn. The arrays are in `state.fits`.
    pub state: Scalars,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scalars {
    pub mode: Mode,
    pub trip: Option<Trip>,
    pub cursor: Option<usize>,
    pub entering: bool,
    pub ramps_due: bool,
}

/// The path of a segment's folder, within the recording.
pub fn segment_folder(segment: usize) -> String {
    format!("segment-{segment:06}/")
}

/// The path of a segment's file, within the recording.
pub fn segment_file(segment: usize, name: &str) -> String {
    format!("{}{name}.fits", segment_folder(segment))
}
