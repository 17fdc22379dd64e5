//! `rig.toml`, the presets, and `--set`.

mod calibration;
mod check;
mod drivers;
mod gpu;
mod keys;
mod known;
mod load;
mod part_checks;
mod part_rig;
mod parts;
pub mod path_text;
mod physical;
mod preset;
mod rig;
mod schema;
mod settings;
mod tables;
pub mod template;
mod values;
mod windows;

pub use calibration::{Calibration, Entry, Step, checksum, key_of_file};
pub use gpu::{GpuChoice, PciAddress};
pub use keys::{Key, Liveness, PlanPart, Shape};
pub use known::check_known;
pub use load::{Origin, full_key, parse_value, plain_matrix_layout, split_setting};
pub use parts::{MOST_PARTS, in_part};
pub use preset::Preset;
pub use rig::Rig;
pub use schema::*;
pub use settings::Settings;
pub use values::Values;

#[cfg(test)]
mod tests;
