//! Reads a folder of numbered frames as one cube.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use strehl_hw::PixelType;

use super::selector::Selector;
use super::values::ValueSource;
use super::{ImageReader, Reading, count};
use crate::error::{About, Result, ensure};
use crate::formats::shape_text;

/// The files whose names differ only in their numbers, each with those numbers.
type FrameSeries = Vec<(Vec<u128>, PathBuf)>;

/// Splits a file's name into a pattern and its numbers. `Frame_012.tif` is number 12 of `frame_#.tif`.
fn pattern(name: &str) -> (String, Vec<u128>) {
    let (mut pattern, mut numbers) = (Vec::new(), Vec::new());
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        match String::from_utf8_lossy(run).parse().ok().filter(|_| run[0].is_ascii_digit()) {
            Some(number) => {
                numbers.push(number);
                pattern.push(b'#');
            }
            None => pattern.extend(run.to_ascii_lowercase()),
        }
    }
    (String::from_utf8_lossy(&pattern).into_owned(), numbers)
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().escape_debug().to_string()
}

fn open_frame(path: &Path) -> Result<ImageReader> {
    ImageReader::open_file(path, Selector::default()).about(name(path))
}

/// Returns each series by its pattern, sorted by its numbers, and the count of files that have no number.
fn list(folder: &Path) -> Result<(BTreeMap<String, FrameSeries>, usize)> {
    let (mut all, mut unnumbered) = (BTreeMap::<_, FrameSeries>::new(), 0);
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let (pattern, numbers) = pattern(&path.file_name().unwrap_or_default().to_string_lossy());
        if pattern.starts_with('.') || path.is_dir() {
            continue;
        }
        if numbers.is_empty() {
            unnumbered += 1;
        } else {
            all.entry(pattern).or_default().push((numbers, path));
        }
    }
    all.values_mut().for_each(|series| series.sort());
    Ok((all, unnumbered))
}

pub fn open(folder: &Path, selector: &Selector) -> Result<ImageReader> {
    let (mut all, unnumbered) = list(folder)?;
    ensure!(!all.is_empty(), "it is a folder without numbered files"; "name a file, or a folder of frames such as frame_1.fits, frame_2.fits");
    if all.len() > 1 {
        // Logs, and the notes beside each frame, are numbered too, so only series that hold arrays are kept.
        // Three files of each are tried, so that one damaged frame does not rule its series out.
        all.retain(|_, series| series.iter().take(3).any(|(_, path)| open_frame(path).is_ok()));
    }
    let mut patterns: Vec<_> = all.keys().cloned().collect();
    let pattern = patterns.remove(selector.choose(&patterns, "series of frames")?);
    let series = &all[&pattern];
    let mut notes = vec![format!(
        "{} files, from {} to {}",
        series.len(),
        name(&series[0].1),
        name(&series[series.len() - 1].1)
    )];
    if unnumbered > 0 {
        notes.push(format!("{unnumbered} files without a number are left out"));
    }
    let mut jumps = 0;
    for pair in series.windows(2) {
        let [(before, first), (after, second)] = pair else { continue };
        ensure!(before != after, "{} and {} have the same number", name(first), name(second); "move one of them away");
        jumps += usize::from(matches!((&before[..], &after[..]), ([before], [after]) if after - before > 1));
    }
    if jumps > 0 {
        notes.push(format!("the numbers jump in {jumps} places"));
        tracing::warn!("the numbers of the frames in {} jump in {jumps} places", folder.display());
    }

    let first = open_frame(&series[0].1)?;
    let (frame, mut pixel) = (frame_shape(&first), first.pixel);
    let (mut files, mut total) = (Vec::new(), 0u64);
    for (_, path) in series {
        let reader = open_frame(path)?;
        ensure!(
            frame_shape(&reader) == frame,
            "{} is {}, but {} is {}",
            name(path),
            shape_text(reader.shape()),
            name(&series[0].1),
            shape_text(first.shape())
        );
        pixel = if reader.pixel == pixel { pixel } else { PixelType::F32 };
        total = total.saturating_add(reader.count());
        files.push((total, path.clone()));
    }
    let shape = [&[(total / count(&frame)) as usize], &frame[..]].concat();
    let format = format!("folder of {}", first.reading.format);
    notes.extend(first.reading.notes.iter().cloned());
    let reading = Reading { format, part: Some(pattern), other_parts: patterns, notes, ..first.reading };
    Ok(ImageReader::new(shape, pixel, reading, FolderValues { files, open: None }))
}

/// Returns the shape of one frame. A file may hold several frames, as when a camera splits a long recording.
fn frame_shape(reader: &ImageReader) -> Vec<usize> {
    reader.cube_shape().map_or_else(|_| reader.shape.clone(), |[_, height, width]| vec![height, width])
}

struct FolderValues {
    /// Each file's path, after the index at which its values end in the cube.
    files: Vec<(u64, PathBuf)>,
    /// The file that was read last, with its index in `files`.
    open: Option<(usize, ImageReader)>,
}

impl ValueSource for FolderValues {
    fn read(&mut self, mut first: u64, mut into: &mut [f64]) -> Result<()> {
        while !into.is_empty() {
            let number = self.files.partition_point(|(end, _)| *end <= first);
            let (end, path) = &self.files[number];
            let start = number.checked_sub(1).map_or(0, |before| self.files[before].0);
            let open = self.open.take().filter(|(open, _)| *open == number);
            let (_, reader) =
                self.open.insert(open.map_or_else(|| open_frame(path).map(|reader| (number, reader)), Ok)?);
            ensure!(reader.count() == end - start, "{} has changed since it was opened", name(path));
            let (now, later) = into.split_at_mut((end - first).min(into.len() as u64) as usize);
            reader.values.read(first - start, now).about(name(path))?;
            first += now.len() as u64;
            into = later;
        }
        Ok(())
    }
}
