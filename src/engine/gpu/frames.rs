//! Where the kernel reads frames: in the camera's own pages or, if it cannot, in a copy.

use strehl_hw::FrameRing;

use super::cuda::{Gpu, Mapped, Registered};
use super::tasks::PIECE;
use crate::error::{Error, Result, ensure};

enum Place {
    /// `None` if the pages were replaced, and the new ones could not be registered.
    Own(Option<Registered>),
    Copy(Mapped<u8>),
}

pub struct Frames {
    gpu: Gpu,
    ring: FrameRing,
    /// The ring's, when it was registered.
    generation: u64,
    place: Place,
}

fn register(gpu: &Gpu, ring: &FrameRing) -> Result<Registered> {
    ensure!(
        ring.offset().is_multiple_of(PIECE) && (ring.slots() == 1 || ring.stride().is_multiple_of(PIECE)),
        "a frame's {} bytes are not a multiple of {PIECE}", ring.stride(); "choose a region that is"
    );
    gpu.register(ring).map_err(|cause| {
        Error::new(format!("CUDA cannot register the camera's memory: {}", cause.message))
            .help("keep streams on a tmpfs, such as /dev/shm, where you may write to them")
    })
}

impl Frames {
    pub fn new(gpu: &Gpu, ring: &FrameRing) -> Result<Self> {
        let generation = ring.generation();
        let place = match register(gpu, ring) {
            Ok(registered) => Place::Own(Some(registered)),
            Err(cause) => {
                tracing::warn!("each frame is copied for the GPU, because {cause}");
                Place::Copy(gpu.map(ring.format().bytes().next_multiple_of(PIECE))?)
            }
        };
        Ok(Self { gpu: gpu.clone(), ring: ring.clone(), generation, place })
    }

    pub fn are_copied(&self) -> bool {
        matches!(self.place, Place::Copy(_))
    }

    /// Of slot 0, for the kernel.
    pub fn address(&self) -> u64 {
        match &self.place {
            Place::Own(registered) => {
                registered.as_ref().map_or(0, |own| own.address + self.ring.offset() as u64)
            }
            Place::Copy(copy) => copy.address(),
        }
    }

    /// The slot in which the kernel finds the first `rows` rows of the camera's `slot`. Only whole frames are copied.
    pub fn present(&mut self, slot: usize, rows: usize) -> Option<usize> {
        let Place::Copy(copy) = &mut self.place else { return Some(slot) };
        let pixels = self.ring.view(slot);
        (rows == self.ring.format().height).then(|| pixels.copy_to(&mut copy.get_mut()[..pixels.len()]))?;
        Some(0)
    }

    /// Whether the kernel is looking at pages that the camera no longer uses.
    pub fn are_stale(&self) -> bool {
        matches!(&self.place, Place::Own(own) if own.is_none() || self.generation != self.ring.generation())
    }

    /// Registers the camera's present pages. No kernel may be running.
    pub fn renew(&mut self) -> Result<()> {
        if self.are_stale() {
            (self.place, self.generation) = (Place::Own(None), self.ring.generation());
            self.place = Place::Own(Some(register(&self.gpu, &self.ring)?));
        }
        Ok(())
    }
}
