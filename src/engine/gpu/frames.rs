//! Where the kernel reads frames: in the camera's own pages or, if it cannot, in a copy.

use strehl_hw::FrameRing;

use super::cuda::{Gpu, Mapped, Registered};
use super::tasks::PIECE;
use crate::error::{Error, Result, ensure};

enum FramePlace {
    /// The kernel reads the camera's own pages. The number is the ring's generation at the kernel's launch.
    Own(u64),
    Copy(Mapped<u8>),
}

/// The loop thread's access to the frames, which never calls the driver.
pub struct Frames {
    ring: FrameRing,
    place: FramePlace,
}

/// Where the frames are, for the thread that launches the kernel.
pub enum FrameAddress {
    Own(RegisteredRing),
    Copy(u64),
}

pub struct RegisteredRing {
    gpu: Gpu,
    ring: FrameRing,
    /// The pages, with the ring's generation when they were registered. It is `None` if the last try failed.
    registered: Option<(Registered, u64)>,
}

impl RegisteredRing {
    /// Registers the camera's present pages, unless they are already, and returns the address of slot 0.
    fn renew(&mut self) -> Result<u64> {
        let generation = self.ring.generation();
        // The old pages are let go first, since the new ones have the same addresses.
        let current = self.registered.take().filter(|(_, registered_at)| *registered_at == generation);
        let pages = match current {
            Some((pages, _)) => pages,
            None => register(&self.gpu, &self.ring)?,
        };
        let address = pages.address + self.ring.offset() as u64;
        self.registered = Some((pages, generation));
        Ok(address)
    }
}

impl FrameAddress {
    /// Where a new kernel will find slot 0. No kernel may be running.
    pub fn renew(&mut self) -> Result<u64> {
        match self {
            Self::Own(registration) => registration.renew(),
            Self::Copy(address) => Ok(*address),
        }
    }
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
    pub fn new(gpu: &Gpu, ring: &FrameRing) -> Result<(Self, FrameAddress)> {
        let mut registration = RegisteredRing { gpu: gpu.clone(), ring: ring.clone(), registered: None };
        let (place, address) = match registration.renew() {
            Ok(_) => (FramePlace::Own(ring.generation()), FrameAddress::Own(registration)),
            Err(cause) => {
                tracing::warn!("each frame is copied for the GPU, because {cause}");
                let copy = gpu.map(ring.format().bytes().next_multiple_of(PIECE))?;
                let address = FrameAddress::Copy(copy.address());
                (FramePlace::Copy(copy), address)
            }
        };
        Ok((Self { ring: ring.clone(), place }, address))
    }

    pub fn are_copied(&self) -> bool {
        matches!(self.place, FramePlace::Copy(_))
    }

    /// Returns the slot in which the kernel finds a frame of the camera's `slot`. Where frames are copied, it must be whole.
    pub fn present(&mut self, slot: usize) -> usize {
        let FramePlace::Copy(copy) = &mut self.place else { return slot };
        let pixels = self.ring.view(slot);
        pixels.copy_to(&mut copy.get_mut()[..pixels.len()]);
        0
    }

    /// Whether the kernel is looking at pages that the camera no longer uses.
    pub fn are_stale(&self) -> bool {
        matches!(self.place, FramePlace::Own(generation) if generation != self.ring.generation())
    }

    /// Notes that a kernel is about to be launched on the camera's present pages.
    pub fn mark_fresh(&mut self) {
        if let FramePlace::Own(generation) = &mut self.place {
            *generation = self.ring.generation();
        }
    }
}
