//! What ImageJ, OME and tifffile write about a stack in the description of its first page.

use std::io::Read;

use roxmltree::{Document, Node};

use super::stack::StackAxes;
use crate::error::Result;
use crate::formats::read::bytes::{Bytes, Packing};
use crate::formats::read::count;
use crate::formats::{decode_text, reserve};
use crate::sorting::Sort;

#[derive(Default)]
pub struct Description {
    /// How many frames the stack has, if it may have fewer pages than that.
    pub frames: Option<usize>,
    pub axes: Option<StackAxes>,
    /// Whether the pages are merely the first axis of an array, whatever that axis means.
    pub is_numpy_array: bool,
    /// ImageJ's calibration of the values, if there is one, with its offset and its slope if it is a straight line.
    pub calibration: Option<Option<(f64, f64)>>,
}

/// The name in brackets of the axis that OME and tifffile give this letter.
fn axis_name(letter: char) -> Option<&'static str> {
    match letter {
        'T' => Some("time"),
        'Z' => Some("slice"),
        'C' => Some("channel"),
        _ => None,
    }
}

impl Description {
    /// Reads and joins the descriptions at these offsets and of these lengths, in a file of so many `pages`.
    pub fn read(bytes: &Bytes, places: &[(u64, u64)], pages: usize) -> Result<Self> {
        let mut all = Self::default();
        for &(offset, length) in places {
            let mut stored = bytes.part(offset, length, Packing::None);
            let mut text = reserve(stored.max_length() as usize)?;
            stored.read_to_end(&mut text)?;
            let one = Self::parse(decode_text(&text)?.trim_end_matches('\0'), pages);
            // OME gives each page's place, and so is believed before the others.
            let axes = if matches!(all.axes, Some(StackAxes::Listed(..))) {
                all.axes
            } else {
                one.axes.or(all.axes)
            };
            all = Self {
                frames: all.frames.or(one.frames),
                axes,
                calibration: all.calibration.or(one.calibration),
                ..one
            };
        }
        Ok(all)
    }

    /// A description that is not understood says nothing.
    fn parse(text: &str, pages: usize) -> Self {
        match text.trim_start().chars().next() {
            Some('I') if text.starts_with("ImageJ=") => Some(Self::of_imagej(text)),
            Some('{') => Self::of_tifffile(text),
            Some('<') => Some(Self { axes: ome_axes(text, pages), ..Self::default() }),
            _ => None,
        }
        .unwrap_or_default()
    }

    fn of_imagej(text: &str) -> Self {
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        let size = |key| value(key).and_then(|value| value.trim().parse().ok());
        let real = |key| value(key)?.trim().parse().ok().filter(|real: &f64| real.is_finite());
        let mut axes = [("time", "frames"), ("slice", "slices"), ("channel", "channels")];
        // An order such as `zct` names the axes from the fastest to the slowest.
        let order = value("order").unwrap_or_default().to_uppercase();
        axes.order_by_key(|(name, _)| order.chars().rev().position(|letter| axis_name(letter) == Some(name)));
        let sizes = axes.map(|(name, key)| (name.into(), size(key).unwrap_or(1)));
        // The function number 0 is the straight line.
        let calibration = size("cf").map(|function| real("c0").zip(real("c1")).filter(|_| function == 0));
        let calibration = calibration.filter(|&line| line != Some((0.0, 1.0)));
        Self {
            frames: size("images"),
            axes: Some(StackAxes::Nested(sizes.into())),
            is_numpy_array: false,
            calibration,
        }
    }

    fn of_tifffile(text: &str) -> Option<Self> {
        let json: serde_json::Value = serde_json::from_str(text).ok()?;
        let shape: Vec<usize> = serde_json::from_value(json["shape"].clone()).ok()?;
        let leading = &shape[..shape.len().checked_sub(2)?];
        let mut letters = json["axes"].as_str().unwrap_or_default().chars();
        let name =
            |axis| letters.next().and_then(axis_name).map_or_else(|| format!("axis{axis}"), String::from);
        let sizes = (0..leading.len()).map(name).zip(leading.iter().copied()).collect();
        let frames = (json["truncated"] == true).then(|| count(leading) as usize);
        Some(Self { frames, axes: Some(StackAxes::Nested(sizes)), is_numpy_array: true, calibration: None })
    }
}

fn children<'a, 'text>(node: Node<'a, 'text>, name: &'static str) -> impl Iterator<Item = Node<'a, 'text>> {
    node.children().filter(move |child| child.has_tag_name(name))
}

fn number(node: Node, attribute: &str) -> Option<usize> {
    node.attribute(attribute)?.trim().parse().ok()
}

/// Finds each page's stage position, time, slice and channel.
fn ome_axes(text: &str, pages: usize) -> Option<StackAxes> {
    const LETTERS: [char; 3] = ['T', 'Z', 'C'];
    let document = Document::parse(text).ok()?;
    let (root, mut places) = (document.root_element(), vec![[0; 4]; pages]);
    // A damaged description could give every page many times over.
    let mut budget = pages;
    let images = children(root, "Image").flat_map(|image| children(image, "Pixels"));
    for (position, pixels) in images.enumerate() {
        let samples = children(pixels, "Channel").find_map(|channel| number(channel, "SamplesPerPixel"));
        let size = |letter: char| {
            let stated = number(pixels, &format!("Size{letter}")).unwrap_or(1);
            (if letter == 'C' { stated / samples.unwrap_or(1).max(1) } else { stated }).max(1)
        };
        // The order names the axes from the fastest to the slowest, after X and Y.
        let order =
            pixels.attribute("DimensionOrder")?.strip_prefix("XY").filter(|order| order.len() == 3)?;
        let axes = order.chars().map(|letter| {
            Some((letter, size(letter), 1 + LETTERS.iter().position(|&known| known == letter)?))
        });
        let axes: Vec<_> = axes.collect::<Option<_>>()?;
        for data in children(pixels, "TiffData") {
            let file = children(data, "UUID").find_map(|uuid| uuid.text());
            if file.zip(root.attribute("UUID")).is_some_and(|(file, this)| file.trim() != this) {
                continue;
            }
            let first_page = number(data, "IFD");
            let planes = number(data, "PlaneCount").unwrap_or(if first_page.is_some() { 1 } else { pages });
            let mut place = [position, 0, 0, 0];
            axes.iter().for_each(|&(letter, _, at)| {
                place[at] = number(data, &format!("First{letter}")).unwrap_or(0)
            });
            for page in places.iter_mut().skip(first_page.unwrap_or(0)).take(planes) {
                budget = budget.checked_sub(1)?;
                *page = place;
                for &(_, size, at) in &axes {
                    place[at] = place[at].saturating_add(1) % size;
                    if place[at] > 0 {
                        break;
                    }
                }
            }
        }
    }
    Some(StackAxes::Listed(["position", "time", "slice", "channel"], places))
}
