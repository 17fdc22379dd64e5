//! What the Python wheel needs beyond the crate's public interface: NumPy's arrays, JSON, and a few more facts.
//!
//! **It is no part of the public interface**: it can change in any release, and the wheel is always built
//! from the same commit.

mod controller;
mod recording;
mod remote;
mod stage;

use std::path::{Path, PathBuf};

pub use controller::{array_in_force, cameras, keys_in_force};
pub use recording::{frames_name, manifest, read_rows, recorded_keys, segment_lengths};
pub use remote::RemoteLoop;
pub use stage::{PythonStage, StageTurn};
use strehl_hw::PixelType;

use crate::config::{Key, check_known, full_key};
pub use crate::engine::gpu::set_package_folders;
use crate::error::{About, Result};
pub use crate::formats::quiet_decoder_panics;
use crate::formats::{ImageReader, reserve};
use crate::rig::ModeMix;

/// Values in NumPy's order and the host's byte order.
pub struct NumpyArray {
    /// NumPy's name for their type.
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    /// Eight bytes each, to be aligned for any type.
    words: Vec<u64>,
    length: usize,
}

impl NumpyArray {
    fn zeros(dtype: &'static str, value_bytes: usize, shape: &[usize]) -> Result<Self> {
        let length = shape.iter().fold(value_bytes, |bytes, &side| bytes.saturating_mul(side));
        let mut words = reserve(length.div_ceil(8))?;
        words.resize(length.div_ceil(8), 0);
        Ok(Self { dtype, shape: shape.into(), words, length })
    }

    fn of<T: bytemuck::Pod>(dtype: &'static str, shape: &[usize], values: &[T]) -> Result<Self> {
        let mut array = Self::zeros(dtype, size_of::<T>(), shape)?;
        array.bytes_mut().copy_from_slice(bytemuck::cast_slice(values));
        Ok(array)
    }

    fn of_pixels(pixel: PixelType, shape: &[usize]) -> Result<Self> {
        let dtype = match pixel {
            PixelType::U8 => "uint8",
            PixelType::U16 => "uint16",
            PixelType::I16 => "int16",
            PixelType::F32 => "float32",
        };
        Self::zeros(dtype, pixel.bytes(), shape)
    }

    pub fn vector(values: &[f32]) -> Result<Self> {
        Self::of("float32", &[values.len()], values)
    }

    /// A whole file, in a camera's pixel type or else in f32.
    pub fn read(path: &Path) -> Result<Self> {
        let mut reader = ImageReader::open(path).about(path.display())?;
        let mut array = Self::of_pixels(reader.pixel_type(), reader.shape()).about(path.display())?;
        reader.read_pixels(array.bytes_mut()).about(path.display())?;
        Ok(array)
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.length]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.length]
    }
}

/// A key of the rig with its table, and whether it can name a file.
pub fn look_up(key: &str) -> Result<(String, bool)> {
    let name = full_key(key);
    check_known(name)?;
    Ok((name.into(), Key::named(name).is_some_and(Key::takes_array)))
}

/// Modes that are each given by a number or a name.
pub fn mode_mix(amounts: &[(String, f64)], file: Option<PathBuf>, raw: bool) -> Result<ModeMix> {
    amounts.iter().try_fold(ModeMix { amounts: Vec::new(), file, raw }, |mix, (name, amount)| {
        mix.with_named(name, *amount)
    })
}

/// Sends the warnings that the command would log to standard error, unless a log is set up already.
pub fn log_warnings() {
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr);
    _ = log.without_time().with_target(false).try_init();
}

/// A value of the public interface as JSON, in the form that the command prints.
pub fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}
