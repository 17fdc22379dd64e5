//! Refuses a design that cannot be built, before anything is allocated for it.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use crate::field::offset;
use crate::geometry::BenchGeometry;
use crate::lenslets::LensletArray;
use crate::vibration::MOST_VIBRATIONS;
use crate::{CameraDesign, Design, MirrorDesign, MirrorKind, SensorKind, Spots};

const MAX_SITES: usize = 65_536;
const MAX_ACROSS: usize = 512;
const MAX_LAYERS: usize = 16;
const MAX_ENTRIES: usize = 8;
const MAX_SCIENCE_DIRECTIONS: usize = 64;
const ALTITUDE_M: RangeInclusive<f64> = 0.0..=100_000.0;
const ANGLE_ARCSEC: RangeInclusive<f64> = -3600.0..=3600.0;
/// A direction may lie this share beyond the field, so that one on its rim can be written in round numbers.
const FIELD_TOLERANCE: f64 = 0.01;
const WINDOW_PX: RangeInclusive<usize> = 2..=BenchGeometry::MAX_WINDOW_PX;
const PUPIL_SAMPLES: RangeInclusive<usize> = 8..=1280;
const MAX_PYRAMID_SAMPLES: usize = 2048;
const MAX_SCREEN_SAMPLES: usize = 4096;
const MAX_SCREENS_MIB: usize = 256;

/// A value of a [`Design`] that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct DesignError {
    /// The list, `cameras` or `mirrors`, and the number of the entry for which the key is at fault.
    pub entry: Option<(&'static str, usize)>,
    /// The key at fault, such as `r0_m`.
    pub key: &'static str,
    /// What is wrong with it, worded to follow the key.
    pub cause: String,
}

impl Display for DesignError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { entry, key, cause } = self;
        match entry {
            Some((list, number)) => write!(formatter, "sim.{list}[{number}]: {key} {cause}"),
            None => write!(formatter, "sim.{key} {cause}"),
        }
    }
}

type Checked = Result<(), DesignError>;

fn require(key: &'static str, holds: bool, cause: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(DesignError { entry: None, key, cause: cause() }) }
}

fn within<T: PartialOrd + Display>(key: &'static str, value: T, range: RangeInclusive<T>) -> Checked {
    require(key, range.contains(&value), || {
        format!("is {value}, but must be from {} to {}", range.start(), range.end())
    })
}

fn each_within<T: PartialOrd + Display>(
    key: &'static str,
    values: &[T],
    range: RangeInclusive<T>,
) -> Checked {
    values.iter().try_for_each(|value| {
        require(key, range.contains(value), || {
            format!("holds {value}, but each entry must be from {} to {}", range.start(), range.end())
        })
    })
}

impl Design {
    /// The sizes of each camera, if every camera is sound with every mirror.
    pub(crate) fn check_parts(&self) -> Result<Vec<BenchGeometry>, DesignError> {
        for (key, count) in [("cameras", self.cameras.len()), ("mirrors", self.mirrors.len())] {
            require(key, count <= MAX_ENTRIES, || {
                format!("has {count} entries, and the limit is {MAX_ENTRIES}")
            })?;
        }
        let check_camera = |camera: usize| {
            let geometry = self.check_part(camera, 0)?;
            for mirror in 1..self.mirror_count() {
                self.check_part(camera, mirror)?;
            }
            Ok(geometry)
        };
        (0..self.camera_count()).map(check_camera).collect()
    }

    /// Checks one pair, and blames the entry that can set the key at fault.
    fn check_part(&self, camera: usize, mirror: usize) -> Result<BenchGeometry, DesignError> {
        self.part(camera, mirror).check().map_err(|error| {
            let entry = if !self.cameras.is_empty() && CameraDesign::KEYS.contains(&error.key) {
                Some(("cameras", camera))
            } else if !self.mirrors.is_empty() && MirrorDesign::KEYS.contains(&error.key) {
                Some(("mirrors", mirror))
            } else {
                None
            };
            DesignError { entry, ..error }
        })
    }

    pub(crate) fn check_is_bench(&self) -> Checked {
        [("cameras", self.cameras.len()), ("mirrors", self.mirrors.len())].into_iter().try_for_each(
            |(key, count)| {
                require(key, count <= 1, || format!("has {count} entries, but a bench has room for only one"))
            },
        )
    }

    /// The sizes that follow from a plain design, if all of it is sound.
    pub(crate) fn check(&self) -> Result<BenchGeometry, DesignError> {
        self.check_quantities()?;
        self.check_layers()?;
        self.check_grids()?;
        self.check_directions()?;
        self.check_flaws()?;
        self.check_vibrations()?;
        if self.sensor == SensorKind::ShackHartmann {
            self.check_lenslets()?;
        }
        let geometry = BenchGeometry::of(self);
        self.check_sampling(&geometry)?;
        self.check_footprints(&geometry)?;
        Ok(geometry)
    }

    fn check_quantities(&self) -> Checked {
        [
            ("delay_frames", self.delay_frames, 1.0..=64.0),
            ("diameter_m", self.diameter_m, 0.001..=100.0),
            ("obscuration", self.obscuration, 0.0..=0.8),
            ("science_wavelength_nm", self.science_wavelength_nm, 200.0..=30_000.0),
            ("sensor_wavelength_nm", self.sensor_wavelength_nm, 200.0..=30_000.0),
            ("pixel_lambda_over_d", self.pixel_lambda_over_d, 0.1..=2.0),
            ("modulation_lambda_over_d", self.modulation_lambda_over_d, 0.0..=50.0),
            ("sensor_aberration_nm", self.sensor_aberration_nm, 0.0..=10_000.0),
            ("science_aberration_nm", self.science_aberration_nm, 0.0..=10_000.0),
            ("lenslet_rotation_deg", self.lenslet_rotation_deg, -45.0..=45.0),
            ("mirror_rotation_deg", self.mirror_rotation_deg, -360.0..=360.0),
            ("scene_contrast", self.scene_contrast, 0.0..=1.0),
            ("scene_grain_px", self.scene_grain_px, 4.0..=64.0),
            ("scene_lifetime_s", self.scene_lifetime_s, 0.001..=1e9),
            ("hot_pixel_counts", self.hot_pixel_counts, 0.0..=1e6),
            ("stroke_um", self.stroke_um, 0.001..=100.0),
            ("coupling", self.coupling, 0.01..=0.8),
            ("r0_m", self.r0_m, 0.001..=1e6),
            ("outer_scale_m", self.outer_scale_m, 0.001..=1000.0),
            ("photons_per_window", self.photons_per_window, 0.001..=1e9),
            ("read_noise_e", self.read_noise_e, 0.0..=10_000.0),
            ("counts_per_electron", self.counts_per_electron, 0.001..=1000.0),
            ("dark_counts", self.dark_counts, 0.0..=30_000.0),
            ("dark_rms_counts", self.dark_rms_counts, 0.0..=10_000.0),
            ("flat_rms", self.flat_rms, 0.0..=0.25),
            ("lamp_counts", self.lamp_counts, 1.0..=1e8),
            ("lamp_flicker", self.lamp_flicker, 0.0..=1.0),
            ("stray_light_counts", self.stray_light_counts, 0.0..=1e6),
            ("vignetting", self.vignetting, 0.0..=1.0),
            ("hysteresis", self.hysteresis, 0.0..=1.0),
            ("creep", self.creep, 0.0..=1.0),
            ("creep_frames", self.creep_frames, 1.0..=1e9),
            ("mirror_rise_us", self.mirror_rise_us, 0.0..=1e7),
            ("mirror_resonance_hz", self.mirror_resonance_hz.unwrap_or(1.0), 0.001..=1e6),
            ("mirror_damping", self.mirror_damping, 0.001..=0.99),
            ("mirror_altitude_m", self.mirror_altitude_m, ALTITUDE_M),
            ("field_arcsec", self.field_arcsec, 0.0..=*ANGLE_ARCSEC.end()),
            ("pointing_ramp_s", self.pointing_ramp_s, 0.0..=1e9),
        ]
        .into_iter()
        .try_for_each(|(key, value, range)| within(key, value, range))
    }

    fn check_layers(&self) -> Checked {
        let layers = self.layer_weights.len();
        require("layer_weights", (1..=MAX_LAYERS).contains(&layers), || {
            format!("has {layers} entries, but must have from 1 to {MAX_LAYERS}")
        })?;
        for (key, values, range) in [
            ("layer_weights", &self.layer_weights, 1e-6..=1e6),
            ("wind_m_per_s", &self.wind_m_per_s, 0.0..=1000.0),
            ("wind_deg", &self.wind_deg, -360.0..=360.0),
            ("layer_altitudes_m", &self.layer_altitudes_m, ALTITUDE_M),
        ] {
            let all_at_ground = key == "layer_altitudes_m" && values.is_empty();
            require(key, values.len() == layers || all_at_ground, || {
                format!("has {} entries, but needs one for each of the {layers} layer_weights", values.len())
            })?;
            each_within(key, values, range)?;
        }
        Ok(())
    }

    fn check_grids(&self) -> Checked {
        let (frame_px, across) = (self.frame_px, self.windows_across);
        within("frame_px", frame_px, 2..=4096)?;
        within("windows_across", across, 1..=MAX_ACROSS)?;
        let mut grids = vec![("windows", self.windows, across)];
        if self.mirror_kind == MirrorKind::Deformable {
            within("actuators_across", self.actuators_across, 2..=MAX_ACROSS)?;
            grids.push(("actuators", self.actuators, self.actuators_across));
        }
        for (key, count, across) in grids {
            within(key, count, 1..=MAX_SITES)?;
            require(key, count <= across * across, || {
                format!("is {count}, but {key}_across = {across} makes a grid of only {}", across * across)
            })?;
        }
        if let Some(samples) = self.samples_per_window {
            within("samples_per_window", samples, 2..=256)?;
        }
        match self.sensor {
            SensorKind::ShackHartmann => require(
                "frame_px",
                self.lenslet_pitch_px.is_some() || WINDOW_PX.contains(&(frame_px / across)),
                || {
                    let (least, most) = WINDOW_PX.into_inner();
                    format!(
                        "is {frame_px}, but each of the {across} windows_across needs {least} to {most} pixels"
                    )
                },
            ),
            SensorKind::Pyramid => require("frame_px", frame_px >= 2 * across, || {
                format!("is {frame_px}, too few for two pupils of windows_across = {across} side by side")
            }),
        }
    }

    fn check_directions(&self) -> Checked {
        let count = self.science_arcsec.len();
        require("science_arcsec", count <= MAX_SCIENCE_DIRECTIONS, || {
            format!("has {count} entries, and the limit is {MAX_SCIENCE_DIRECTIONS}")
        })?;
        each_within("science_arcsec", self.science_arcsec.as_flattened(), ANGLE_ARCSEC)?;
        each_within("star_arcsec", &self.star_arcsec, ANGLE_ARCSEC)?;
        each_within("pointing_arcsec", &self.pointing_arcsec, ANGLE_ARCSEC)
    }

    /// Refuses a direction whose view of the pupil leaves the mirror's metapupil or a layer's screen.
    fn check_footprints(&self, geometry: &BenchGeometry) -> Checked {
        let at_altitude = self.mirror_kind == MirrorKind::Deformable && self.mirror_altitude_m > 0.0;
        let room_m = (geometry.screen_samples - geometry.samples) as f64 * geometry.sample_m / 2.0;
        let science = self.science_arcsec.iter().map(|&direction| ("science_arcsec", direction));
        for (key, [x, y]) in [("star_arcsec", self.star_arcsec)].into_iter().chain(science) {
            let radius = x.hypot(y);
            require(key, !at_altitude || radius <= self.field_arcsec * (1.0 + FIELD_TOLERANCE), || {
                format!(
                    "has [{x}, {y}], which leaves the metapupil of the mirror at {} m; \
                     raise field_arcsec from {} to {}",
                    self.mirror_altitude_m,
                    self.field_arcsec,
                    radius.ceil()
                )
            })?;
            let highest_m = self.highest_layer_m();
            require(key, offset([x, y], highest_m).iter().all(|metres| metres.abs() <= room_m), || {
                format!(
                    "has [{x}, {y}], which leaves the screen of the layer at {highest_m} m; \
                     raise field_arcsec from {} to {}",
                    self.field_arcsec,
                    radius.ceil()
                )
            })?;
        }
        Ok(())
    }

    fn check_flaws(&self) -> Checked {
        if let Some(pitch_px) = self.lenslet_pitch_px {
            within("lenslet_pitch_px", pitch_px, *WINDOW_PX.start() as f64..=*WINDOW_PX.end() as f64)?;
        }
        if let Some(field_px) = self.field_px {
            within("field_px", field_px, WINDOW_PX)?;
        }
        each_within("lenslet_shift_px", &self.lenslet_shift_px, -4096.0..=4096.0)?;
        each_within("lamp_drift_px", &self.lamp_drift_px, -100.0..=100.0)?;
        let across = self.actuators_across as f64;
        each_within("mirror_shift_pitches", &self.mirror_shift_pitches, -across..=across)?;
        each_within("dead_actuators", &self.dead_actuators, 0..=self.actuator_count() - 1)?;
        within("hot_pixels", self.hot_pixels, 0..=self.frame_px * self.frame_px / 10)
    }

    fn check_vibrations(&self) -> Checked {
        let count = self.vibrations.len();
        require("vibrations", count <= MOST_VIBRATIONS, || {
            format!("has {count} entries, and the limit is {MOST_VIBRATIONS}")
        })?;
        for (number, line) in self.vibrations.iter().enumerate() {
            for (name, value, range) in [
                ("mode", line.mode as f64, 2.0..=231.0),
                ("hz", line.hz, 0.0..=1e6),
                ("width_hz", line.width_hz, 0.0..=1e6),
                ("rms_nm", line.rms_nm, 0.0..=1e5),
                ("drift_hz_per_s", line.drift_hz_per_s, -1e3..=1e3),
            ] {
                require("vibrations", range.contains(&value), || {
                    format!(
                        "has {name} = {value} in entry {number}, but that must be from {} to {}",
                        range.start(),
                        range.end()
                    )
                })?;
            }
        }
        Ok(())
    }

    fn check_lenslets(&self) -> Checked {
        let lenslets = LensletArray::of(self);
        require("lenslet_rotation_deg", WINDOW_PX.contains(&lenslets.window_px()), || {
            format!(
                "is {}, which leaves windows of one pixel; raise lenslet_pitch_px",
                self.lenslet_rotation_deg
            )
        })?;
        let last_px = self.frame_px as f64 - lenslets.window_px() as f64;
        let corners = self.window_cells().into_iter().flat_map(|cell| lenslets.corner_px(cell));
        let beyond_px = corners.map(|px| (px - last_px).max(-px)).fold(0.0, f64::max);
        require("frame_px", beyond_px == 0.0, || {
            format!(
                "is {}, but the lenslets' pitch, rotation and shift put a window {beyond_px} px beyond its edge; \
                 raise it, or lower lenslet_pitch_px",
                self.frame_px
            )
        })
    }

    fn check_sampling(&self, geometry: &BenchGeometry) -> Checked {
        let (per_window, samples) = (geometry.samples_per_window, geometry.samples);
        require("samples_per_window", PUPIL_SAMPLES.contains(&samples), || {
            let (least, most) = PUPIL_SAMPLES.into_inner();
            format!(
                "is {per_window}, which puts {samples} samples across the pupil; {least} to {most} can be used"
            )
        })?;
        match self.sensor {
            SensorKind::ShackHartmann if self.spots == Spots::Granulation => {}
            SensorKind::ShackHartmann => {
                let field = geometry.window_px as f64 * self.pixel_lambda_over_d;
                require("samples_per_window", per_window as f64 >= field, || {
                    format!("is {per_window}, but a window {field:.2} lambda/d wide needs {}", field.ceil())
                })?;
            }
            SensorKind::Pyramid => {
                require("frame_px", self.frame_px * per_window <= MAX_PYRAMID_SAMPLES, || {
                    let most = MAX_PYRAMID_SAMPLES / per_window;
                    format!(
                        "is {}, but a pyramid with {per_window} samples a pixel allows {most}",
                        self.frame_px
                    )
                })?;
                // Further out, the light would wrap round the focal plane onto the opposite face.
                within(
                    "modulation_lambda_over_d",
                    self.modulation_lambda_over_d,
                    0.0..=samples as f64 / 4.0,
                )?;
            }
        }
        let side = geometry.screen_samples;
        require("outer_scale_m", side <= MAX_SCREEN_SAMPLES, || {
            format!(
                "is {}, which needs screens of {side} samples a side, over the limit of {MAX_SCREEN_SAMPLES}; \
                 lower it, field_arcsec or samples_per_window",
                self.outer_scale_m
            )
        })?;
        let layers = self.layer_weights.len();
        let mib = (layers * side * (side + samples) * size_of::<f32>()) >> 20;
        require("layer_weights", mib <= MAX_SCREENS_MIB, || {
            format!("has {layers} layers, which need {mib} MiB, over the limit of {MAX_SCREENS_MIB} MiB")
        })
    }
}
