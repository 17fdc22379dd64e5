//! Records which rig a calibration's file was made with, as cards in its FITS header.

use std::path::Path;

use sha2::{Digest, Sha256};
use strehl_hw::{Acquisition, FrameFormat};

use super::arrays::subject;
use super::{ActuatorMap, Estimator, Geometry, Plan, SensorPlan};
use crate::config::{Config, MirrorConfig, MirrorDriver};
use crate::error::{About, Result, ensure};
use crate::formats::{append_cards, quoted, read_primary_header};

const VERSION: usize = 1;
/// A longer text is cut to this many characters, so that it fits on one card.
const MAX_TEXT: usize = 66;

/// A description of the rig that a file was made with. A field that is `None` is not known, or does not
/// matter to the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stamp {
    /// The height and the width of the camera's frames.
    pub frame: Option<[usize; 2]>,
    /// A hash of the sensor's kind and sites. Sites that are moved together keep it.
    pub geometry: Option<String>,
    /// The hash that such sites would have in their new place.
    pub moved_to: Option<String>,
    /// The camera's settings, which a dark depends on.
    pub exposure_us: Option<f64>,
    pub camera_gain: Option<f64>,
    /// A hash of the centroid's weights and cut, or `plain`, or `correlation`.
    pub centroid: Option<String>,
    pub actuators: Option<usize>,
    /// A hash of the cells of a milk channel that the actuators are written to.
    pub wiring: Option<String>,
    /// A hash of the names of a rig's parts, in their order, and one of its offloads from mirror to mirror.
    pub parts: Option<String>,
    pub offloads: Option<String>,
    /// The devices' names. They are for people, and are not compared.
    pub camera: Option<String>,
    pub mirror: Option<String>,
}

fn hash_of_sites(geometry: &Geometry) -> String {
    let mut hash = Sha256::new();
    hash.update(serde_json::json!(geometry.kind()).to_string());
    geometry.table().as_flattened().iter().for_each(|value| hash.update(value.to_le_bytes()));
    format!("{:.16x}", hash.finalize())
}

impl Stamp {
    pub fn of_frames(format: FrameFormat) -> Self {
        Self { frame: Some([format.height, format.width]), ..Self::default() }
    }

    pub fn of_sensor(geometry: &Geometry) -> Self {
        let own = hash_of_sites(geometry);
        let first = geometry.identity.clone().unwrap_or(own.clone());
        Self {
            moved_to: (own != first).then_some(own),
            geometry: Some(first),
            ..Self::of_frames(geometry.format)
        }
    }

    /// The first hash of these sites, if this is the stamp of their file and says that they were moved. A file
    /// that has been edited since has other sites, whatever its header says.
    pub(super) fn identity_of(self, geometry: &Geometry) -> Option<String> {
        self.geometry.filter(|_| self.moved_to == Some(hash_of_sites(geometry)))
    }

    /// The stamp of what is measured in a sensor's slopes.
    pub fn of_slopes(sensor: &SensorPlan) -> Self {
        Self::of_estimator(&sensor.geometry, &sensor.estimator)
    }

    pub fn of_estimator(geometry: &Geometry, estimator: &Estimator) -> Self {
        let weighted = estimator.weighting().and_then(|weighting| {
            let weights: Vec<_> = geometry.window_pixels().map(|pixel| weighting.weights[pixel]).collect();
            let is_plain = weighting.peak_fraction == 0.0
                && weighting.brightest_pixels.is_none()
                && weights.iter().all(|&weight| weight == weights[0]);
            let mut hash = Sha256::new_with_prefix(weighting.peak_fraction.to_le_bytes());
            weights.iter().for_each(|weight| hash.update(weight.to_le_bytes()));
            weighting.brightest_pixels.inspect(|&count| hash.update((count as u32).to_le_bytes()));
            (!is_plain).then(|| format!("{:.16x}", hash.finalize()))
        });
        // A new scene is laid over the old one, so what was measured with either holds for both.
        let otherwise = if estimator.correlation().is_some() { "correlation" } else { "plain" };
        Self { centroid: weighted.or(Some(otherwise.into())), ..Self::of_sensor(geometry) }
    }

    /// The stamp of what is made for a whole plan, which was loaded from `config`.
    pub fn of_plan(plan: &Plan, config: &Config) -> Self {
        Self::of_sensors(&plan.sensors)
            .with_actuators(plan.actuators())
            .wired(&config.mirror, plan.mirrors[0].limits.map.as_ref())
            .with_parts(config)
    }

    /// Adds what decides whose the rows and the columns of a matrix are, if the rig names its parts.
    pub fn with_parts(self, config: &Config) -> Self {
        let hash = |value: serde_json::Value| format!("{:.16x}", Sha256::digest(value.to_string()));
        let wiring = |mirror: &MirrorConfig| {
            let map = (mirror.driver == Some(MirrorDriver::Milk))
                .then(|| ActuatorMap::load(mirror).ok()?)
                .flatten();
            map.and_then(|map| Self::default().wired(mirror, Some(&map)).wiring)
                .filter(|wiring| wiring != "rows")
        };
        let wirings: Vec<_> = config.mirrors.values().map(wiring).collect();
        let parts = config
            .has_parts()
            .then(|| hash(serde_json::json!([config.sensor_names(), config.mirror_names(), wirings])));
        let offloads: Vec<_> = config
            .offload
            .iter()
            .filter(|offload| !offload.is_outside())
            .map(|offload| [&offload.from, &offload.to])
            .collect();
        Self { parts, offloads: (!offloads.is_empty()).then(|| hash(serde_json::json!(offloads))), ..self }
    }

    /// The stamp of what is measured in the slopes of one sensor, or of several in this order.
    pub fn of_sensors(sensors: &[SensorPlan]) -> Self {
        let stamps: Vec<_> = sensors.iter().map(Self::of_slopes).collect();
        if let [only] = &stamps[..] {
            return only.clone();
        }
        let hash = |part: fn(&Self) -> &Option<String>| {
            let parts: Vec<_> = stamps.iter().map(part).collect();
            Some(format!("{:.16x}", Sha256::digest(serde_json::json!(parts).to_string())))
        };
        Self {
            geometry: hash(|stamp| &stamp.geometry),
            centroid: hash(|stamp| &stamp.centroid),
            ..Self::default()
        }
    }

    /// Takes the devices' names and settings, and the mirror's wiring, from `devices`.
    pub fn signed_as(self, devices: &Self) -> Self {
        let Self { camera, mirror, wiring, exposure_us, camera_gain, .. } = devices.clone();
        Self { camera, mirror, wiring, exposure_us, camera_gain, ..self }
    }

    pub fn acquisition(&self) -> Acquisition {
        let mut acquisition = Acquisition::default();
        acquisition.exposure_us = self.exposure_us;
        acquisition.gain = self.camera_gain;
        acquisition
    }

    pub fn taken_with(self, acquisition: Acquisition) -> Self {
        Self { exposure_us: acquisition.exposure_us, camera_gain: acquisition.gain, ..self }
    }

    /// Returns a warning if this is the stamp of a dark that was taken with other settings than the camera's.
    pub fn dark_warning(&self, now: Acquisition) -> Option<String> {
        let settings = [
            ("an exposure", self.exposure_us, now.exposure_us, " µs"),
            ("a camera gain", self.camera_gain, now.gain, ""),
        ];
        settings.into_iter().find_map(|(name, then, now, unit)| {
            let (then, now) = then.zip(now).filter(|(then, now)| (then - now).abs() > 0.01 * then.abs())?;
            Some(format!(
                "the dark was taken with {name} of {then}{unit}, and the camera now has {now}{unit}; run `strehl calibrate dark`"
            ))
        })
    }

    /// Adds the wiring if the mirror is a milk mirror. For no other mirror does the map decide which
    /// actuator a command moves.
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

    /// Reads the stamp of a FITS file, which may be gzipped. A file that has no stamp, or is not FITS, gives
    /// the default stamp, which fits any rig.
    pub fn read(path: &Path) -> Result<Self> {
        let Some(header) = read_primary_header(path) else { return Ok(Self::default()) };
        let text = |keyword| header.text(keyword).map(str::to_owned);
        let count = |keyword| header.count(keyword).ok();
        let real = |keyword| header.real_or(keyword, f64::NAN).ok().filter(|value| value.is_finite());
        let Some(version) = count("STREHLV") else { return Ok(Self::default()) };
        ensure!(
            version == VERSION,
            "its stamp's version is {version}, and this strehl reads version {VERSION}"; "use a newer strehl"
        );
        Ok(Self {
            frame: count("FRAMEH").zip(count("FRAMEW")).map(Into::into),
            geometry: text("GEOMETRY"),
            moved_to: text("MOVEDTO"),
            exposure_us: real("EXPOSEUS"),
            camera_gain: real("CAMGAIN"),
            centroid: text("CENTROID"),
            actuators: count("NACT"),
            wiring: text("WIRING"),
            parts: text("PARTS"),
            offloads: text("OFFLOADS"),
            camera: text("CAMERA"),
            mirror: text("MIRROR"),
        })
    }

    /// Adds the stamp's cards to a FITS file that has just been written. Its header must have room for them.
    pub fn write(&self, path: &Path) -> Result<()> {
        let number = |value: usize| value.to_string();
        let text = |text: &str| {
            let printable = |c: char| if c == ' ' || c.is_ascii_graphic() && c != '\'' { c } else { '?' };
            quoted(&text.chars().map(printable).take(MAX_TEXT).collect::<String>())
        };
        let date = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        let cards = [
            ("STREHLV", Some(number(VERSION))),
            ("DATE", Some(text(date.trim_end_matches('Z')))),
            ("FRAMEH", self.frame.map(|[height, _]| number(height))),
            ("FRAMEW", self.frame.map(|[_, width]| number(width))),
            ("GEOMETRY", self.geometry.as_deref().map(text)),
            ("MOVEDTO", self.moved_to.as_deref().map(text)),
            ("EXPOSEUS", self.exposure_us.map(|value| format!("{value:.9E}"))),
            ("CAMGAIN", self.camera_gain.map(|value| format!("{value:.9E}"))),
            ("CENTROID", self.centroid.as_deref().map(text)),
            ("NACT", self.actuators.map(number)),
            ("WIRING", self.wiring.as_deref().map(text)),
            ("PARTS", self.parts.as_deref().map(text)),
            ("OFFLOADS", self.offloads.as_deref().map(text)),
            ("CAMERA", self.camera.as_deref().map(text)),
            ("MIRROR", self.mirror.as_deref().map(text)),
        ];
        let known = cards.into_iter().filter_map(|(keyword, value)| Some((keyword.to_owned(), value?)));
        append_cards(path, &known.collect::<Vec<_>>()).about(path.display())
    }

    /// Refuses the file that `key` names if it was made for another rig than this stamp's.
    pub fn admit(&self, key: &str, path: &Path) -> Result<()> {
        const HELP: &str =
            "calibrate this rig with `strehl calibrate`, or use the files that it was made with";
        let subject = subject(key, path);
        let file = Self::read(path).about(&subject)?;
        if let Some((made, rig)) = file.parts.as_ref().zip(self.parts.as_ref()) {
            ensure!(
                made == rig,
                "{subject} was made for other sensors or mirrors, for another order of them, or with another map";
                "put the rig's tables back as they were, or run `strehl calibrate all`"
            );
            // A matrix that was made for an offload does no harm without it.
            ensure!(
                self.offloads.is_none() || file.offloads == self.offloads,
                "{subject} was made for another list of [[offload]]";
                "run `strehl calibrate invert`"
            );
        }
        if let Some(([height, width], rig)) = file.frame.zip(self.frame) {
            ensure!(
                [height, width] == rig,
                "{subject} was made for frames of {height} x {width}, but this rig's are {} x {}", rig[0], rig[1];
                "{HELP}"
            );
        }
        if let Some((made, rig)) = file.geometry.as_ref().zip(self.geometry.as_ref()) {
            ensure!(
                made == rig,
                "{subject} was made for another geometry of the sensor ({made}, where this rig has {rig})";
                "{HELP}"
            );
        }
        if let Some((made, rig)) = file.centroid.as_ref().zip(self.centroid.as_ref()) {
            ensure!(
                made == rig,
                "{subject} was measured with another sensor.weights, sensor.weight_fwhm_px or sensor.peak_fraction, \
                 or by another sensor.method or sensor.brightest_pixels";
                "these change the slopes, so set them back, or run `strehl calibrate reference`, `interaction` and `invert` again"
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

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::path::PathBuf;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;
    use crate::formats::{ImageReader, Sample, write_image};

    fn stamp(geometry: &str) -> Stamp {
        Stamp {
            frame: Some([16, 32]),
            geometry: Some(geometry.into()),
            moved_to: Some("elsewhere".into()),
            exposure_us: Some(412.5),
            camera_gain: Some(-3.0),
            centroid: Some("plain".into()),
            actuators: Some(97),
            wiring: Some("rows".into()),
            parts: Some("two".into()),
            offloads: Some("one".into()),
            camera: Some("udp://host/a=b".into()),
            mirror: None,
        }
    }

    /// Writes an image of 1 MiB with this stamp, and a gzipped copy. Returns their paths in that order.
    fn stamped_files(folder: &Path, stamp: &Stamp) -> [PathBuf; 2] {
        let [plain, gzipped] = ["cm.fits", "cm.fits.gz"].map(|name| folder.join(name));
        write_image(&plain, Sample::I32, &[512, 512], &Vec::from_iter(0..512 * 512i32)).unwrap();
        stamp.write(&plain).unwrap();
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&fs::read(&plain).unwrap()).unwrap();
        fs::write(&gzipped, encoder.finish().unwrap()).unwrap();
        [plain, gzipped]
    }

    #[test]
    fn a_file_is_admitted_only_for_its_own_geometry_whether_gzipped_or_not() {
        let folder = tempfile::tempdir().unwrap();
        for file in stamped_files(folder.path(), &stamp("ours")) {
            for selector in ["", "[0]", "[1]"] {
                let path = PathBuf::from(format!("{}{selector}", file.display()));
                assert_eq!(Stamp::read(&path), Ok(stamp("ours")), "{path:?}");
                assert_eq!(stamp("ours").admit("control.matrix", &path), Ok(()));
                let error = stamp("theirs").admit("control.matrix", &path).unwrap_err();
                assert!(error.message.contains("made for another geometry"), "{error}");
            }
        }
    }

    #[test]
    fn a_stamp_is_read_without_the_data() {
        let folder = tempfile::tempdir().unwrap();
        for file in stamped_files(folder.path(), &stamp("ours")) {
            let bytes = fs::read(&file).unwrap();
            fs::write(&file, &bytes[..bytes.len() / 2]).unwrap();
            assert!(ImageReader::open(&file).and_then(|reader| reader.read_all(|value| value)).is_err());
            assert_eq!(Stamp::read(&file), Ok(stamp("ours")));
        }
    }

    #[test]
    fn whatever_has_no_stamp_fits_any_rig() {
        let folder = tempfile::tempdir().unwrap();
        write_image(&folder.path().join("bare.fits"), Sample::U8, &[1], &[0u8]).unwrap();
        let cards = format!("{:80}{:80}{:2720}", "STREHLV = 1", "NACT    = 5", "END");
        fs::write(folder.path().join("not-fits.txt"), cards).unwrap();
        for name in ["bare.fits", "not-fits.txt", "missing.fits", ""] {
            assert_eq!(Stamp::read(&folder.path().join(name)), Ok(Stamp::default()), "{name}");
        }
    }

    #[test]
    fn a_full_header_is_refused_and_left_as_it_was() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("full.fits");
        write_image(&path, Sample::U8, &[1; 30], &[7u8]).unwrap();
        let before = fs::read(&path).unwrap();
        assert!(stamp("ours").write(&path).unwrap_err().message.ends_with("its header is full"));
        assert_eq!(fs::read(&path).unwrap(), before);
    }
}
