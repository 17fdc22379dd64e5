//! Every key of `rig.toml`, with its default. docs/configuration.md says what each one means.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strehl_hw::{PixelType, Readout};
use strehl_sim::Design;

use super::{GpuChoice, Values, path_text};

/// The newest format that this program reads, and the one that it writes.
pub const CONFIG_VERSION: u32 = 1;

/// Declares a table: each key with its type and its default.
macro_rules! table {
    ($name:ident { $($(#[$attribute:meta])* $key:ident: $kind:ty = $default:expr,)* }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct $name {
            $($(#[$attribute])* pub $key: $kind,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

/// Declares a key's choice of words.
macro_rules! choice {
    ($($name:ident { $($word:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name {
            $($word,)*
        }
    )*};
}

choice! {
    EngineChoice { Auto, Cpu, Gpu }
    CameraDriver { Sim, Movie, Milk, Udp, Aravis, Plugin, Rust }
    MirrorDriver { Sim, None, Milk, Udp, Alpao, Bmc, Plugin, Rust }
    Encoding { F32, U16 }
    SensorKind { ShackHartmann, Pyramid, Pixels }
    Precision { F32, F16 }
    TripAction { Hold, Park }
    SlopeOrder { Blocks, Interleaved, SideBySide }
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

table! { Config {
    version: u32 = CONFIG_VERSION,
    r#loop: LoopConfig = LoopConfig::default(),
    camera: CameraConfig = CameraConfig::default(),
    pixels: PixelsConfig = PixelsConfig::default(),
    sensor: SensorConfig = SensorConfig::default(),
    control: ControlConfig = ControlConfig::default(),
    mirror: MirrorConfig = MirrorConfig::default(),
    milk: MilkConfig = MilkConfig::default(),
    trip: TripConfig = TripConfig::default(),
    calibration: CalibrationConfig = CalibrationConfig::default(),
    accept: AcceptConfig = AcceptConfig::default(),
    record: RecordConfig = RecordConfig::default(),
    sim: Design = Design::default(),
}}

table! { LoopConfig {
    rate_hz: f64 = 2000.0,
    deadline_us: f64 = 500.0,
    engine: EngineChoice = EngineChoice::Auto,
    core: Option<usize> = None,
    realtime: bool = true,
    workers: usize = 0,
    worker_cores: Option<Vec<usize>> = None,
    gpu: GpuChoice = GpuChoice::Number(0),
}}

table! { CameraConfig {
    driver: Option<CameraDriver> = None,
    #[serde(with = "path_text")]
    file: Option<PathBuf> = None,
    width: Option<usize> = None,
    height: Option<usize> = None,
    pixel: Option<PixelType> = None,
    readout: Readout = Readout::TopDown,
    readout_us: f64 = 0.0,
    readout_blocks: usize = 16,
    slots: usize = 4,
    core: Option<usize> = None,
    stream: Option<String> = None,
    listen: Option<SocketAddr> = None,
    sender: Option<IpAddr> = None,
    #[serde(with = "path_text")]
    library: Option<PathBuf> = None,
    name: Option<String> = None,
    options: Option<toml::Table> = None,
    device: Option<String> = None,
    region: Option<[u16; 4]> = None,
    pixel_format: Option<String> = None,
    exposure_us: Option<f64> = None,
    trigger: Option<String> = None,
    features: Option<toml::Value> = None,
}}

table! { PixelsConfig {
    dark: Option<Values> = None,
    flat_field: Option<Values> = None,
    threshold: f64 = 0.0,
}}

table! { SensorConfig {
    kind: Option<SensorKind> = None,
    #[serde(with = "path_text")]
    subapertures: Option<PathBuf> = None,
    #[serde(with = "path_text")]
    pupils: Option<PathBuf> = None,
    mask: Option<Values> = None,
    weights: Option<Values> = None,
    weight_fwhm_px: Option<f64> = None,
    peak_fraction: Option<f64> = None,
    flux_floor: f64 = 0.0,
    reference: Option<Values> = None,
    offset: Option<Values> = None,
}}

table! { ControlConfig {
    #[serde(with = "path_text")]
    matrix: Option<PathBuf> = None,
    transpose: Option<bool> = None,
    slope_order: Option<SlopeOrder> = None,
    #[serde(with = "path_text")]
    slope_mask: Option<PathBuf> = None,
    precision: Precision = Precision::F32,
    gain: f64 = 0.4,
    leak: f64 = 0.99,
}}

table! { MirrorConfig {
    driver: Option<MirrorDriver> = None,
    stream: Option<String> = None,
    address: Option<SocketAddr> = None,
    actuators: Option<usize> = None,
    encoding: Option<Encoding> = None,
    scale: Option<[f64; 2]> = None,
    packet_bytes: Option<usize> = None,
    #[serde(with = "path_text")]
    library: Option<PathBuf> = None,
    name: Option<String> = None,
    options: Option<toml::Table> = None,
    serial: Option<String> = None,
    #[serde(with = "path_text")]
    channel_map: Option<PathBuf> = None,
    square_root: bool = false,
    reset_on_exit: bool = false,
    flat: Option<Values> = None,
    safe: Option<Values> = None,
    min: Option<Values> = None,
    max: Option<Values> = None,
    slew: Option<f64> = None,
    ramp: Option<f64> = None,
    neighbour: Option<f64> = None,
    neighbour_radius: Option<f64> = None,
    #[serde(with = "path_text")]
    positions: Option<PathBuf> = None,
    #[serde(with = "path_text")]
    map: Option<PathBuf> = None,
    numbering: Option<Numbering> = None,
    stroke: Option<f64> = None,
    dead: Vec<usize> = Vec::new(),
    slaves: Vec<Slave> = Vec::new(),
}}

table! { MilkConfig {
    #[serde(with = "path_text")]
    folder: Option<PathBuf> = None,
    publish: Option<String> = None,
    publish_every: u64 = 1,
    version: String = strehl_hw::milk::VERSIONS[0].into(),
}}

/// An actuator that follows the mean of others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { actuator = 3, masters = [4, 5] }")]
pub struct Slave {
    pub actuator: usize,
    pub masters: Vec<usize>,
}

// A count of frames that is unset takes its default in a live loop, and is off in a replay.
table! { TripConfig {
    action: TripAction = TripAction::Park,
    dark_fraction: f64 = 0.5,
    min_flux: f64 = 0.0,
    dark_frames: Option<u32> = None,
    saturated_fraction: f64 = 0.1,
    saturated_frames: Option<u32> = None,
    divergence_ratio: f64 = 1.15,
    divergence_frames: Option<u32> = None,
    missed_frames: Option<u32> = None,
    silence_frames: Option<u32> = None,
    engine_frames: Option<u32> = None,
}}

table! { CalibrationConfig {
    #[serde(with = "path_text")]
    folder: Option<PathBuf> = None,
    poke: f64 = 0.005,
    cutoff: f64 = 0.03,
}}

table! { AcceptConfig {
    warm_up_frames: u64 = 200,
    min_frames: u64 = 1000,
    allowed_misses: u64 = 0,
    source_slack: f64 = 0.01,
    p50_us: Option<f64> = None,
    p99_us: Option<f64> = None,
    p999_us: Option<f64> = None,
    p9999_us: Option<f64> = None,
    jitter_us: Option<f64> = None,
}}

table! { RecordConfig {
    pixels: bool = true,
    last_seconds: Option<f64> = None,
    segment_frames: u64 = 10_000,
    buffer_mb: usize = 256,
}}

impl SensorConfig {
    /// Whether the rig says where its sensor measures.
    pub fn has_sites(&self) -> bool {
        self.subapertures.is_some() || self.pupils.is_some() || self.mask.is_some()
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

impl Config {
    /// Every key that names a file, with the file.
    pub fn files_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut PathBuf)> {
        fn file(values: &mut Option<Values>) -> Option<&mut PathBuf> {
            match values {
                Some(Values::File(path)) => Some(path),
                _ => None,
            }
        }
        let files = [
            ("camera.file", self.camera.file.as_mut()),
            ("pixels.dark", file(&mut self.pixels.dark)),
            ("pixels.flat_field", file(&mut self.pixels.flat_field)),
            ("sensor.subapertures", self.sensor.subapertures.as_mut()),
            ("sensor.pupils", self.sensor.pupils.as_mut()),
            ("sensor.mask", file(&mut self.sensor.mask)),
            ("sensor.weights", file(&mut self.sensor.weights)),
            ("sensor.reference", file(&mut self.sensor.reference)),
            ("sensor.offset", file(&mut self.sensor.offset)),
            ("control.matrix", self.control.matrix.as_mut()),
            ("control.slope_mask", self.control.slope_mask.as_mut()),
            ("mirror.flat", file(&mut self.mirror.flat)),
            ("mirror.safe", file(&mut self.mirror.safe)),
            ("mirror.min", file(&mut self.mirror.min)),
            ("mirror.max", file(&mut self.mirror.max)),
            ("mirror.positions", self.mirror.positions.as_mut()),
            ("mirror.map", self.mirror.map.as_mut()),
        ];
        files.into_iter().filter_map(|(key, path)| Some((key, path?)))
    }
}
