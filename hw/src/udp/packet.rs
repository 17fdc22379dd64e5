//! The header that starts every packet, and how commands are coded.

use crate::{FrameFormat, PixelType};

/// The largest packet that Ethernet carries without jumbo frames.
pub const PACKET_BYTES: usize = 1472;
pub(super) const LARGEST_PACKET: usize = 65_507;
pub(super) const HEADER_BYTES: usize = 24;
/// A packet holds at most this many rows.
pub(super) const MOST_ROWS: usize = 512;
const MAGIC: [u8; 4] = *b"STRL";
const VERSION: u8 = 1;

/// What a packet carries a part of: a frame or a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Payload {
    Frame(FrameFormat),
    Command { actuators: usize, value: PixelType },
}

impl Payload {
    /// How many items, rows or actuators, there are, and the bytes in each.
    pub(super) fn items(self) -> (usize, usize) {
        match self {
            Self::Frame(format) => (format.height, format.row_bytes()),
            Self::Command { actuators, value } => (actuators, value.bytes()),
        }
    }

    /// The 12 bytes that all of its packets start with.
    fn signature(self) -> [u8; 12] {
        let (kind, value, size) = match self {
            Self::Frame(format) => (1, format.pixel, format.width as u32 | (format.height as u32) << 16),
            Self::Command { actuators, value } => (2, value, actuators as u32),
        };
        bytemuck::cast([MAGIC, [VERSION, kind, 1 + value as u8, 0], size.to_le_bytes()])
    }
}

/// Which part a packet holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Part {
    pub id: u32,
    pub first: usize,
    pub count: usize,
}

/// Why a packet cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PacketFlaw {
    /// It is shorter than its header says, or longer.
    Short,
    /// It is of another protocol, version or size.
    Foreign,
}

impl Part {
    pub(super) fn header(self, of: Payload) -> [u8; HEADER_BYTES] {
        let place = [self.id, self.first as u32, self.count as u32].map(u32::to_le_bytes);
        bytemuck::cast([of.signature(), bytemuck::cast(place)])
    }

    /// Reads the header from the `start` of a packet that has `length` bytes in all.
    pub(super) fn parse(start: &[u8], length: usize, of: Payload) -> Result<Self, PacketFlaw> {
        let start = &start[..length.min(start.len())];
        if start.iter().zip(of.signature()).any(|(&found, expected)| found != expected) {
            return Err(PacketFlaw::Foreign);
        }
        let &[_, _, _, id, first, count, ..] = start.as_chunks().0 else { return Err(PacketFlaw::Short) };
        let [first, count] = [first, count].map(|word| u32::from_le_bytes(word) as usize);
        let (items, item_bytes) = of.items();
        if count == 0 || first + count > items || matches!(of, Payload::Frame(_)) && count > MOST_ROWS {
            return Err(PacketFlaw::Foreign);
        }
        if length != HEADER_BYTES + count * item_bytes {
            return Err(PacketFlaw::Short);
        }
        Ok(Self { id: u32::from_le_bytes(id), first, count })
    }
}

/// How a command's values travel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Coding {
    /// Each value is sent as it is.
    F32,
    /// Each value is sent as the nearest of 65,536 even steps.
    U16 {
        /// The command that 0 stands for.
        low: f32,
        /// The command that 65,535 stands for.
        high: f32,
    },
}

impl Coding {
    pub(super) fn payload(self, actuators: usize) -> Payload {
        Payload::Command { actuators, value: if self == Self::F32 { PixelType::F32 } else { PixelType::U16 } }
    }

    pub(super) fn encode(self, values: &[f32], to: &mut [u8]) {
        match self {
            Self::F32 => {
                to.as_chunks_mut().0.iter_mut().zip(values).for_each(|(to, value)| *to = value.to_le_bytes())
            }
            Self::U16 { low, high } => {
                let per_unit = 65_535.0 / (f64::from(high) - f64::from(low));
                for (to, &value) in to.as_chunks_mut().0.iter_mut().zip(values) {
                    *to = (((f64::from(value) - f64::from(low)) * per_unit + 0.5) as u16).to_le_bytes();
                }
            }
        }
    }

    pub(super) fn decode(self, bytes: &[u8], to: &mut [f32]) {
        match self {
            Self::F32 => {
                to.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, word)| *to = f32::from_le_bytes(*word))
            }
            Self::U16 { low, high } => {
                for (to, word) in to.iter_mut().zip(bytes.as_chunks().0) {
                    *to = low + (high - low) * (f32::from(u16::from_le_bytes(*word)) / 65_535.0);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FRAME: Payload = Payload::Frame(FrameFormat { width: 258, height: 600, pixel: PixelType::U16 });

    #[test]
    fn headers_are_as_the_manual_gives_them() {
        let header = Part { id: 0x0403_0201, first: 7, count: 2 }.header(FRAME);
        assert_eq!(&header, b"STRL\x01\x01\x02\0\x02\x01\x58\x02\x01\x02\x03\x04\x07\0\0\0\x02\0\0\0");
        let header = Part { id: 9, first: 0, count: 97 }.header(Coding::F32.payload(97));
        assert_eq!(&header, b"STRL\x01\x02\x04\0\x61\0\0\0\x09\0\0\0\0\0\0\0\x61\0\0\0");
    }

    #[test]
    fn the_ends_of_the_scale_are_the_ends_of_u16() {
        let mut bytes = [0; 8];
        Coding::U16 { low: -1.0, high: 1.0 }.encode(&[-1.0, 0.0, 0.5, 1.0], &mut bytes);
        assert_eq!(
            bytes.as_chunks().0.iter().map(|word| u16::from_le_bytes(*word)).collect::<Vec<_>>(),
            [0, 32_768, 49_151, 65_535]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_parses_lies_within_the_frame_and_fills_its_packet(
            (first, count) in (0usize..700, 0usize..4),
            damage in prop::collection::vec((0..HEADER_BYTES, any::<u8>()), 0..3),
            missing in prop_oneof![Just(0), 0usize..2000],
        ) {
            let mut header = Part { id: 5, first, count }.header(FRAME);
            damage.iter().for_each(|&(place, byte)| header[place] = byte);
            let length = (HEADER_BYTES + 516 * count).saturating_sub(missing);
            match Part::parse(&header, length, FRAME) {
                Ok(part) => {
                    prop_assert!(part.count > 0 && part.first + part.count <= 600);
                    prop_assert_eq!((part.header(FRAME), length), (header, HEADER_BYTES + 516 * part.count));
                }
                Err(_) => prop_assert!(!damage.is_empty() || missing > 0 || count == 0 || first + count > 600),
            }
        }
    }
}
