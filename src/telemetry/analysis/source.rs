//! Opens a recording for analysis: its rig, and the mirror's range as the log changes it.
//!
//! Every file that the results rest on is checked against its checksum. The pixels and the control
//! matrix are never opened.

use std::ops::Range;
use std::path::Path;

use serde::Serialize;
use strehl_hw::FrameFormat;

use super::estimating::{Estimating, LastModel};
use crate::config::{Config, Key, SensorKind, Values, key};
use crate::error::{About, Error, Result, ensure};
use crate::pipeline::{Geometry, Limits, Measured, Places, Stamp, UNLIMITED, load_values};
use crate::telemetry::RecordingReader;
use crate::telemetry::estimate::{ModelledMirror, Scales};
use crate::telemetry::event::EventKind;
use crate::telemetry::manifest::{EVENTS, RIG, RecordedMirror, RecordedParts, segment_file};
use crate::telemetry::rate::is_same_rate;
use crate::telemetry::reader::Turns;

/// What recordings must have in common to be averaged.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AnalysedRig {
    pub rate_hz: f64,
    pub camera: String,
    pub mirror: String,
    pub frame: FrameFormat,
    pub sensor: SensorKind,
    pub slopes: usize,
    pub actuators: usize,
    /// The parts of a rig that names them. Their slopes and commands are taken together, and are drawn side by side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<RecordedParts>,
    /// Whether its sensors are of different kinds.
    #[serde(skip)]
    pub is_mixed: bool,
    /// The place of each site, in pixels: the centre of its window, or its point in a pyramid's first pupil.
    #[serde(skip)]
    pub sites: Vec<[f64; 2]>,
    #[serde(skip)]
    pub positions: Option<Vec<[f32; 2]>>,
}

pub struct AnalysedRecording {
    pub recording: RecordingReader,
    pub rig: AnalysedRig,
    /// Whether the recording has pixels.
    pub pixels: bool,
    pub min: Vec<f32>,
    pub max: Vec<f32>,
    /// The rig's numbers as the log has changed them so far.
    pub config: Config,
    /// The first sensor's.
    geometry: Geometry,
    mirrors: Vec<Limits>,
}

impl AnalysedRig {
    /// Whether the two differ in no more than the error of measuring a rate.
    pub fn is_like(&self, other: &Self) -> bool {
        is_same_rate(self.rate_hz, other.rate_hz) && *other == Self { rate_hz: other.rate_hz, ..self.clone() }
    }

    /// Returns the place of each actuator. Without `mirror.positions`, the actuators fill a square by index.
    pub fn actuator_places(&self) -> Vec<[f64; 2]> {
        let places = self.positions.as_deref().map_or_else(|| Places::in_rows(self.actuators), Places::given);
        places.known().map(|(_, place)| place).collect()
    }

    pub fn slope_unit(&self) -> &'static str {
        match self.sensor {
            _ if self.is_mixed => "slope units",
            SensorKind::ShackHartmann => "px",
            SensorKind::Pyramid => "slope units",
            SensorKind::Pixels => "shares of the flux",
        }
    }
}

impl std::fmt::Display for AnalysedRig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { slopes, actuators, rate_hz, camera, mirror, .. } = self;
        write!(
            f,
            "{slopes} slopes x {actuators} actuators at {rate_hz} Hz; camera: {camera}; mirror: {mirror}"
        )
    }
}

/// Fails if the manifest has a checksum for `file`, and the file does not match it.
fn verify_checksum(recording: &RecordingReader, file: &Path) -> Result<()> {
    let name = file.strip_prefix(&recording.folder).unwrap_or(file).to_string_lossy();
    if recording.manifest.checksums.contains_key(&*name)
        && let Some(damage) = recording.first_damaged(&name)
    {
        return Err(Error::new(damage));
    }
    Ok(())
}

/// The recording's rig, with the scales that it had in the end. A live change of one corrects a fact, and so holds for
/// the frames before it too.
fn with_last_scales(recording: &RecordingReader) -> Result<Config> {
    let scales = [
        key::mirror::metres_per_unit,
        key::mirror::coupling,
        key::optics::diameter_m,
        key::optics::wavelength_nm,
    ];
    let (config, mut last) = (recording.config()?, Vec::new());
    // The pass over the frames reports a damaged log.
    for event in recording.events().into_iter().flatten().map_while(Result::ok) {
        let EventKind::Set { values, .. } = event.kind else { continue };
        let of_scale = |(name, value): (String, _)| {
            Some((Key::named(&name).filter(|key| scales.contains(&key.plain()))?.name, value))
        };
        last.extend(values.into_iter().filter_map(of_scale));
    }
    if last.is_empty() { Ok(config) } else { config.with_values(last) }
}

impl AnalysedRecording {
    /// `settings` has a `key=value` for each fact that the recording's rig lacks.
    pub fn open(folder: &Path, settings: &[String]) -> Result<Self> {
        let metadata = folder.metadata().about(folder.display())?;
        ensure!(
            metadata.is_dir(),
            "{} is not a folder", folder.display();
            "name a recording's folder, or a folder of recordings"
        );
        let mut recording = RecordingReader::open(folder)?;
        // The manifest's flag is cleared, so that the reader does not open frames.fits.
        let pixels = std::mem::take(&mut recording.manifest.pixels);
        let rig_file = folder.join(RIG);
        verify_checksum(&recording, &rig_file)?;
        let mut config = with_last_scales(&recording)?;
        // The recording's value was for its loop. Only the settings turn the analysis's estimate off.
        config.optics.estimate = true;
        let mut config = config.with(settings)?;
        // Only the files that are read here are checked.
        let sensor_keys =
            [key::sensor::subapertures, key::sensor::pupils, key::sensor::mask, key::sensor::weights];
        config.visit_files(|key, file| {
            match key.table() == "mirror" || sensor_keys.contains(&key.plain()) {
                true => verify_checksum(&recording, file),
                false => Ok(()),
            }
        })?;
        let manifest = &recording.manifest;
        let (formats, recorded) = (manifest.formats(), manifest.parts());
        ensure!(
            (formats.len(), recorded.mirrors.len())
                == (config.camera_names().len(), config.mirror_names().len()),
            "{} does not have the cameras and the mirrors that were recorded",
            rig_file.display()
        );
        let (mut geometries, mut sites, mut left) = (Vec::new(), Vec::new(), 0.0);
        for sensor in 0..config.sensor_names().len() {
            let camera = config.camera_of(sensor);
            let geometry = Geometry::load(
                config.sensor_at(sensor),
                formats[camera],
                config.camera_at(camera).readout,
                None,
            )
            .about(rig_file.display())?;
            sites.extend(geometry.site_places().into_iter().map(|[x, y]| [left + x, y]));
            left += formats[camera].width as f64;
            geometries.push(geometry);
        }
        let slopes: usize = geometries.iter().map(Geometry::slopes).sum();
        ensure!(
            slopes == manifest.slopes,
            "{} has {slopes} slopes, and the manifest says {}",
            rig_file.display(),
            manifest.slopes
        );
        let load = |(mirror, recorded): (_, &RecordedMirror)| {
            Limits::load(mirror, recorded.actuators, None).about(rig_file.display())
        };
        let mirrors = config.all_mirrors().zip(&recorded.mirrors).map(load).collect::<Result<Vec<_>>>()?;
        let (min, max) = mirrors
            .iter()
            .flat_map(|limits| limits.min.iter().copied().zip(limits.max.iter().copied()))
            .unzip();
        let placed = |limits: &Limits| {
            limits.positions.as_deref().map_or_else(|| Places::in_rows(limits.flat.len()), Places::given)
        };
        let positions = match &mirrors[..] {
            [only] => only.positions.clone(),
            _ => Some(
                Places::side_by_side(mirrors.iter().map(placed))
                    .known()
                    .map(|(_, place)| place.map(|at| at as f32))
                    .collect(),
            ),
        };
        let is_mixed = geometries.iter().any(|geometry| geometry.kind() != geometries[0].kind());
        let geometry = geometries.swap_remove(0);
        let rig = AnalysedRig {
            rate_hz: recording.true_rate_hz(&config)?,
            camera: manifest.provenance.camera.clone(),
            mirror: manifest.provenance.mirror.clone(),
            frame: manifest.frame,
            sensor: geometry.kind(),
            slopes: manifest.slopes,
            actuators: manifest.actuators,
            parts: manifest.parts.clone(),
            is_mixed,
            sites,
            positions,
        };
        Ok(Self { recording, rig, pixels, min, max, config, geometry, mirrors })
    }

    /// Prepares the estimate. The error says what the recording lacks for one.
    pub fn estimating(&self, last: &LastModel) -> Result<Estimating> {
        let Self { recording, rig, config, geometry, mirrors, .. } = self;
        ensure!(config.optics.estimate, "optics.estimate is false");
        ensure!(config.sensors.len() < 2, "it is made only for a rig with one sensor");
        let finest = config.finest_mirror(|mirror| mirrors[mirror].flat.len());
        let (scales, key) = (Scales::of(config, finest)?, key::calibration::interaction);
        let read = |file: &Path| {
            verify_checksum(recording, file)?;
            Measured::read(key, file, &Stamp::of_frames(rig.frame), Some(rig.slopes), rig.actuators)
        };
        let measured = Measured {
            interaction: config.calibration.interaction.as_deref().map(read).transpose()?,
            ..Measured::default()
        };
        let mirror = ModelledMirror {
            number: finest,
            rows: self.rows_of(finest),
            limits: &mirrors[finest],
            coupling: scales.coupling,
        };
        let model = last.model_of(geometry, mirror, measured.interaction()?)?;
        Ok(Estimating::new(
            model,
            scales,
            config.delay_frames(!recording.is_lockstep(config)),
            self.length()?,
        ))
    }

    /// Where a mirror's actuators are in a command.
    fn rows_of(&self, mirror: usize) -> Range<usize> {
        let first = self.mirrors[..mirror].iter().map(|limits| limits.flat.len()).sum();
        first..first + self.mirrors[mirror].flat.len()
    }

    /// The rate at which time passed for the air. A simulator's air follows the frames, and not the clock.
    pub fn air_rate_hz(&self) -> f64 {
        if self.config.is_simulated() { self.recording.manifest.rate_hz } else { self.rig.rate_hz }
    }

    /// Returns the number of turns in the recording.
    pub fn length(&self) -> Result<u64> {
        self.recording.manifest.segments.iter().enumerate().try_fold(0u64, |length, (number, segment)| {
            let rows = match segment.rows {
                Some(rows) => rows,
                None => self.recording.turns(number)?.map_or(0, |turns| turns.left),
            };
            Ok(length.saturating_add(rows))
        })
    }

    pub fn check_log(&self) -> Result<()> {
        verify_checksum(&self.recording, &self.recording.folder.join(EVENTS))
    }

    pub fn turns(&self, segment: usize) -> Result<Option<Turns>> {
        for name in ["times", "slopes", "flux", "commands"] {
            verify_checksum(&self.recording, &self.recording.folder.join(segment_file(segment, name)))?;
        }
        self.recording.turns(segment)
    }

    /// Applies one key of a `set` event, if the analysis depends on that key.
    pub fn set(&mut self, key: &str, value: toml::Value) -> Result<()> {
        let Some(known) = Key::named(key) else { return Ok(()) };
        let rows = self.rows_of(self.config.mirror_of(known));
        let (bound, unset) = match known.plain() {
            plain if plain == key::mirror::min => (&mut self.min, -UNLIMITED),
            plain if plain == key::mirror::max => (&mut self.max, UNLIMITED),
            plain
                if [key::control::leak, key::mirror::leak, key::calibration::optical_gain]
                    .contains(&plain) =>
            {
                self.config = self.config.with_values([(key, value)])?;
                return Ok(());
            }
            _ => return Ok(()),
        };
        let values = match value.try_into().map_err(Error::new).about(key)? {
            Values::File(name) if name.as_os_str().is_empty() => Values::Uniform(unset.into()),
            Values::File(name) => {
                let file = self.recording.folder.join(name);
                verify_checksum(&self.recording, &file)?;
                Values::File(file)
            }
            values => values,
        };
        bound[rows.clone()].copy_from_slice(&load_values(key, &values, &[rows.len()])?);
        Ok(())
    }
}
