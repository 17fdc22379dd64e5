//! The host's half of kernels/signals.cuh, and the life of a resident kernel.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::cuda::{Buffer, Flags, Gpu, Grid, Kernel, Stream};
use super::driver_thread::DriverThread;
use crate::engine::Wait;
use crate::error::{Result, ensure};

/// Words in a `Line`.
const LINE: usize = 16;
/// The lines of `HostSignals` and of `DeviceSignals`.
const DOORBELL: usize = 0;
const HEARTBEAT: usize = 1;
const HOST_LINES: usize = 5;
const DEVICE_LINES: usize = 5;
/// How long a kernel is given to exit. After that, it is left to the end of the process.
const EXIT_PATIENCE: Duration = Duration::from_millis(400);
/// How long the driver is given to stop the kernel and free everything.
const RELEASE_PATIENCE: Duration = Duration::from_secs(10);

/// A second resident kernel would wait for ever for the first one's multiprocessors.
static OCCUPIED: AtomicBool = AtomicBool::new(false);

/// Where the host has got to. Steps count from 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bell {
    pub step: u64,
    pub rows: usize,
    pub slot: usize,
    pub replaces: bool,
    pub mutes: bool,
}

/// The words that the kernel answers in.
#[derive(Clone, Copy)]
pub enum Answer {
    Done = 2,
    Reported,
    Exited,
}

/// This process's right to a resident kernel. Take it before loading or freeing anything on the GPU,
/// which would block while another is resident.
pub struct Tenancy(());

impl Tenancy {
    pub fn take() -> Result<Self> {
        ensure!(!OCCUPIED.swap(true, Acquire), "this process already has a resident kernel");
        Ok(Self(()))
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        OCCUPIED.store(false, Release);
    }
}

pub struct Resident {
    kernel: Kernel,
    grid: Grid,
    pub stream: Stream,
    host: Flags,
    device: Buffer,
    _tenancy: Tenancy,
}

impl Resident {
    /// What kernels/signals.cuh is compiled with.
    pub fn constant(heartbeat: Duration) -> (&'static str, String) {
        ("HEARTBEAT_NS", format!("{}ull", heartbeat.as_nanos()))
    }

    pub fn new(gpu: &Gpu, tenancy: Tenancy, kernel: Kernel, grid: Grid) -> Result<Self> {
        let (host, device) = (Flags::new(gpu, HOST_LINES * LINE)?, gpu.allocate(8 * DEVICE_LINES * LINE)?);
        Ok(Self { kernel, grid, stream: gpu.stream()?, host, device, _tenancy: tenancy })
    }

    /// The addresses of `HostSignals` and `DeviceSignals`.
    pub fn addresses(&self) -> (u64, u64) {
        (self.host.address(), self.device.address)
    }

    fn line(&self, number: usize) -> &AtomicU64 {
        &self.host.words()[number * LINE]
    }

    /// Starts the kernel. No earlier one may be running.
    pub fn launch(&self, argument: &[u64]) -> Result<()> {
        self.host.words().iter().for_each(|word| word.store(0, Relaxed));
        self.stream.upload(&self.device, 0, &[0u64; DEVICE_LINES * LINE])?;
        self.stream.launch(&self.kernel, self.grid, argument)
    }

    fn store(&self, word: u64) {
        // Pairs with the herald's acquiring load, for the pixels and the state written before.
        self.line(DOORBELL).store(word, Release);
    }

    pub fn ring(&self, Bell { step, rows, slot, replaces, mutes }: Bell) {
        self.store(
            step << 26
                | (rows as u64) << 10
                | (slot as u64) << 2
                | u64::from(mutes) << 1
                | u64::from(replaces),
        );
    }

    pub fn beat(&self) {
        self.line(HEARTBEAT).fetch_add(1, Relaxed);
    }

    pub fn read(&self, answer: Answer) -> u64 {
        // Pairs with `release_to_host`.
        self.line(answer as usize).load(Acquire)
    }

    /// Tells the kernel to exit, and waits for a while. False if it is still running.
    pub fn stop(&self) -> bool {
        self.store(u64::MAX);
        Wait::at_most(EXIT_PATIENCE).until(|| !self.stream.is_busy()).is_ok()
    }
}

/// A [`Resident`] with the memory that its kernel uses. Dropping it, on a panic too, has the driver's
/// thread stop the kernel and then free the memory. If the kernel will not stop, the memory is leaked,
/// as freeing would hang.
pub struct Running<T: AsRef<Resident> + Send + 'static> {
    memory: Option<T>,
    pub driver: DriverThread,
}

impl<T: AsRef<Resident> + Send> Running<T> {
    pub fn new(memory: T) -> Result<Self> {
        Ok(Self { memory: Some(memory), driver: DriverThread::start()? })
    }
}

impl<T: AsRef<Resident> + Send> Deref for Running<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.memory.as_ref().expect("it is there until the drop")
    }
}

impl<T: AsRef<Resident> + Send> DerefMut for Running<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.memory.as_mut().expect("it is there until the drop")
    }
}

impl<T: AsRef<Resident> + Send> Drop for Running<T> {
    fn drop(&mut self) {
        let Some(memory) = self.memory.take().map(ManuallyDrop::new) else { return };
        _ = self.driver.call(&mut Wait::at_most(RELEASE_PATIENCE), move || {
            if T::as_ref(&memory).stop() {
                drop(ManuallyDrop::into_inner(memory));
            }
        });
    }
}
