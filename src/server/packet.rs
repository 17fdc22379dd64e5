//! Named arrays in one binary message: a line of JSON that lists them, and then their bytes.
//!
//! The line and each array are padded to a multiple of eight bytes, so that a reader can use them in place.

use bytemuck::Pod;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strehl_hw::{FrameFormat, PixelType};

use crate::error::{About, Error, Result, ensure};
use crate::formats::reserve;
use crate::realtime::Mode;
use crate::rig::Capture;

const VERSION: u32 = 1;

/// A type of number that a packet can hold. `TYPE` is NumPy's name for it.
pub trait Element: Pod {
    const TYPE: &str;
}

macro_rules! elements {
    ($($element:ty = $name:literal),*) => {$(
        impl Element for $element {
            const TYPE: &str = $name;
        }
    )*};
}
elements!(u8 = "|u1", u16 = "<u2", i16 = "<i2", u32 = "<u4", u64 = "<u8", f32 = "<f4");

#[derive(Serialize, Deserialize)]
pub struct ArrayEntry {
    pub name: String,
    r#type: String,
    pub shape: Vec<usize>,
    /// The offset of the array in bytes, counted from the end of the line of JSON.
    offset: usize,
}

impl ArrayEntry {
    /// The array's values, if they have four bytes each and `body` holds them all.
    pub fn words<'a>(&self, body: &'a [u8]) -> Option<&'a [[u8; 4]]> {
        body.get(self.offset..)?
            .as_chunks()
            .0
            .get(..self.shape.iter().try_fold(1usize, |count, &side| count.checked_mul(side))?)
    }
}

/// A packet that is being built.
#[derive(Default)]
pub struct Packet<'a> {
    entries: Vec<ArrayEntry>,
    arrays: Vec<&'a [u8]>,
    bytes: usize,
}

impl<'a> Packet<'a> {
    pub fn add<T: Element>(&mut self, name: &str, shape: &[usize], values: &'a [T]) {
        self.add_bytes(name, T::TYPE, shape, bytemuck::cast_slice(values));
    }

    pub fn add_list<T: Element>(&mut self, name: &str, values: &'a [T]) {
        self.add(name, &[values.len()], values);
    }

    pub fn add_table<T: Element, const COLUMNS: usize>(&mut self, name: &str, rows: &'a [[T; COLUMNS]]) {
        self.add(name, &[rows.len(), COLUMNS], rows.as_flattened());
    }

    fn add_bytes(&mut self, name: &str, r#type: &str, shape: &[usize], bytes: &'a [u8]) {
        let (name, r#type) = (name.into(), r#type.into());
        self.entries.push(ArrayEntry { name, r#type, shape: shape.into(), offset: self.bytes });
        self.arrays.push(bytes);
        self.bytes += bytes.len().next_multiple_of(8);
    }

    /// Returns the packet's bytes. `header` is a JSON object with any other fields that the line should have.
    pub fn finish(self, mut header: Value) -> Result<Vec<u8>> {
        header["version"] = VERSION.into();
        header["arrays"] = serde_json::to_value(self.entries)?;
        let line = header.to_string();
        let start = (line.len() + 1).next_multiple_of(8);
        let mut packet = reserve(start + self.bytes).about("the answer")?;
        packet.extend_from_slice(line.as_bytes());
        packet.resize(start - 1, b' ');
        packet.push(b'\n');
        for array in self.arrays {
            packet.extend_from_slice(array);
            packet.resize(packet.len().next_multiple_of(8), 0);
        }
        Ok(packet)
    }
}

pub fn encode(capture: &Capture) -> Result<Vec<u8>> {
    let Capture { format, slope_count, actuators, .. } = *capture;
    let count = capture.ids.len();
    // An array that was not wanted has no rows.
    let rows = |is_empty| if is_empty { 0 } else { count };
    let states: Vec<u8> = capture.states.iter().map(|&state| state as u8).collect();
    let pixel = match format.pixel {
        PixelType::U8 => u8::TYPE,
        PixelType::U16 => u16::TYPE,
        PixelType::I16 => i16::TYPE,
        PixelType::F32 => f32::TYPE,
    };
    let mut packet = Packet::default();
    packet.add_list("ids", &capture.ids);
    packet.add_list("times_ns", &capture.times_ns);
    packet.add_list("states", &states);
    let frames = [rows(capture.frames.is_empty()), format.height, format.width];
    packet.add_bytes("frames", pixel, &frames, &capture.frames);
    packet.add("slopes", &[rows(capture.slopes.is_empty()), slope_count], &capture.slopes);
    packet.add("commands", &[rows(capture.commands.is_empty()), actuators], &capture.commands);
    packet.finish(json!({ "format": format, "slopes": slope_count, "actuators": actuators }))
}

#[derive(Deserialize)]
struct CaptureHeader {
    version: u32,
    format: FrameFormat,
    slopes: usize,
    actuators: usize,
    arrays: Vec<ArrayEntry>,
}

pub fn decode(packet: &[u8]) -> Result<Capture> {
    let damaged = || Error::new("the capture is cut short or damaged");
    let (line, body) =
        packet.split_at(packet.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)? + 1);
    let header: CaptureHeader = serde_json::from_slice(line).about("the capture")?;
    ensure!(header.version == VERSION, "the capture has version {}, not {VERSION}", header.version);
    let array = |name: &str, element_bytes: usize| {
        let find = || {
            let entry = header.arrays.iter().find(|entry| entry.name == name)?;
            let bytes = entry.shape.iter().try_fold(element_bytes, |bytes, &side| bytes.checked_mul(side))?;
            body.get(entry.offset..)?.get(..bytes)
        };
        find().ok_or_else(damaged)
    };
    let states = array("states", 1)?.iter().map(|&state| Mode::ALL.get(usize::from(state)).copied());
    Ok(Capture {
        format: header.format,
        slope_count: header.slopes,
        actuators: header.actuators,
        ids: array("ids", 8)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        times_ns: array("times_ns", 8)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect(),
        states: states.collect::<Option<_>>().ok_or_else(damaged)?,
        frames: array("frames", header.format.pixel.bytes())?.to_vec(),
        slopes: floats(array("slopes", 4)?),
        commands: floats(array("commands", 4)?),
    })
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capture_comes_back_as_it_went_and_a_cut_one_is_refused() {
        let capture = Capture {
            format: FrameFormat { width: 3, height: 1, pixel: PixelType::I16 },
            slope_count: 4,
            actuators: 1,
            ids: vec![7, 9],
            times_ns: vec![500, 1500],
            states: vec![Mode::Closed, Mode::Tripped],
            frames: (0..12).collect(),
            slopes: vec![],
            commands: vec![0.5, -0.25],
        };
        let packet = encode(&capture).unwrap();
        assert_eq!(decode(&packet).unwrap(), capture);
        assert!((0..packet.len()).all(|cut| decode(&packet[..cut]).is_err()));
    }
}
