//! Writes commands into a mirror's channel.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::failure;
use super::follow::FollowedStream;
use super::layout::{self, Layout, at};
use super::shared::MappedStream;
use super::writer::Publisher;
use crate::mirror::check_command;
use crate::{Device, DeviceError, Mirror, PixelType};

/// Where each actuator is in a channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Channel {
    /// The channel's columns.
    pub width: usize,
    /// The channel's rows.
    pub height: usize,
    /// For each actuator, `y * width + x`. Other cells are left as they are.
    pub cells: Vec<usize>,
}

/// An f32 stream that a mirror's driver reads, such as one of CACAO's channels.
///
/// A channel that is made anew, or that another process writes, has lost its shape, and the next command
/// would be a leap. So commands are then refused, for as long as it does not hold the last one.
pub struct MilkMirror {
    stream: FollowedStream,
    publisher: Publisher,
    cells: Option<Vec<usize>>,
    /// The shape that was last sent or read back, and the stream's count then.
    last: Vec<f32>,
    count: Option<u64>,
}

/// A new channel can stand in for the old one only if it has the same layout and holds the same shape.
fn check_replacement(
    (shared, ours): (&MappedStream, &Layout),
    (file, new): (&File, &Layout),
) -> Option<String> {
    if ours != new {
        return Some(" with other keywords, semaphores or history; start the loop again".into());
    }
    let mut shape = vec![0; new.pixel_bytes()];
    let is_same = file.read_exact_at(&mut shape, at::PIXELS as u64).is_ok()
        && shape == shared.view(at::PIXELS, shape.len()).to_vec();
    (!is_same).then(|| ", and no longer holds the shape that it was sent; start the loop again".into())
}

impl MilkMirror {
    /// Maps the stream at `path`, and writes nothing. Without a map, every cell is an actuator, row by row.
    pub fn open(path: &Path, map: Option<Channel>) -> Result<Self, DeviceError> {
        let (file, layout) = layout::open(path, true).map_err(|cause| layout::open_error(path, &cause))?;
        if layout.slices > 1 || layout.format().is_none_or(|format| format.pixel != PixelType::F32) {
            return Err(failure(
                path,
                format_args!("it holds {layout}, and a mirror's channel is one image of f32"),
            ));
        }
        if let Some(Channel { width, height, cells }) = &map
            && ((*width, *height) != (layout.width, layout.height)
                || cells.iter().any(|&cell| cell >= width * height))
        {
            return Err(failure(
                path,
                format_args!("it holds {layout}, but the actuator map is {height} x {width}"),
            ));
        }
        let stream =
            FollowedStream::new(path, (file, layout), layout.sections().end, true, check_replacement)?;
        let cells = map.map(|map| map.cells);
        let last = vec![0.0; cells.as_ref().map_or(layout.width * layout.height, Vec::len)];
        Ok(Self { stream, publisher: Publisher::new(layout), cells, last, count: None })
    }

    fn value(&self, actuator: usize) -> f32 {
        let cell = self.cells.as_ref().map_or(actuator, |cells| cells[actuator]);
        f32::from_bits(self.stream.shared().u32(at::PIXELS + 4 * cell).load(Relaxed))
    }

    fn published(&self) -> u64 {
        self.stream.shared().u64(at::CNT0).load(Relaxed)
    }

    fn remember(&mut self, shape: &[f32]) {
        self.last.copy_from_slice(shape);
        self.count = Some(self.published());
    }
}

impl Mirror for MilkMirror {
    fn device(&self) -> Device {
        self.stream.device()
    }

    fn actuators(&self) -> usize {
        self.last.len()
    }

    fn read_back(&mut self, command: &mut [f32]) -> Result<bool, DeviceError> {
        self.stream.check()?;
        check_command(command, self.actuators())?;
        command.iter_mut().enumerate().for_each(|(actuator, value)| *value = self.value(actuator));
        self.remember(command);
        Ok(true)
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        check_command(command, self.actuators())?;
        self.stream.check()?;
        let is_moved = || self.last.iter().enumerate().any(|(actuator, &last)| self.value(actuator) != last);
        if self.count.is_some_and(|count| count != self.published()) && is_moved() {
            return Err(DeviceError::new(
                "another process has changed the mirror's channel; start the loop again",
            ));
        }
        let shared = self.stream.shared();
        self.publisher.publish(shared, |offset| match &self.cells {
            None => shared.write(offset, bytemuck::cast_slice(command)),
            Some(cells) => {
                for (cell, value) in cells.iter().zip(command) {
                    shared.u32(offset + 4 * cell).store(value.to_bits(), Relaxed);
                }
            }
        });
        self.remember(command);
        // If the file was cut short meanwhile, the command did not reach the mirror.
        self.stream.check()
    }
}
