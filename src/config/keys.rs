//! What the table of keys in `schema.rs` can say of a key, and the macro that reads the table.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::Value;

use super::tables::read_value;
use super::{Config, Values, path_text};
use crate::error::Result;

/// One key of `rig.toml`. Its type and its default are those of its field in [`Config`].
#[derive(Clone, Debug)]
pub struct Key {
    /// The name has its table, as in `control.gain`.
    pub name: &'static str,
    /// The camera, sensor or mirror that it belongs to, if that has a name. Its own name is then like `mirrors.tilt.min`.
    pub part: Option<&'static str>,
    /// The name that it has in a rig with one of each.
    pub plain_name: &'static str,
    /// The numbers that it may have.
    pub range: Option<RangeInclusive<f64>>,
    /// The array that it stands for, if it stands for one.
    pub shape: Option<Shape>,
    /// The value of each element of that array while the key is unset.
    pub fill: f32,
    pub live: Liveness,
    /// The only drivers that read it. It is empty if the key is not a driver's.
    pub drivers: &'static [&'static str],
    /// The file of a calibration folder that stands in for it.
    pub calibration_file: Option<&'static str>,
    /// The file of a calibration folder in which `ctl save` keeps its array.
    pub saved_file: &'static str,
    /// The key says how another key's file is laid out. A recording, which saves plain arrays, leaves it unset.
    pub is_layout: bool,
    read: Read,
    write: Write,
}

/// These find a key's field, given the name of its part.
type Read = for<'a> fn(&'a Config, Option<&str>) -> Option<&'a dyn Field>;
type Write = for<'a> fn(&'a mut Config, Option<&str>) -> Option<&'a mut dyn Field>;

/// The axes of an array, in NumPy's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// `[height, width]` of a frame.
    Frame,
    /// `[frames, height, width]`.
    Frames,
    /// `[height, width]` of a window.
    Window,
    /// `[n, 4]`, with a row for each site.
    Sites,
    Slopes,
    /// Like the slopes of one actuator in the matrix's file.
    StoredSlopes,
    /// `[actuators, slopes]`.
    Matrix,
    /// `[slopes, actuators]`.
    Interaction,
    /// `[modes, actuators]`.
    Modes,
    /// `[modes, slopes]`.
    SlopesToModes,
    /// `[rows, actuators]`, with two rows for each actuator that is offloaded to.
    Offload,
    PerMode,
    /// `[modes, taps]`, or `[taps]` for every mode.
    Taps,
    /// `[modes, sections, 6]`, or `[sections, 6]` for every mode.
    Sections,
    Actuators,
    /// `[actuators, 2]`.
    Positions,
    /// `[height, width]` of the mirror's grid.
    Grid,
}

/// Whether a key can change while the loop runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Fixed,
    /// A change makes this part of the plan stale, and the part is built again.
    Live(PlanPart),
    /// It can change only together with `control.matrix`, whose file it describes.
    WithMatrix,
}

/// A part of a plan that can be built again by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanPart {
    Dark,
    FlatField,
    Threshold,
    Reference,
    Offset,
    Matrix,
    Law,
    Limits,
    Sites,
    Scene,
    FluxFloor,
    Measured,
    Modal,
    OpenLoop,
    Offload,
    /// No part: the camera's driver takes the key.
    Camera,
    /// No part: whatever needs the key reads it from the rig.
    None,
}

impl Key {
    pub(super) const fn new([name, saved_file]: [&'static str; 2], read: Read, write: Write) -> Self {
        Self {
            name,
            part: None,
            plain_name: name,
            range: None,
            shape: None,
            fill: 0.0,
            live: Liveness::Fixed,
            drivers: &[],
            calibration_file: None,
            saved_file,
            is_layout: false,
            read,
            write,
        }
    }

    pub(super) const fn range(self, range: RangeInclusive<f64>) -> Self {
        Self { range: Some(range), ..self }
    }

    pub(super) const fn shape(self, shape: Shape) -> Self {
        Self { shape: Some(shape), ..self }
    }

    pub(super) const fn fill(self, fill: f32) -> Self {
        Self { fill, ..self }
    }

    pub(super) const fn live(self, stale: PlanPart) -> Self {
        Self { live: Liveness::Live(stale), ..self }
    }

    pub(super) const fn matrix_layout(self) -> Self {
        Self { live: Liveness::WithMatrix, is_layout: true, ..self }
    }

    pub(super) const fn drivers(self, drivers: &'static [&'static str]) -> Self {
        Self { drivers, ..self }
    }

    pub(super) const fn calibrated(self, file: &'static str) -> Self {
        Self { calibration_file: Some(file), ..self }
    }

    /// The key's value in a rig, if that is a number.
    pub fn number(&self, config: &Config) -> Option<f64> {
        (self.read)(config, self.part)?.number()
    }

    /// The array that a rig gives for the key, if it gives one.
    pub fn values<'a>(&self, config: &'a Config) -> Option<&'a Values> {
        (self.read)(config, self.part)?.values()
    }

    /// The file or folder that a rig names with the key, if it names one.
    pub fn path<'a>(&self, config: &'a Config) -> Option<&'a Path> {
        (self.read)(config, self.part)?.path()
    }

    /// The same, to be changed.
    pub fn path_mut<'a>(&self, config: &'a mut Config) -> Option<&'a mut PathBuf> {
        (self.write)(config, self.part)?.path_mut()
    }

    /// Gives the key a value in the `part`, which the rig must have. `name` is what an error calls the key.
    pub(super) fn set(
        &self,
        config: &mut Config,
        part: Option<&str>,
        name: &str,
        value: Value,
    ) -> Result<()> {
        let field = (self.write)(config, part).expect("the rig has the part");
        field.read(name, value)?;
        // An array's key has decoded its file's name already.
        if field.values().is_none()
            && let Some(path) = field.path_mut()
        {
            *path = path_text::decode(&path.to_string_lossy());
        }
        Ok(())
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A field that can be read from a rig.
pub(super) trait Readable {
    fn read(&mut self, name: &str, value: Value) -> Result<()>;
}

impl<T: DeserializeOwned> Readable for T {
    fn read(&mut self, name: &str, value: Value) -> Result<()> {
        read_value(name, value).map(|value| *self = value)
    }
}

/// The type of a field of [`Config`], as far as the table of keys needs to look into it.
pub(super) trait Field: Readable {
    fn number(&self) -> Option<f64> {
        None
    }

    fn values(&self) -> Option<&Values> {
        None
    }

    fn path(&self) -> Option<&Path> {
        None
    }

    fn path_mut(&mut self) -> Option<&mut PathBuf> {
        None
    }
}

impl<T: Field + DeserializeOwned> Field for Option<T> {
    fn number(&self) -> Option<f64> {
        self.as_ref()?.number()
    }

    fn values(&self) -> Option<&Values> {
        self.as_ref()?.values()
    }

    fn path(&self) -> Option<&Path> {
        self.as_ref()?.path()
    }

    fn path_mut(&mut self) -> Option<&mut PathBuf> {
        self.as_mut()?.path_mut()
    }
}

impl Field for PathBuf {
    fn path(&self) -> Option<&Path> {
        Some(self)
    }

    fn path_mut(&mut self) -> Option<&mut PathBuf> {
        Some(self)
    }
}

impl Field for Values {
    fn values(&self) -> Option<&Values> {
        Some(self)
    }

    fn path(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    fn path_mut(&mut self) -> Option<&mut PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

macro_rules! numeric_fields {
    ($($kind:ty),*) => {$(
        impl Field for $kind {
            fn number(&self) -> Option<f64> {
                Some(*self as f64)
            }
        }
    )*};
}
numeric_fields!(f64, usize, u64, u32);

/// Reads the table of keys. For each TOML table it declares a structure with its defaults. For each key it
/// declares a [`Key`], named as in the file: `key::control::gain`.
macro_rules! tables {
    ($(
        [$table:ident $table_name:literal] $structure:ident {
            $($(#[$attribute:meta])* $key:ident: $kind:ty = $default:expr $(, $fact:ident($($value:expr)?))*;)*
        }
    )*) => {
        /// A whole `rig.toml`.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        pub struct Config {
            pub version: u32,
            $(pub $table: $structure,)*
            /// A rig with several of a kind names each, and leaves the plain table unset.
            #[serde(skip_serializing_if = "IndexMap::is_empty")]
            pub cameras: IndexMap<String, NamedCamera>,
            #[serde(skip_serializing_if = "IndexMap::is_empty")]
            pub sensors: IndexMap<String, SensorConfig>,
            #[serde(skip_serializing_if = "IndexMap::is_empty")]
            pub mirrors: IndexMap<String, MirrorConfig>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            pub offload: Vec<OffloadConfig>,
            /// The simulator declares and checks its own keys.
            pub sim: Design,
        }

        impl Default for Config {
            fn default() -> Self {
                let (cameras, sensors, mirrors, offload, sim) = Default::default();
                Self { version: CONFIG_VERSION, $($table: Default::default(),)* cameras, sensors, mirrors, offload, sim }
            }
        }

        $(
            #[derive(Clone, Debug, PartialEq, Serialize)]
            pub struct $structure {
                $($(#[$attribute])* pub $key: $kind,)*
            }

            impl Default for $structure {
                fn default() -> Self {
                    Self { $($key: $default,)* }
                }
            }
        )*

        #[allow(non_upper_case_globals, reason = "each key is spelt as in the file")]
        pub mod key {$(
            pub mod $table {
                use super::super::*;
                $(pub const $key: &Key = &Key::new(
                    [
                        concat!($table_name, ".", stringify!($key)),
                        concat!("saved-", $table_name, ".", stringify!($key), ".fits"),
                    ],
                    |config, part| match part {
                        None => Some(&config.$table.$key),
                        Some(part_name) => Some(&$structure::named(config, part_name)?.$key),
                    },
                    |config, part| match part {
                        None => Some(&mut config.$table.$key),
                        Some(part_name) => Some(&mut $structure::named_mut(config, part_name)?.$key),
                    },
                )$(.$fact($($value)?))*;)*
            }
        )*}

        /// Every key but the simulator's, in the order of the table.
        pub static KEYS: &[&Key] = &[$($(key::$table::$key,)*)*];
    };
}
pub(super) use tables;
