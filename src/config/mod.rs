//! `rig.toml`, the presets, and `--set`.

mod calibration;
mod check;
mod drivers;
mod gpu;
mod keys;
mod load;
pub mod path_text;
mod preset;
mod schema;
mod stated;
mod values;
mod windows;

pub use calibration::{Calibration, Entry, Step, checksum, key_of_file};
pub use gpu::{GpuChoice, PciAddress};
pub use keys::{Key, Liveness, PlanPart, Shape};
pub use load::{Origin, check_known, full_key, parse_value, plain_matrix_layout, split_setting};
pub use preset::Preset;
pub use schema::*;
pub use stated::Stated;
pub use values::Values;

#[cfg(test)]
mod tests;
