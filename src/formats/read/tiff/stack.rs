//! A stack whose pages run along several axes, such as time and channel, and the choice of a series from it.

use crate::error::{Result, ensure};
use crate::formats::read::selector::{AS_IS, Selector};
use crate::formats::read::values::ValueSource;
use crate::formats::read::{ImageReader, count};

pub enum StackAxes {
    /// The names and the lengths of the axes. The last one varies fastest.
    Nested(Vec<(String, usize)>),
    /// The names of the axes, and each page's place on them.
    Listed([&'static str; 4], Vec<[usize; 4]>),
}

impl StackAxes {
    fn names(&self) -> Vec<&str> {
        match self {
            Self::Nested(axes) => axes.iter().map(|(name, _)| name.as_str()).collect(),
            Self::Listed(names, _) => names.to_vec(),
        }
    }

    /// A stack may have fewer or more pages than its axes say, if it was cut short or added to.
    fn are_sound(&self) -> bool {
        let Self::Nested(axes) = self else { return true };
        axes.len() <= MAX_AXES
            && (1..u64::MAX).contains(&count(&Vec::from_iter(axes.iter().map(|&(_, size)| size))))
    }

    fn place(&self, frame: usize, page: usize, axis: usize) -> usize {
        match self {
            Self::Nested(axes) => {
                frame / axes[axis + 1..].iter().map(|(_, size)| size).product::<usize>() % axes[axis].1
            }
            Self::Listed(_, places) => places.get(page).map_or(0, |place| place[axis]),
        }
    }
}

const MAX_AXES: usize = 8;

/// Some of a cube's frames.
struct ChosenFrames {
    cube: Box<dyn ValueSource>,
    frames: Vec<usize>,
    pixels: u64,
}

impl ValueSource for ChosenFrames {
    fn read(&mut self, mut first: u64, mut into: &mut [f64]) -> Result<()> {
        while !into.is_empty() {
            let (frame, done) = (self.frames[(first / self.pixels) as usize] as u64, first % self.pixels);
            let (now, later) = into.split_at_mut((self.pixels - done).min(into.len() as u64) as usize);
            self.cube.read(frame * self.pixels + done, now)?;
            first += now.len() as u64;
            into = later;
        }
        Ok(())
    }
}

/// Keeps the frames that words such as `channel=1` choose, and warns if they still run along several axes.
pub fn select(
    mut cube: ImageReader,
    axes: Option<StackAxes>,
    page_of: impl Fn(usize) -> usize,
    selector: &mut Selector,
    as_is: bool,
) -> Result<ImageReader> {
    let &[all, height, width] = cube.shape() else { return Ok(cube) };
    let Some(axes) = axes.filter(StackAxes::are_sound) else { return Ok(cube) };
    let place = |frame: usize, axis: usize| axes.place(frame, page_of(frame), axis);
    let span = |frames: &[usize], axis: usize| {
        let places = frames.iter().map(|&frame| place(frame, axis));
        (places.clone().min().unwrap_or(0), places.max().unwrap_or(0))
    };
    let (mut frames, mut chosen) = (Vec::from_iter(0..all), Vec::new());
    for (axis, name) in axes.names().into_iter().enumerate() {
        if let Some(wanted) = selector.take_number(name)? {
            let (least, most) = span(&frames, axis);
            frames.retain(|&frame| place(frame, axis) == wanted);
            ensure!(!frames.is_empty(), "it has no [{name}={wanted}]"; "{name} runs from {least} to {most}");
            chosen.push(format!("{name}={wanted}"));
        }
    }
    let spans = axes.names().into_iter().enumerate().map(|(axis, name)| (name, span(&frames, axis)));
    let varying: Vec<_> = spans.filter(|(_, (least, most))| least != most).collect();
    if let [_, _, ..] = varying[..]
        && let Some((name, (least, _))) = varying.iter().rfind(|(name, _)| *name != "time")
        && !as_is
    {
        let described = varying.iter().map(|(name, (least, most))| format!("{name} ({least} to {most})"));
        cube.reading.warnings.push(format!(
            "its pages run along {}, and are read as one run of {} frames; choose a series by adding [{name}={least}] \
             to the name, or add [{AS_IS}]",
            described.collect::<Vec<_>>().join(" and "),
            frames.len()
        ));
    }
    // Some programs call any third axis of a lone file its channel.
    if let [(name @ ("channel" | "position"), (least, most))] = varying[..]
        && !as_is
    {
        cube.reading.doubt_in_folder = Some(format!(
            "its pages run along {name} ({least} to {most}), and those of all the files are read as one run; choose a \
             series by adding [{name}={least}] to the folder's name, or add [{AS_IS}]"
        ));
    }
    if chosen.is_empty() {
        return Ok(cube);
    }
    cube.reading.part = Some(chosen.join(","));
    let shape = vec![frames.len(), height, width];
    let values = ChosenFrames { cube: cube.values, frames, pixels: (height * width) as u64 };
    Ok(ImageReader::new(shape, cube.pixel, cube.reading, values))
}
