//! `rig.toml`, the presets, and `--set`.

mod check;
mod load;
mod preset;
mod schema;
mod values;

pub use load::{Origin, known_keys, parse_value, split_setting};
pub use preset::Preset;
pub use schema::*;
pub use values::Values;

#[cfg(test)]
mod tests;
