//! Array files, and output that never overwrites.

mod header;
mod json;
mod memory;
mod output;
mod reader;
mod table;
mod writer;

pub use json::read_versioned;
pub use memory::{reserve, shape_text};
pub use output::{Draft, make_folder, refuse_existing, write_new};
pub use reader::ImageReader;
pub use table::Table;
pub use writer::{ImageWriter, Sample, write_image};

#[cfg(test)]
mod tests;
