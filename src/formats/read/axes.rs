//! Puts the axes of an array in NumPy's order, and its frames first.

use super::selector::Selector;
use super::values::BlockValues;
use super::{ImageReader, PIECE_VALUES, count};
use crate::formats::shape_text;

/// How many values one pass over a file gathers, when the file stores its axes in another order.
const VALUES_PER_PASS: u64 = if cfg!(test) { 16 } else { 1 << 25 };

/// Which axis holds the frames, if the user has said so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FramesAxis {
    First,
    Last,
}

impl FramesAxis {
    pub fn take(selector: &mut Selector) -> Option<Self> {
        let first = selector.take_flag("frames-first").then_some(Self::First);
        selector.take_flag("frames-last").then_some(Self::Last).or(first)
    }
}

/// What is known of the order of a reader's axes.
#[derive(Clone, Copy, Default)]
pub struct AxisOrder {
    /// The axes from this one on are stored in reverse, and [`ImageReader::arranged`] has yet to turn them.
    reversed_from: Option<usize>,
    /// Whether the array was made in MATLAB, Fortran or the like, whose users put their frames last.
    was_column_major: bool,
    is_frames_axis_known: bool,
}

impl ImageReader {
    /// Marks an array that is stored column by column. Its shape must be given as the file stores it.
    pub(super) fn column_major(mut self) -> Self {
        self.order = AxisOrder { reversed_from: Some(0), was_column_major: true, ..self.order };
        self
    }

    /// Marks a stack of arrays, each of which is stored column by column.
    pub(super) fn stack_of_column_major(mut self) -> Self {
        self.order.reversed_from = Some(1);
        self.frames_first()
    }

    /// Marks an array whose first axis counts its pages, files or parts.
    pub(super) fn frames_first(mut self) -> Self {
        self.order.is_frames_axis_known = true;
        self
    }

    /// Turns the axes that are stored in reverse, and then moves the last one to the front if it has the frames.
    pub(super) fn arranged(mut self, frames: Option<FramesAxis>) -> Self {
        let mut axes: Vec<_> = (0..self.shape.len()).collect();
        let is_table = self.shape.iter().filter(|&&side| side != 1).count() > 1;
        if let Some(from) = self.order.reversed_from.take() {
            axes[from..].reverse();
            self.reading.notes.extend(is_table.then(|| "it is stored column by column".into()));
        }
        if frames == Some(FramesAxis::Last) {
            let is_long = |axis: &usize| self.shape[*axis] != 1;
            let is_cube = axes.iter().copied().filter(is_long).count() == 3;
            let last = axes.iter().rposition(is_long).filter(|_| is_cube).unwrap_or(axes.len() - 1);
            axes[..=last].rotate_right(1);
            self.reading.notes.extend(is_table.then(|| "its last axis is moved to the front".into()));
        }
        self.order.is_frames_axis_known |= frames.is_some();
        permuted(self, &axes)
    }

    /// Says why a cube may be height x width x frames: it begins with a square, it ends in a far longer axis, only its
    /// first two sides are like a frame's, or it was stored column by column and does not end in a square that stands out.
    pub fn doubt_about_frames(&self) -> Option<String> {
        let long: Vec<_> = self.shape.iter().copied().filter(|&side| side != 1).collect();
        let [frames, height, width] = long[..] else { return None };
        let (begins_square, ends_square) = (frames == height, height == width);
        let is_like_frame = |one: usize, other: usize| one.max(other) / 2 <= one.min(other);
        let is_doubtful = match self.order.was_column_major {
            true => begins_square || !ends_square,
            false => {
                begins_square && !ends_square
                    || frames >= 8 && width > 4 * frames.max(height)
                    || frames.min(height) >= 32
                        && is_like_frame(frames, height)
                        && !is_like_frame(height, width)
            }
        };
        (is_doubtful && !self.order.is_frames_axis_known).then(|| {
            format!(
                "it is {}, and is read as {frames} frames of {height} x {width}; if it is {width} frames of \
                 {frames} x {height}, add [frames-last] to the name, and if not, [frames-first]",
                shape_text(&long)
            )
        })
    }
}

/// Reorders the axes as NumPy's `transpose(axes)` does. Each block of the result takes one pass over the stored
/// values or, if the first axis stays first, over its own frames only.
fn permuted(mut stored: ImageReader, axes: &[usize]) -> ImageReader {
    let shape: Vec<_> = axes.iter().map(|&axis| stored.shape[axis]).collect();
    if axes.iter().filter(|&&axis| stored.shape[axis] != 1).is_sorted() {
        return ImageReader { shape, ..stored };
    }
    let mut strides = vec![0; axes.len()];
    axes.iter().enumerate().for_each(|(place, &axis)| strides[axis] = count(&shape[place + 1..]));
    let (total, pixel, reading, order) = (stored.count(), stored.pixel, stored.reading.clone(), stored.order);
    // No value moves out of its span.
    let span = if axes[0] == 0 { strides[0] } else { total };
    let length = span.min(VALUES_PER_PASS);
    let gather = move |number: u64, block: &mut [f64]| {
        let start = number * length;
        let (from, to) = (start - start % span, (start + block.len() as u64).next_multiple_of(span));
        let mut piece = vec![0.0; (to - from).min(PIECE_VALUES as u64) as usize];
        let (mut counters, mut index) = (vec![0; strides.len()], from);
        counters[0] = from / span;
        for first in (from..to).step_by(PIECE_VALUES) {
            let piece = &mut piece[..(to - first).min(PIECE_VALUES as u64) as usize];
            stored.values.read(first, piece)?;
            for &value in &*piece {
                if let Some(to) = block.get_mut(index.wrapping_sub(start) as usize) {
                    *to = value;
                }
                for axis in (0..strides.len()).rev() {
                    counters[axis] += 1;
                    index += strides[axis];
                    if counters[axis] < stored.shape[axis] as u64 {
                        break;
                    }
                    index -= counters[axis] * strides[axis];
                    counters[axis] = 0;
                }
            }
        }
        Ok(())
    };
    ImageReader { order, ..ImageReader::new(shape, pixel, reading, BlockValues::new(length, total, gather)) }
}
