//! `manifest.json`: what a recording holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strehl_hw::FrameFormat;

use crate::config::{Config, MOST_PARTS};
use crate::engine::{Description, ModalProgress};
use crate::pipeline::Plan;
use crate::realtime::{Dropped, Mode, Trip};

pub const FORMAT: &str = "strehl-recording";
/// A recording that version 1 can describe still has that version, so that every released strehl opens it.
pub const VERSIONS: std::ops::RangeInclusive<u32> = 1..=2;
/// The file of each camera's frames.
pub const FRAME_FILES: [&str; MOST_PARTS] =
    ["frames", "frames-1", "frames-2", "frames-3", "frames-4", "frames-5", "frames-6", "frames-7"];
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
    /// The first camera's frames.
    pub frame: FrameFormat,
    /// The sensors and the mirrors of a rig that names them. Its segments have `parts.fits`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<RecordedParts>,
    /// How many rows `earlier.fits` has, which only a pseudo open loop needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_commands: Option<usize>,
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

/// How a recording's rows divide among the parts of its rig. Each list is in the order of the rig.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedParts {
    pub cameras: Vec<RecordedCamera>,
    pub sensors: Vec<RecordedSensor>,
    pub mirrors: Vec<RecordedMirror>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedCamera {
    pub name: String,
    pub frame: FrameFormat,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedSensor {
    pub name: String,
    /// The number of its camera.
    pub camera: usize,
    pub slopes: usize,
    pub sites: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedMirror {
    pub name: String,
    pub actuators: usize,
}

impl RecordedParts {
    /// A part that has no name is called after its table.
    pub fn of(config: &Config, plan: &Plan) -> Self {
        let name = |name: Option<&str>, table: &str| name.unwrap_or(table).to_owned();
        let cameras = config.camera_names().into_iter().zip(plan.formats());
        let (sensors, mirrors) = (
            config.sensor_names().into_iter().zip(plan.sensors.iter()),
            config.mirror_names().into_iter().zip(plan.mirrors.iter()),
        );
        Self {
            cameras: cameras
                .map(|(own, frame)| RecordedCamera { name: name(own, "camera"), frame })
                .collect(),
            sensors: sensors
                .map(|(own, sensor)| RecordedSensor {
                    name: name(own, "sensor"),
                    camera: sensor.camera,
                    slopes: sensor.columns.len(),
                    sites: sensor.sites.len(),
                })
                .collect(),
            mirrors: mirrors
                .map(|(own, mirror)| RecordedMirror {
                    name: name(own, "mirror"),
                    actuators: mirror.rows.len(),
                })
                .collect(),
        }
    }
}

impl Manifest {
    /// Its parts. A rig that names none has one of each.
    pub fn parts(&self) -> RecordedParts {
        self.parts.clone().unwrap_or_else(|| RecordedParts {
            cameras: vec![RecordedCamera { name: "camera".into(), frame: self.frame }],
            sensors: vec![RecordedSensor {
                name: "sensor".into(),
                camera: 0,
                slopes: self.slopes,
                sites: self.sites(),
            }],
            mirrors: vec![RecordedMirror { name: "mirror".into(), actuators: self.actuators }],
        })
    }

    /// Each camera's format.
    pub fn formats(&self) -> Vec<FrameFormat> {
        self.parts().cameras.iter().map(|camera| camera.frame).collect()
    }

    /// Whether its parts add up to its rows.
    pub fn has_sound_parts(&self) -> bool {
        let RecordedParts { cameras, sensors, mirrors } = self.parts();
        let sum = |counts: &mut dyn Iterator<Item = usize>| counts.fold(0, usize::saturating_add);
        [cameras.len(), sensors.len(), mirrors.len()].iter().all(|count| (1..=MOST_PARTS).contains(count))
            && cameras[0].frame == self.frame
            && sensors
                .iter()
                .all(|sensor| sensor.camera < cameras.len() && (1..=sensor.slopes).contains(&sensor.sites))
            && mirrors.iter().all(|mirror| mirror.actuators > 0)
            && sum(&mut sensors.iter().map(|sensor| sensor.slopes)) == self.slopes
            && sum(&mut sensors.iter().map(|sensor| sensor.sites)) == self.sites()
            && sum(&mut mirrors.iter().map(|mirror| mirror.actuators)) == self.actuators
    }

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
