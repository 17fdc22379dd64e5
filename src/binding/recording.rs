//! What Python sees of a recording, beyond its public interface: its JSON, and rows in their stored types.

use strehl_hw::PixelType;

use super::NumpyArray;
use crate::error::{About, Result, ensure};
use crate::telemetry::Recording;

/// How many rows each segment had when the recording was opened.
pub fn segment_lengths(recording: &Recording) -> &[u64] {
    &recording.lengths
}

pub fn manifest(recording: &Recording) -> Result<String> {
    Ok(serde_json::to_string(&recording.reader.manifest)?)
}

/// Every key as it was before the first turn, by its table. Files are named from the recording's folder.
pub fn recorded_keys(Recording { reader, .. }: &Recording) -> Result<String> {
    let mut config = reader.config()?;
    config.visit_files(|_, path| {
        if let Ok(within) = path.strip_prefix(&reader.folder) {
            *path = within.into();
        }
        Ok(())
    })?;
    Ok(serde_json::to_value(&config)?.to_string())
}

/// Some rows of one of a segment's files. With no rows it reads nothing, and tells the type and the shape.
pub fn read_rows(recording: &Recording, name: &str, segment: usize, rows: &[u64]) -> Result<NumpyArray> {
    let count = rows.len();
    let shape = [vec![count], recording.row_shape(name)?].concat();
    let mut array = match name {
        _ if let Some(format) = recording.format_of_file(name) => NumpyArray::of_pixels(format.pixel, &shape),
        "times" => NumpyArray::zeros("int64", size_of::<i64>(), &shape),
        _ => NumpyArray::of_pixels(PixelType::F32, &shape),
    }?;
    let Some(&last) = rows.iter().max() else { return Ok(array) };
    ensure!(
        recording.lengths.get(segment).is_some_and(|&length| last < length),
        "segment {segment} has no row {last}"
    );

    let (mut reader, path) = recording.reader.rows(segment, name, &array.shape[1..])?;
    let (row_values, row_bytes) = (array.shape[1..].iter().product::<usize>(), array.length / count);
    ensure!(
        name == "times" || NumpyArray::of_pixels(reader.pixel_type(), &[0])?.dtype == array.dtype,
        "{} does not hold {}",
        path.display(),
        array.dtype
    );
    let mut next = 0;
    for (&row, into) in rows.iter().zip(array.bytes_mut().chunks_mut(row_bytes)) {
        if row != std::mem::replace(&mut next, row + 1) {
            reader.seek(row * row_values as u64).about(path.display())?;
        }
        match name {
            "times" => reader.read(bytemuck::cast_slice_mut(into), |value| value as i64),
            _ => reader.read_pixels(into),
        }
        .about(path.display())?;
    }
    Ok(array)
}

/// The name under which [`read_rows`] reads a camera's frames.
pub fn frames_name(recording: &Recording, camera: &str) -> Result<&'static str> {
    recording.frames_file(camera)
}
