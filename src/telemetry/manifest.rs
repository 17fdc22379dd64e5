//! `manifest.json`: what a recording holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strehl_hw::FrameFormat;

use crate::engine::{Description, ModalProgress};
use crate::realtime::{Dropped, Mode, Trip};

pub const FORMAT: &str = "strehl-recording";
pub const VERSION: u32 = 1;
pub const MODAL_STATE_VERSION: u32 = 1;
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
    /// Whether each frame was made when the loop asked for it, so that its time says nothing of the rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lockstep: Option<bool>,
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
    /// The number of sites. If the manifest does not give it, it is half the number of slopes.
    pub sites: Option<usize>,
    pub actuators: usize,
    /// Whether the segments have `frames.fits`.
    pub pixels: bool,
    /// How many modes the segments' `modes.fits` have, if they have that file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modes: Option<usize>,
    /// Whether the recording was ended properly. This is false while it is being written, and stays false if
    /// it was cut short.
    pub complete: bool,
    pub segments: Vec<Segment>,
    /// The runs of turns that the recorder had no room for.
    pub gaps: Vec<Dropped>,
    /// The CRC-32 of each finished file, in hexadecimal.
    pub checksums: BTreeMap<String, String>,
}

impl Manifest {
    pub fn sites(&self) -> usize {
        self.sites.unwrap_or(self.slopes / 2)
    }
}

/// A run of consecutive turns, which has a folder of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub first_tick: u64,
    pub first_frame: u64,
    /// The number of turns. This is `None` until the segment is finished, and the number must then be read
    /// from its files.
    pub rows: Option<u64>,
    /// The controller's state before the segment's first turn. The state's arrays are in `state.fits`.
    pub state: StateScalars,
    /// The modal law's state at the same moment. Without one, no such law was running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modal: Option<ModalScalars>,
}

/// What a [`ModalState`](crate::engine::ModalState) has besides its memory, which is in `modal-state.fits`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModalScalars {
    pub version: u32,
    /// With no modes, there is no file.
    pub modes: usize,
    #[serde(flatten)]
    pub progress: ModalProgress,
}

/// The fields of a [`ServoState`](crate::realtime::ServoState) that are not arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateScalars {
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
