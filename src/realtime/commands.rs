//! A mirror's last command and its next one, in memory that outlasts a killed process.
//!
//! The file has two slots, and one byte that says which of them holds the last command. The guard builds
//! the next command in the other slot, so saving costs no copy, and the last command is never half written.
//! Real-time contract: once it is made, nothing here allocates or makes a system call.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{Ordering, compiler_fence};

use memmap2::MmapMut;

use super::os;
use crate::error::Result;

/// The first bytes of the file, which also give the version of its format.
const MAGIC: &[u8; 8] = b"strehl/2";
/// The first bytes of a file of version 1. One command follows them, which was saved only after it had been
/// sent.
const MAGIC_1: &[u8; 8] = b"strehl/1";
/// The header and the slots each start on a cache line.
const LINE_BYTES: usize = 64;

/// The offset of the byte of flags. Its bits are the three constants that follow.
const FLAGS: usize = MAGIC.len();
const SECOND_SLOT: u8 = 1;
const KNOWN: u8 = 2;
const IN_DOUBT: u8 = 4;
/// The bytes that hold the checksum of the mirror's coding.
const CODING: Range<usize> = 12..16;

/// How well a mirror's shape is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    /// Nothing was ever sent, and the shape is a guess.
    Guessed,
    /// A later command was on its way, so the mirror may be one step further.
    InDoubt,
    Known,
}

/// A mirror's shape, as far as it is known.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedShape {
    pub shape: Vec<f32>,
    pub certainty: Certainty,
    /// The `Limits::coding` that the shape was sent under. Version 1 did not save it.
    pub coding: Option<u32>,
}

pub struct Commands {
    memory: MmapMut,
    actuators: usize,
}

fn slot_bytes(actuators: usize) -> usize {
    (4 * actuators).next_multiple_of(LINE_BYTES)
}

/// Returns the bytes of a whole file that has `shape` as its last command.
fn image(shape: &[f32], certainty: Certainty, coding: u32) -> Vec<u8> {
    let mut bytes = vec![0; LINE_BYTES + 2 * slot_bytes(shape.len())];
    bytes[..MAGIC.len()].copy_from_slice(MAGIC);
    bytes[CODING].copy_from_slice(&coding.to_ne_bytes());
    bytes[FLAGS] = match certainty {
        Certainty::Guessed => 0,
        Certainty::InDoubt => KNOWN | IN_DOUBT,
        Certainty::Known => KNOWN,
    };
    for slot in bytes[LINE_BYTES..].chunks_mut(slot_bytes(shape.len())) {
        slot[..size_of_val(shape)].copy_from_slice(bytemuck::cast_slice(shape));
    }
    bytes
}

impl Commands {
    /// Reads the last command that an earlier process left in this file, if there is one.
    pub fn left_in(path: &Path, actuators: usize) -> Option<SavedShape> {
        let bytes = fs::read(path).ok()?;
        let (start, certainty) = if bytes.starts_with(MAGIC_1) {
            (MAGIC_1.len(), Certainty::InDoubt)
        } else {
            let flags = bytes.strip_prefix(MAGIC)?.first().filter(|&flags| flags & KNOWN != 0)?;
            let start = LINE_BYTES + usize::from(flags & SECOND_SLOT) * slot_bytes(actuators);
            (start, if flags & IN_DOUBT == 0 { Certainty::Known } else { Certainty::InDoubt })
        };
        let (values, _) = bytes.get(start..start + 4 * actuators)?.as_chunks();
        let coding = bytes.starts_with(MAGIC).then(|| bytemuck::pod_read_unaligned(&bytes[CODING]));
        Some(SavedShape {
            shape: values.iter().copied().map(f32::from_ne_bytes).collect(),
            certainty,
            coding,
        })
    }

    /// Puts a new file at `path`. Every byte is written before it is mapped, so a full folder is an error
    /// now, and not a SIGBUS later.
    pub fn in_file(path: &Path, shape: &[f32], certainty: Certainty, coding: u32) -> Result<Self> {
        let partial = path.with_extension("partial");
        let make = || {
            let mut file =
                File::options().read(true).write(true).create(true).truncate(true).open(&partial)?;
            file.write_all(&image(shape, certainty, coding))?;
            let memory = os::map_private_file(&file)?;
            fs::rename(&partial, path)?;
            Ok(Self { memory, actuators: shape.len() })
        };
        make().inspect_err(|_| _ = fs::remove_file(&partial))
    }

    /// Keeps the commands in anonymous memory. This suits a simulated mirror, whose shape ends with the
    /// process.
    pub fn in_memory(shape: &[f32]) -> Result<Self> {
        let bytes = image(shape, Certainty::Known, 0);
        let mut memory = MmapMut::map_anon(bytes.len())?;
        memory.copy_from_slice(&bytes);
        Ok(Self { memory, actuators: shape.len() })
    }

    /// Returns the last command and the other slot. That slot holds the next command or, just after a send,
    /// the command before the last.
    pub fn both(&mut self) -> (&[f32], &mut [f32]) {
        let is_second = self.memory[FLAGS] & SECOND_SLOT != 0;
        let slots: &mut [f32] = bytemuck::cast_slice_mut(&mut self.memory[LINE_BYTES..]);
        let (first, second) = slots.split_at_mut(slots.len() / 2);
        let (last, other) = if is_second { (second, first) } else { (first, second) };
        (&last[..self.actuators], &mut other[..self.actuators])
    }

    pub fn last(&mut self) -> &[f32] {
        self.both().0
    }

    pub fn is_in_doubt(&self) -> bool {
        self.memory[FLAGS] & IN_DOUBT != 0
    }

    /// Records that the next command is about to go out.
    pub fn begin_send(&mut self) {
        self.set_flags(self.memory[FLAGS] | KNOWN | IN_DOUBT);
    }

    /// Records that the mirror has taken the next command, which now becomes the last.
    pub fn end_send(&mut self) {
        self.set_flags((self.memory[FLAGS] ^ SECOND_SLOT) & !IN_DOUBT);
    }

    fn set_flags(&mut self, flags: u8) {
        // A kill ends the thread between two instructions, so only the compiler could reorder the stores that
        // the next process finds.
        compiler_fence(Ordering::SeqCst);
        self.memory[FLAGS] = flags;
        compiler_fence(Ordering::SeqCst);
    }
}
