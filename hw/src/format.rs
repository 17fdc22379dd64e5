//! The shape of a frame, and the order in which its rows arrive.

use std::fmt;

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How one raw pixel is stored, in the host's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PixelType {
    /// Unsigned, 8 bits.
    U8,
    /// Unsigned, 16 bits.
    U16,
    /// Signed, 16 bits.
    I16,
    /// Single precision.
    F32,
}

impl PixelType {
    /// Bytes in one pixel.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::F32 => 4,
        }
    }
}

impl fmt::Display for PixelType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["u8", "u16", "i16", "f32"][*self as usize])
    }
}

/// A frame: `height` rows of `width` pixels, with nothing between the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameFormat {
    /// The number of columns.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// The type of each pixel.
    pub pixel: PixelType,
}

impl FrameFormat {
    /// Pixels in one frame.
    pub const fn pixels(&self) -> usize {
        self.width * self.height
    }

    /// Bytes in one row.
    pub const fn row_bytes(&self) -> usize {
        self.width * self.pixel.bytes()
    }

    /// Bytes in one frame.
    pub const fn bytes(&self) -> usize {
        self.height * self.row_bytes()
    }
}

/// The order in which a camera delivers its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Readout {
    /// Row 0 first.
    #[default]
    TopDown,
    /// The last row first.
    BottomUp,
    /// Row 0, the last row, row 1, and so on towards the middle.
    BothEdges,
}

impl Readout {
    /// The row that arrives after `turn` others.
    pub const fn row(self, turn: usize, height: usize) -> usize {
        match self {
            Self::TopDown => turn,
            Self::BottomUp => height - 1 - turn,
            Self::BothEdges if turn.is_multiple_of(2) => turn / 2,
            Self::BothEdges => height - 1 - turn / 2,
        }
    }

    /// The bytes of a frame that arrive in these turns, in their order. Rows that follow each other in memory
    /// share one span.
    pub(crate) fn spans(
        self,
        turns: Range<usize>,
        format: FrameFormat,
    ) -> impl Iterator<Item = Range<usize>> {
        let rows = if self == Self::TopDown { turns.len().max(1) } else { 1 };
        turns.step_by(rows).map(move |turn| {
            let first = self.row(turn, format.height);
            first * format.row_bytes()..(first + rows) * format.row_bytes()
        })
    }

    /// How many rows arrive before `row`: the inverse of [`Readout::row`].
    pub const fn turn(self, row: usize, height: usize) -> usize {
        match self {
            Self::TopDown => row,
            Self::BottomUp => height - 1 - row,
            Self::BothEdges if 2 * row < height => 2 * row,
            Self::BothEdges => 2 * (height - 1 - row) + 1,
        }
    }
}

/// Where a computed frame's pixels are left, once they have been written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Landing {
    /// In the writing core's own cache, as after any copy. A GPU reads them slowly from there.
    Cache,
    /// In memory, as after a frame grabber's DMA. Only x86-64 can do this, and others use the cache.
    Memory,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_edges_meet_in_the_middle() {
        let rows: Vec<_> = (0..5).map(|turn| Readout::BothEdges.row(turn, 5)).collect();
        assert_eq!(rows, [0, 4, 1, 3, 2]);
    }

    #[test]
    fn turn_undoes_row() {
        for readout in [Readout::TopDown, Readout::BottomUp, Readout::BothEdges] {
            for height in 1..8 {
                for turn in 0..height {
                    assert_eq!(readout.turn(readout.row(turn, height), height), turn);
                }
            }
        }
    }
}
