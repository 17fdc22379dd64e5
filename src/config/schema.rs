//! The one table of keys: each key of `rig.toml` with its type, its default, and the facts that drive its
//! checking, its loading, its live changes and its recording. `keys.rs` explains the facts.
//!
//! docs/configuration.md says what each key means, and a test holds that page to this table.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use strehl_hw::{Landing, PixelType, Readout};
use strehl_sim::Design;

use super::keys::{Field, tables};
use super::parts::{Named, NamedCamera};
use super::{GpuChoice, Key, PlanPart, Shape, Values, path_text};
use crate::error::Result;

/// The newest format that this program reads, and the one that it writes.
pub const CONFIG_VERSION: u32 = 1;

/// Declares a key's choice of words.
macro_rules! choice {
    ($($name:ident { $($word:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name {
            $($word,)*
        }

        impl Field for $name {}
    )*};
}

choice! {
    EngineChoice { Auto, Cpu, Gpu }
    CameraDriver { Sim, Movie, Milk, Udp, Aravis, Plugin, Rust }
    MirrorDriver { Sim, None, Milk, Udp, Alpao, Bmc, Plugin, Rust }
    Encoding { F32, U16 }
    SensorKind { ShackHartmann, Pyramid, Pixels }
    SensorMethod { Gravity, Brightest, Correlation }
    Precision { F32, F16 }
    TripAction { Hold, Park }
    SlopeOrder { Blocks, Interleaved, SideBySide }
    Reconstructor { LeastSquares, GroundLayer, MinimumVariance }
}

/// How an actuator map tells which cell is which actuator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Numbering {
    #[serde(rename = "mask")]
    Mask,
    #[serde(rename = "from-0")]
    FromZero,
    #[serde(rename = "from-1")]
    FromOne,
}

const POSITIVE: RangeInclusive<f64> = 1e-12..=1e12;
const FRACTION: RangeInclusive<f64> = 0.0..=1.0;

tables! {
    [r#loop "loop"] LoopConfig {
        rate_hz: f64 = 2000.0, range(0.1..=1e6), live(PlanPart::Camera);
        deadline_us: f64 = 500.0, range(0.001..=1e8);
        engine: EngineChoice = EngineChoice::Auto;
        core: Option<usize> = None;
        realtime: bool = true;
        standby: Option<bool> = None;
        standby_core: Option<usize> = None;
        workers: usize = 0, range(0.0..=256.0);
        worker_cores: Option<Vec<usize>> = None;
        gpu: GpuChoice = GpuChoice::Number(0);
    }

    [camera "camera"] CameraConfig {
        driver: Option<CameraDriver> = None;
        #[serde(with = "path_text")]
        file: Option<PathBuf> = None, shape(Shape::Frames);
        width: Option<usize> = None, range(1.0..=4096.0);
        height: Option<usize> = None, range(1.0..=4096.0);
        pixel: Option<PixelType> = None;
        readout: Readout = Readout::TopDown;
        readout_us: f64 = 0.0;
        readout_blocks: usize = 16, range(1.0..=4096.0);
        slots: usize = 4, range(2.0..=256.0);
        landing: Landing = Landing::Memory;
        core: Option<usize> = None;
        stream: Option<String> = None, drivers(&["milk"]);
        listen: Option<SocketAddr> = None, drivers(&["udp"]);
        sender: Option<IpAddr> = None, drivers(&["udp"]);
        #[serde(with = "path_text")]
        library: Option<PathBuf> = None, drivers(&["aravis", "plugin"]);
        name: Option<String> = None, drivers(&["rust"]);
        options: Option<toml::Table> = None, drivers(&["plugin", "rust"]);
        device: Option<String> = None, drivers(&["aravis"]);
        region: Option<[u16; 4]> = None, drivers(&["aravis"]);
        pixel_format: Option<String> = None, drivers(&["aravis"]);
        exposure_us: Option<f64> = None, range(POSITIVE), drivers(&["aravis", "rust"]), live(PlanPart::Camera);
        gain: Option<f64> = None, range(-1e6..=1e6), drivers(&["aravis", "rust"]), live(PlanPart::Camera);
        trigger: Option<String> = None, drivers(&["aravis"]);
        features: Option<toml::Value> = None, drivers(&["aravis"]);
        every: Option<u32> = None, range(1.0..=1e6);
        offset_us: Option<f64> = None, range(-1e7..=1e7);
        match_us: Option<f64> = None, range(POSITIVE);
    }

    [pixels "pixels"] PixelsConfig {
        dark: Option<Values> = None, shape(Shape::Frame), live(PlanPart::Dark), calibrated("dark.fits");
        flat_field: Option<Values> = None,
            shape(Shape::Frame), fill(1.0), live(PlanPart::FlatField), calibrated("flat_field.fits");
        threshold: f64 = 0.0, range(-1e12..=1e12), live(PlanPart::Threshold);
    }

    [sensor "sensor"] SensorConfig {
        kind: Option<SensorKind> = None;
        #[serde(with = "path_text")]
        subapertures: Option<PathBuf> = None,
            shape(Shape::Sites), live(PlanPart::Sites), calibrated("subapertures.fits");
        #[serde(with = "path_text")]
        pupils: Option<PathBuf> = None, shape(Shape::Sites), live(PlanPart::Sites), calibrated("pupils.fits");
        sort_pupils: Option<bool> = None;
        mask: Option<Values> = None, shape(Shape::Frame);
        weights: Option<Values> = None, shape(Shape::Frame), fill(1.0);
        weight_fwhm_px: Option<f64> = None, range(0.5..=1e4);
        peak_fraction: Option<f64> = None, range(0.0..=0.99);
        method: SensorMethod = SensorMethod::Gravity;
        brightest_pixels: Option<usize> = None, range(1.0..=255.0);
        scene: Option<Values> = None, shape(Shape::Window), live(PlanPart::Scene), calibrated("scene.fits");
        search_px: Option<usize> = None, range(1.0..=16.0);
        contrast_floor: Option<f64> = None, range(1e-5..=10.0);
        correlation_floor: Option<f64> = None, range(0.01..=0.99);
        scene_every_s: Option<f64> = None, range(0.01..=1e6), live(PlanPart::None);
        flux_floor: f64 = 0.0, range(0.0..=1e12), live(PlanPart::FluxFloor);
        reference: Option<Values> = None,
            shape(Shape::Slopes), live(PlanPart::Reference), calibrated("reference.fits");
        offset: Option<Values> = None, shape(Shape::Slopes), live(PlanPart::Offset);
        #[serde(with = "path_text")]
        slope_mask: Option<PathBuf> = None, shape(Shape::StoredSlopes);
        camera: Option<String> = None;
        optional: Option<bool> = None;
        direction_arcsec: Option<[f64; 2]> = None;
    }

    [control "control"] ControlConfig {
        #[serde(with = "path_text")]
        matrix: Option<PathBuf> = None,
            shape(Shape::Matrix), live(PlanPart::Matrix), calibrated("control_matrix.fits");
        transpose: Option<bool> = None, matrix_layout();
        slope_order: Option<SlopeOrder> = None, matrix_layout();
        #[serde(with = "path_text")]
        slope_mask: Option<PathBuf> = None, shape(Shape::StoredSlopes), matrix_layout();
        precision: Precision = Precision::F32;
        gain: f64 = 0.4, range(-1e6..=1e6), live(PlanPart::Law);
        leak: f64 = 0.99, range(FRACTION), live(PlanPart::Law);
        #[serde(with = "path_text")]
        interaction: Option<PathBuf> = None,
            shape(Shape::Interaction), live(PlanPart::OpenLoop), calibrated("open_loop_interaction.fits");
        delay_frames: Option<f64> = None, range(1.0..=62.0);
        #[serde(with = "path_text")]
        offload_matrix: Option<PathBuf> = None,
            shape(Shape::Offload), live(PlanPart::Offload), calibrated("offload_matrix.fits");
    }

    [modal "modal"] ModalConfig {
        #[serde(with = "path_text")]
        modes: Option<PathBuf> = None, shape(Shape::Modes), live(PlanPart::Modal);
        #[serde(with = "path_text")]
        commands_to_modes: Option<PathBuf> = None, shape(Shape::Modes), live(PlanPart::Modal);
        #[serde(with = "path_text")]
        slopes_to_modes: Option<PathBuf> = None, shape(Shape::SlopesToModes), live(PlanPart::Modal);
        count: Option<usize> = None, range(0.0..=4096.0), live(PlanPart::Modal);
        gain: Option<Values> = None, shape(Shape::PerMode), live(PlanPart::Modal), calibrated("predictor_gain.fits");
        leak: Option<Values> = None, shape(Shape::PerMode), live(PlanPart::Modal), calibrated("predictor_leak.fits");
        limit: Option<Values> = None, shape(Shape::PerMode), live(PlanPart::Modal);
        pseudo_open_loop: Option<Values> = None, shape(Shape::PerMode), live(PlanPart::Modal),
            calibrated("predictor_pseudo_open_loop.fits");
        delay_frames: Option<f64> = None, range(1.0..=62.0), live(PlanPart::Modal);
        rate_hz: Option<f64> = None, range(0.1..=1e6), live(PlanPart::Modal);
        taps: Option<Values> = None, shape(Shape::Taps), live(PlanPart::Modal), calibrated("predictor_taps.fits");
        sections: Option<Values> = None, shape(Shape::Sections), live(PlanPart::Modal),
            calibrated("predictor_sections.fits");
        reject: Vec<Reject> = Vec::new(), live(PlanPart::Modal);
    }

    [mirror "mirror"] MirrorConfig {
        driver: Option<MirrorDriver> = None;
        stream: Option<String> = None, drivers(&["milk"]);
        address: Option<SocketAddr> = None, drivers(&["udp"]);
        actuators: Option<usize> = None, range(1.0..=65_536.0);
        encoding: Option<Encoding> = None, drivers(&["udp"]);
        scale: Option<[f64; 2]> = None, drivers(&["udp"]);
        packet_bytes: Option<usize> = None, range(64.0..=65_507.0), drivers(&["udp"]);
        #[serde(with = "path_text")]
        library: Option<PathBuf> = None, drivers(&["alpao", "bmc", "plugin"]);
        name: Option<String> = None, drivers(&["rust"]);
        options: Option<toml::Table> = None, drivers(&["alpao", "plugin", "rust"]);
        serial: Option<String> = None, drivers(&["alpao", "bmc"]);
        #[serde(with = "path_text")]
        channel_map: Option<PathBuf> = None, drivers(&["bmc"]);
        square_root: bool = false, drivers(&["bmc"]);
        reset_on_exit: bool = false, drivers(&["alpao", "bmc", "plugin"]);
        flat: Option<Values> = None, shape(Shape::Actuators), live(PlanPart::Limits);
        safe: Option<Values> = None, shape(Shape::Actuators), live(PlanPart::Limits);
        min: Option<Values> = None, shape(Shape::Actuators), live(PlanPart::Limits);
        max: Option<Values> = None, shape(Shape::Actuators), live(PlanPart::Limits);
        slew: Option<f64> = None, range(POSITIVE), live(PlanPart::Limits);
        ramp: Option<f64> = None, range(POSITIVE), live(PlanPart::Limits);
        neighbour: Option<f64> = None, range(POSITIVE), live(PlanPart::Limits);
        neighbour_radius: Option<f64> = None, range(POSITIVE), live(PlanPart::Limits);
        #[serde(with = "path_text")]
        positions: Option<PathBuf> = None, shape(Shape::Positions), live(PlanPart::Limits);
        #[serde(with = "path_text")]
        map: Option<PathBuf> = None, shape(Shape::Grid);
        numbering: Option<Numbering> = None;
        stroke: Option<f64> = None, range(POSITIVE), live(PlanPart::Limits);
        dead: Vec<usize> = Vec::new(), live(PlanPart::Limits);
        slaves: Vec<Slave> = Vec::new(), live(PlanPart::Limits);
        metres_per_unit: Option<f64> = None, range(1e-15..=1.0), live(PlanPart::None);
        coupling: Option<f64> = None, range(0.01..=0.8), live(PlanPart::None);
        gain: Option<f64> = None, range(-1e6..=1e6), live(PlanPart::Law);
        leak: Option<f64> = None, range(FRACTION), live(PlanPart::Law);
        altitude_m: Option<f64> = None, range(-1e5..=1e5);
    }

    [optics "optics"] OpticsConfig {
        diameter_m: Option<f64> = None, range(1e-4..=1e3), live(PlanPart::None);
        wavelength_nm: Option<f64> = None, range(100.0..=1e5), live(PlanPart::None);
        estimate: bool = true, live(PlanPart::None);
    }

    [milk "milk"] MilkConfig {
        #[serde(with = "path_text")]
        folder: Option<PathBuf> = None;
        publish: Option<String> = None;
        publish_every: u64 = 1, range(1.0..=1e9);
        version: String = strehl_hw::milk::VERSIONS[0].into();
    }

    // A count of frames that is unset takes its default in a live loop, and is off in a replay.
    [trip "trip"] TripConfig {
        action: TripAction = TripAction::Park, live(PlanPart::None);
        dark_fraction: f64 = 0.5, range(FRACTION), live(PlanPart::None);
        min_flux: f64 = 0.0, range(0.0..=1e12), live(PlanPart::None);
        dark_frames: Option<u32> = None, live(PlanPart::None);
        saturated_fraction: f64 = 0.1, range(FRACTION), live(PlanPart::None);
        saturated_frames: Option<u32> = None, live(PlanPart::None);
        divergence_ratio: f64 = 1.15, range(1.0..=1e6), live(PlanPart::None);
        divergence_frames: Option<u32> = None, live(PlanPart::None);
        missed_frames: Option<u32> = None, range(0.0..=1e6), live(PlanPart::None);
        silence_frames: Option<u32> = None, range(2.0..=1e9), live(PlanPart::None);
        engine_frames: Option<u32> = None, range(1.0..=1e9), live(PlanPart::None);
        resume_tries: u32 = 0, live(PlanPart::None);
        resume_frames: u32 = 200, range(1.0..=1e9), live(PlanPart::None);
        resume_ramp_frames: u32 = 200, range(1.0..=1e9), live(PlanPart::None);
    }

    [calibration "calibration"] CalibrationConfig {
        #[serde(with = "path_text")]
        folder: Option<PathBuf> = None;
        poke: f64 = 0.005, range(POSITIVE);
        cutoff: f64 = 0.03, range(1e-6..=1.0);
        drift_px: f64 = 0.2, range(POSITIVE);
        #[serde(with = "path_text")]
        interaction: Option<PathBuf> = None,
            shape(Shape::Interaction), live(PlanPart::Measured), calibrated("interaction_matrix.fits");
        #[serde(with = "path_text")]
        modes: Option<PathBuf> = None, shape(Shape::Modes), live(PlanPart::Measured), calibrated("modes.fits");
        #[serde(with = "path_text")]
        commands_to_modes: Option<PathBuf> = None, shape(Shape::Modes), live(PlanPart::Measured),
            calibrated("commands_to_modes.fits");
        #[serde(with = "path_text")]
        slopes_to_modes: Option<PathBuf> = None, shape(Shape::SlopesToModes), live(PlanPart::Measured),
            calibrated("slopes_to_modes.fits");
        delay_frames: Option<f64> = None, range(1.0..=200.0), live(PlanPart::Modal);
        optical_gain: f64 = 1.0, range(0.01..=100.0), live(PlanPart::None);
        reconstructor: Option<Reconstructor> = None;
        profile: Option<Vec<[f64; 2]>> = None;
        targets_arcsec: Option<Vec<[f64; 2]>> = None;
        noise_share: Option<f64> = None, range(1e-6..=100.0);
    }

    [accept "accept"] AcceptConfig {
        warm_up_frames: u64 = 200, range(0.0..=1e9);
        min_frames: u64 = 1000;
        allowed_misses: u64 = 0;
        source_slack: f64 = 0.01, range(FRACTION);
        p50_us: Option<f64> = None, range(POSITIVE);
        p99_us: Option<f64> = None, range(POSITIVE);
        p999_us: Option<f64> = None, range(POSITIVE);
        p9999_us: Option<f64> = None, range(POSITIVE);
        jitter_us: Option<f64> = None, range(POSITIVE);
    }

    [record "record"] RecordConfig {
        pixels: bool = true;
        modes: bool = false;
        last_seconds: Option<f64> = None, range(0.001..=3600.0);
        segment_frames: u64 = 10_000, range(1.0..=1e9);
        buffer_mb: usize = 256, range(1.0..=1e6);
    }
}

/// An actuator that follows the mean of others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { actuator = 3, masters = [4, 5] }")]
pub struct Slave {
    pub actuator: usize,
    pub masters: Vec<usize>,
}

/// A vibration that the modal law is to remove.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { modes = [0, 1], hz = 48, width_hz = 4 }")]
pub struct Reject {
    pub modes: Vec<usize>,
    pub hz: f64,
    pub width_hz: f64,
}

/// A mirror that hands the slow part of its work to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { from = \"tweeter\", to = \"tilt\", hz = 20 }")]
pub struct OffloadConfig {
    pub from: String,
    pub to: String,
    pub hz: f64,
}

impl OffloadConfig {
    /// Stands in `to` for something that strehl does not drive.
    pub const OUTSIDE: &str = "outside";

    pub fn is_outside(&self) -> bool {
        self.to == Self::OUTSIDE
    }
}

/// Lets keys have these types, of which the table needs to know nothing.
macro_rules! plain_fields {
    ($($kind:ty),*) => {$(impl Field for $kind {})*};
}

plain_fields!(
    bool,
    String,
    Vec<usize>,
    Vec<Slave>,
    Vec<Reject>,
    [u16; 4],
    [f64; 2],
    Vec<[f64; 2]>,
    SocketAddr,
    IpAddr,
    toml::Table,
    toml::Value
);
plain_fields!(Landing, PixelType, Readout, GpuChoice, Numbering);

impl SensorConfig {
    /// Whether the rig says where its sensor measures.
    pub fn has_sites(&self) -> bool {
        self.subapertures.is_some() || self.pupils.is_some() || self.mask.is_some()
    }
}

impl ModalConfig {
    /// The rate that the filters were made for, if it is not this one.
    pub fn other_rate_hz(&self, rate_hz: f64) -> Option<f64> {
        self.rate_hz.filter(|own_hz| (own_hz / rate_hz - 1.0).abs() > 0.001)
    }

    /// Whether the rig asks for a modal law.
    pub fn is_on(&self) -> bool {
        self.count != Some(0) && *self != Self::default()
    }
}

impl LoopConfig {
    pub fn period(&self) -> Duration {
        Duration::from_secs_f64(1.0 / self.rate_hz)
    }

    pub fn deadline_ns(&self) -> u64 {
        (self.deadline_us * 1e3).round() as u64
    }
}

impl Key {
    /// The key that has this whole name.
    pub fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter().copied().find(|key| key.name == name).or_else(|| Self::of_named_part(name))
    }

    /// Whether its array holds only for one set of the sensor's sites.
    pub fn depends_on_sites(&self) -> bool {
        matches!(
            self.shape,
            Some(
                Shape::Sites
                    | Shape::Window
                    | Shape::Slopes
                    | Shape::Matrix
                    | Shape::Interaction
                    | Shape::SlopesToModes
            )
        )
    }

    /// Whether it is a key of `[modal]`.
    pub fn is_modal(&self) -> bool {
        self.name.starts_with("modal.")
    }

    /// Whether the key can name a file that holds an array.
    pub fn takes_array(&self) -> bool {
        self.shape.is_some()
    }
}

impl Config {
    /// Shows `visit` each array file that the rig names, with its key.
    pub fn visit_files(
        &mut self,
        mut visit: impl FnMut(&'static Key, &mut PathBuf) -> Result<()>,
    ) -> Result<()> {
        let mut keys = self.keys().into_iter().filter(|key| key.takes_array());
        keys.try_for_each(|key| key.path_mut(self).map_or(Ok(()), |path| visit(key, path)))
    }
}
