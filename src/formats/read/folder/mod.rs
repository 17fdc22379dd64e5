//! Reads a folder of numbered frames as one cube.

mod names;
mod order;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use strehl_hw::PixelType;

use self::names::{NumberedName, pattern};
use self::order::{Order, Stated};
use super::axes::FramesAxis;
use super::selector::{AS_IS, Selector, listed};
use super::values::JoinedValues;
use super::{ImageReader, Reading, count};
use crate::error::{About, Error, Result, ensure};
use crate::formats::shape_text;

/// The most doubts about a folder's files that are told.
const MOST_DOUBTS: usize = 5;

/// The files whose names differ only in their numbers.
type Series = Vec<(NumberedName, PathBuf)>;

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().escape_debug().to_string()
}

fn names_of(series: &Series) -> Vec<&NumberedName> {
    series.iter().map(|(name, _)| name).collect()
}

fn open_frame(path: &Path, selector: &Selector) -> Result<ImageReader> {
    ImageReader::open_file(path, selector.clone()).about(name(path))
}

/// Returns each series, and the count of files that have no number.
fn list(folder: &Path, by_value: bool) -> Result<(Vec<Series>, usize)> {
    let (mut all, mut unnumbered) = (BTreeMap::<_, Series>::new(), 0);
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort_unstable();
    for path in paths {
        let text = path.file_name().unwrap_or_default().to_string_lossy();
        let name = NumberedName::parse(&text, by_value);
        if text.starts_with('.') || path.is_dir() {
            continue;
        }
        if name.numbers.is_empty() {
            unnumbered += 1;
        } else {
            all.entry(name.series()).or_default().push((name, path));
        }
    }
    Ok((all.into_values().collect(), unnumbered))
}

/// Takes the pattern out of a selector. What is left applies to each file.
fn take_pattern(selector: &mut Selector, all: &[Series]) -> Option<String> {
    // A name may have commas, at which the selector was split.
    let whole = selector.part()?.to_ascii_lowercase();
    if all.iter().flatten().any(|(name, _)| name.matches(&whole)) {
        selector.0.clear();
        return Some(whole);
    }
    selector.take_first(|word| word.contains('#').then(|| word.to_ascii_lowercase()))
}

/// What a file in a folder of frames is likely to be. Cameras save previews and logs beside their frames.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Frame,
    Text,
    PreviewOrLog,
}

/// Returns `None` if the series holds no arrays. Three files are tried, so that one damaged frame does not rule it out.
fn likeness(series: &Series, selector: &Selector) -> Option<Likeness> {
    let reader = series.iter().take(3).find_map(|(_, path)| open_frame(path, selector).ok())?;
    Some(match reader.reading.format.split(',').next() {
        Some("BMP" | "PGM" | "PPM" | "HDF5" | "MATLAB 7.3" | "FITS table") => Likeness::PreviewOrLog,
        Some("text") => Likeness::Text,
        _ => Likeness::Frame,
    })
}

/// Returns the files that the selector chooses, and tells `reading` of them and of the other series.
fn choose(mut all: Vec<Series>, selector: &mut Selector, reading: &mut Reading) -> Result<Series> {
    let wanted = take_pattern(selector, &all);
    let is_wanted = |name: &NumberedName| wanted.as_ref().is_some_and(|wanted| name.matches(wanted));
    let has_wanted = |series: &Series| series.iter().any(|(name, _)| is_wanted(name));
    let mut kinds: Vec<_> = all.iter().map(|series| likeness(series, selector)).collect();
    if kinds.iter().any(Option::is_some) {
        (all, kinds) =
            all.into_iter().zip(kinds).filter(|(series, kind)| kind.is_some() || has_wanted(series)).unzip();
    }
    let mut patterns: Vec<_> = all.iter().map(|series| pattern(&names_of(series), &[])).collect();
    let offer = format!("its series are {}", listed(&patterns));
    let place = match &wanted {
        Some(wanted) => all
            .iter()
            .position(has_wanted)
            .ok_or_else(|| Error::new(format!("it has no [{wanted}]")).help(offer))?,
        None => {
            let likeliest: Vec<_> =
                (0..kinds.len()).filter(|&place| kinds.iter().min() == Some(&kinds[place])).collect();
            ensure!(
                likeliest.len() == 1,
                "it holds {} series of frames: {}", patterns.len(), listed(&patterns);
                "say which, by adding it to the name in brackets; if they are one sweep whose numbers have signs or fractions, add [by-value]"
            );
            likeliest[0]
        }
    };
    let own = patterns.remove(place);
    if wanted.is_none() && !patterns.is_empty() {
        let (own, others) = (own.escape_debug(), listed(&patterns));
        reading
            .warnings
            .push(format!("[{own}] is read, and {others} passed over; add one of them to the folder's name"));
    }
    let series =
        all.swap_remove(place).into_iter().filter(|(name, _)| wanted.is_none() || is_wanted(name)).collect();
    reading.part = wanted.or(Some(own));
    reading.other_parts = patterns;
    Ok(series)
}

/// Returns the paths in their order, and adds to `reading` what there is to say about it.
fn sort(series: &Series, stated: Stated, reading: &mut Reading) -> Result<Vec<PathBuf>> {
    let names = names_of(series);
    let Order { keys, notes, doubts, .. } = Order::of(&names, stated);
    let mut files = Vec::new();
    for (key, (_, path)) in keys.into_iter().zip(series) {
        files.push((stated.by_time_saved.then(|| path.metadata()?.modified()).transpose()?, key, path));
    }
    files.sort_unstable();
    let mut jumps = 0;
    for pair in files.windows(2) {
        let [(_, before, first), (_, after, second)] = pair else { continue };
        ensure!(
            before != after,
            "{} and {} have the same number", name(first), name(second);
            "move one of them away"
        );
        jumps += usize::from(
            matches!((&before[..], &after[..]), ([before], [after]) if after.abs_diff(*before) > 1),
        );
    }
    let (first, last) = (name(files[0].2), name(files[files.len() - 1].2));
    reading.notes.push(format!("{} files, from {first} to {last}", files.len()));
    reading.notes.extend(notes);
    reading.warnings.extend(doubts);
    if jumps > 0 {
        reading.notes.push(format!("the numbers jump in {jumps} places"));
        let doubt = format!(
            "the numbers of the frames jump in {jumps} places; if no frame is missing, add [{AS_IS}] to the folder's name"
        );
        reading.warnings.extend((!stated.as_is).then_some(doubt));
    }
    Ok(files.into_iter().map(|(_, _, path)| path.clone()).collect())
}

/// Returns the shape of one frame. A file may hold several frames, as when a camera splits a long recording.
fn frame_shape(reader: &ImageReader) -> Vec<usize> {
    reader.cube_shape().map_or_else(|_| reader.shape.clone(), |[_, height, width]| vec![height, width])
}

pub fn open(folder: &Path, mut selector: Selector) -> Result<ImageReader> {
    let (stated, mut frames_axis) = (Stated::take(&mut selector), FramesAxis::take(&mut selector));
    let (all, unnumbered) = list(folder, stated.by_value)?;
    ensure!(
        !all.is_empty(),
        "it is a folder without numbered files";
        "name a file, or a folder of frames such as frame_1.fits, frame_2.fits"
    );
    let mut reading = Reading::default();
    let series = choose(all, &mut selector, &mut reading)?;
    let paths = sort(&series, stated, &mut reading)?;
    if unnumbered > 0 {
        reading.notes.push(format!("{unnumbered} files without a number are left out"));
    }

    let mut first = open_frame(&paths[0], &selector)?;
    let mut doubts = Vec::new();
    // If the files are cubes, what the user says of the frames' axis is about each of them.
    if first.shape.iter().filter(|&&side| side != 1).count() == 3 {
        match frames_axis.take() {
            Some(FramesAxis::Last) => {
                selector.0.push("frames-last".into());
                first = open_frame(&paths[0], &selector)?;
            }
            Some(FramesAxis::First) => {}
            None => doubts.extend(first.doubt_about_frames().map(|doubt| (&paths[0], doubt))),
        }
    }
    let (frame, mut pixel, mut ends) = (frame_shape(&first), first.pixel, Vec::new());
    for path in &paths {
        let reader = open_frame(path, &selector)?;
        ensure!(
            frame_shape(&reader) == frame,
            "{} is {}, but {} is {}",
            name(path),
            shape_text(reader.shape()),
            name(&paths[0]),
            shape_text(first.shape())
        );
        let in_series = reader.reading.doubt_in_folder.iter().filter(|_| paths.len() > 1);
        for doubt in reader.reading.warnings.iter().chain(in_series).filter(|_| !stated.as_is) {
            if doubts.len() < MOST_DOUBTS && doubts.iter().all(|(_, known)| known != doubt) {
                doubts.push((path, doubt.clone()));
            }
        }
        pixel = if reader.pixel == pixel { pixel } else { PixelType::F32 };
        ends.push(reader.count().saturating_add(ends.last().copied().unwrap_or(0)));
    }
    let shape = [&[(ends[ends.len() - 1] / count(&frame)) as usize], &frame[..]].concat();
    let Reading { format, notes, .. } = &first.reading;
    reading.notes.extend(notes.iter().cloned());
    reading.warnings.extend(doubts.iter().map(|(path, doubt)| format!("{}: {doubt}", name(path))));
    let Reading { part, other_parts, notes, warnings, .. } = reading;
    let reading = Reading {
        format: format!("folder of {format}"),
        part,
        other_parts,
        notes,
        warnings,
        ..first.reading
    };
    let open_part = move |number: usize| Ok((name(&paths[number]), open_frame(&paths[number], &selector)?));
    Ok(ImageReader::new(shape, pixel, reading, JoinedValues::new(ends, open_part))
        .frames_first()
        .arranged(frames_axis))
}
