//! A recording, read a few rows at a time.

use std::path::Path;

use strehl_hw::PixelType;

use super::Array;
use crate::error::{About, Error, Result, ensure};
use crate::telemetry::{self, Row};

pub struct Recording {
    recording: telemetry::Recording,
    /// How many rows each segment had when it was opened.
    pub lengths: Vec<u64>,
}

impl Recording {
    pub fn open(folder: &Path) -> Result<Self> {
        let recording = telemetry::Recording::open(folder)?;
        let segments = recording.manifest.segments.iter().enumerate();
        let lengths = segments.map(|(number, segment)| match segment.rows {
            Some(rows) => Ok(rows),
            None => Ok(recording.turns(number)?.map_or(0, |turns| turns.left)),
        });
        Ok(Self { lengths: lengths.collect::<Result<_>>()?, recording })
    }

    pub fn manifest(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.recording.manifest)?)
    }

    /// Every key as it was before the first turn, by its table. Files are named from the recording's folder.
    pub fn rig(&self) -> Result<String> {
        let mut config = self.recording.config()?;
        config.visit_files(|_, path| {
            if let Ok(within) = path.strip_prefix(&self.recording.folder) {
                *path = within.into();
            }
            Ok(())
        })?;
        Ok(serde_json::to_string(&config)?)
    }

    pub fn events(&self) -> Result<String> {
        Ok(serde_json::to_string(&self.recording.events()?.collect::<Result<Vec<_>>>()?)?)
    }

    /// Fails if a finished file does not have its checksum.
    pub fn check(&self) -> Result<()> {
        self.recording.first_damaged("").map_or(Ok(()), |damage| Err(Error::new(damage)))
    }

    /// Some rows of one of a segment's files. With no rows it reads nothing, and tells the type and the shape.
    pub fn read(&self, name: &str, segment: usize, rows: &[u64]) -> Result<Array> {
        let (manifest, count) = (&self.recording.manifest, rows.len());
        let floats = |size| Array::of_pixels(PixelType::F32, &[count, size]);
        let mut array = match name {
            "frames" => {
                ensure!(manifest.pixels, "{} was recorded without pixels", self.recording.folder.display());
                Array::of_pixels(manifest.frame.pixel, &[count, manifest.frame.height, manifest.frame.width])
            }
            "slopes" => floats(manifest.slopes),
            "flux" => floats(manifest.sites()),
            "commands" => floats(manifest.actuators),
            _ => Array::zeros("int64", size_of::<i64>(), &[count, Row::COLUMNS]),
        }?;
        let Some(&last) = rows.iter().max() else { return Ok(array) };
        ensure!(
            self.lengths.get(segment).is_some_and(|&length| last < length),
            "segment {segment} has no row {last}"
        );

        let (mut reader, path) = self.recording.rows(segment, name, &array.shape[1..])?;
        let (row_values, row_bytes) = (array.shape[1..].iter().product::<usize>(), array.length / count);
        ensure!(
            name == "times" || Array::of_pixels(reader.pixel_type(), &[0])?.dtype == array.dtype,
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
}
