//! Reads and writes array files. No output ever overwrites an existing file.

mod extension;
mod header;
mod json;
mod memory;
mod output;
mod pixels;
mod read;
mod statistics;
mod table;
mod unicode;
mod warning;
mod writer;

pub use extension::{Extensions, Region};
pub use header::{append_cards, quoted};
pub use json::{read_any_version, read_versioned};
pub use memory::{check_room, reserve, shape_text};
pub use output::{
    Draft, make_folder, refuse_existing, refuse_used_folder, rename_new, rewrite_own, write_new,
};
pub use pixels::pixel_values;
pub use read::{ImageReader, Reading, quiet_decoder_panics, read_primary_header};
pub use statistics::Statistics;
pub use table::Table;
pub use unicode::decode_text;
pub use warning::warn_about;
pub use writer::{ImageWriter, Sample, write_image};

#[cfg(test)]
mod tests;
