//! What a calibration's file was made with, as cards in its FITS header.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use strehl_hw::FrameFormat;

use super::arrays::subject;
use super::{ActuatorMap, Geometry};
use crate::config::{MirrorConfig, MirrorDriver};
use crate::error::{About, Error, Result, ensure};
use crate::formats::without_selector;

const VERSION: usize = 1;
const BLOCK: usize = 2880;
const CARD: usize = 80;

/// A part that is `None` is not known, or does not matter to the file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Height and width.
    pub frame: Option<[usize; 2]>,
    /// A hash of the sensor's kind and sites.
    pub geometry: Option<String>,
    pub actuators: Option<usize>,
    /// A hash of the cells of a milk channel that the actuators are written to.
    pub wiring: Option<String>,
    /// The devices' names. They are for people, and are not compared.
    pub camera: Option<String>,
    pub mirror: Option<String>,
}

impl Stamp {
    pub fn of_frames(format: FrameFormat) -> Self {
        Self { frame: Some([format.height, format.width]), ..Self::default() }
    }

    pub fn of_sensor(geometry: &Geometry) -> Self {
        let mut hash = Sha256::new();
        hash.update(serde_json::json!(geometry.kind()).to_string());
        geometry.table().as_flattened().iter().for_each(|value| hash.update(value.to_le_bytes()));
        Self { geometry: Some(format!("{:.16x}", hash.finalize())), ..Self::of_frames(geometry.format) }
    }

    /// Only a milk mirror's map decides which actuator a command moves.
    pub fn wired(self, mirror: &MirrorConfig, map: Option<&ActuatorMap>) -> Self {
        let moved = map.filter(|map| !map.cells.iter().copied().eq(0..map.width * map.height));
        let hash =
            |map: &ActuatorMap| format!("{:.16x}", Sha256::digest(serde_json::json!(map.cells).to_string()));
        Self {
            wiring: (mirror.driver == Some(MirrorDriver::Milk)).then(|| moved.map_or("rows".into(), hash)),
            ..self
        }
    }

    pub fn with_actuators(self, actuators: usize) -> Self {
        Self { actuators: Some(actuators), ..self }
    }

    /// That of a file. One that has none, or is not FITS, gives the default, which fits any rig.
    pub fn read(path: &Path) -> Result<Self> {
        let (path, mut block) = (without_selector(path), [0; BLOCK]);
        let is_read =
            path.is_file() && File::open(path).and_then(|file| file.read_exact_at(&mut block, 0)).is_ok();
        let text = |keyword: &str| {
            let start = format!("{keyword:<8}=");
            let value = block.chunks(CARD).find_map(|card| card.strip_prefix(start.as_bytes()))?;
            let value = String::from_utf8_lossy(value);
            Some(value.split('\'').nth(1).or(value.split('/').next())?.trim().to_owned())
        };
        let count = |keyword| text(keyword)?.parse::<usize>().ok();
        let Some(version) = count("STREHLV").filter(|_| is_read && block.starts_with(b"SIMPLE")) else {
            return Ok(Self::default());
        };
        ensure!(
            version == VERSION,
            "its stamp's version is {version}, and this strehl reads version {VERSION}"; "use a newer strehl"
        );
        Ok(Self {
            frame: count("FRAMEH").zip(count("FRAMEW")).map(Into::into),
            geometry: text("GEOMETRY"),
            actuators: count("NACT"),
            wiring: text("WIRING"),
            camera: text("CAMERA"),
            mirror: text("MIRROR"),
        })
    }

    /// Adds the cards to a FITS file that has just been written, whose first block has room for them.
    pub fn write(&self, path: &Path) -> Result<()> {
        let number = |value: usize| format!("{value:>20}");
        let quoted = |text: &str| {
            let printable = |c: char| if c == ' ' || c.is_ascii_graphic() && c != '\'' { c } else { '?' };
            format!("'{:<8.66}'", text.chars().map(printable).collect::<String>())
        };
        let date = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        let cards = [
            ("STREHLV", Some(number(VERSION))),
            ("DATE", Some(quoted(date.trim_end_matches('Z')))),
            ("FRAMEH", self.frame.map(|[height, _]| number(height))),
            ("FRAMEW", self.frame.map(|[_, width]| number(width))),
            ("GEOMETRY", self.geometry.as_deref().map(quoted)),
            ("NACT", self.actuators.map(number)),
            ("WIRING", self.wiring.as_deref().map(quoted)),
            ("CAMERA", self.camera.as_deref().map(quoted)),
            ("MIRROR", self.mirror.as_deref().map(quoted)),
        ];
        let cards =
            cards.into_iter().filter_map(|(keyword, value)| Some(format!("{keyword:<8}= {:<70}", value?)));
        let text = cards.collect::<String>() + "END";
        let write = || {
            let (file, mut block) = (File::options().read(true).write(true).open(path)?, [0; BLOCK]);
            file.read_exact_at(&mut block, 0)?;
            let end = block.chunks(CARD).position(|card| card.starts_with(b"END ")).map(|card| card * CARD);
            let end = end.filter(|end| end + text.len() <= BLOCK).ok_or(Error::new("its header is full"))?;
            Ok::<_, Error>(file.write_all_at(text.as_bytes(), end as u64)?)
        };
        write().about(path.display())
    }

    /// Refuses the file that `key` names if it was made for another rig than this stamp's.
    pub fn admit(&self, key: &str, path: &Path) -> Result<()> {
        const HELP: &str =
            "calibrate this rig with `strehl calibrate`, or use the files that it was made with";
        let subject = subject(key, path);
        let file = Self::read(path).about(&subject)?;
        if let Some(([height, width], rig)) = file.frame.zip(self.frame) {
            ensure!(
                [height, width] == rig,
                "{subject} was made for frames of {height} x {width}, but this rig's are {} x {}", rig[0], rig[1]; "{HELP}"
            );
        }
        if let Some((made, rig)) = file.geometry.as_ref().zip(self.geometry.as_ref()) {
            ensure!(
                made == rig,
                "{subject} was made for another geometry of the sensor ({made}, where this rig has {rig})"; "{HELP}"
            );
        }
        if let Some((made, rig)) = file.wiring.as_ref().zip(self.wiring.as_ref()) {
            ensure!(made == rig, "{subject} was made with another mirror.map"; "{HELP}");
        }
        if let Some((made, rig)) = file.actuators.zip(self.actuators) {
            ensure!(made == rig, "{subject} was made for {made} actuators, but this rig has {rig}"; "{HELP}");
        }
        Ok(())
    }
}
