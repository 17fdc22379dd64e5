//! The host's half of kernels/signals.cuh, and the life of a resident kernel.

use std::mem::{ManuallyDrop, offset_of};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use strehl_hw::Watch;

use super::cuda::{Buffer, Flags, Gpu, Kernel, LaunchGrid, Stream};
use super::driver_thread::DriverThread;
use super::layout_check::{Checks, DevicePointer, SharedStruct, shared_struct};
use crate::engine::{Sources, Verdict, Wait};
use crate::error::{Result, ensure};

/// How long a kernel is given to exit. After that, it is left to the end of the process.
const EXIT_PATIENCE: Duration = Duration::from_millis(400);
/// How long the driver is given to stop the kernel and free everything.
const RELEASE_PATIENCE: Duration = Duration::from_secs(10);

/// Whether this process has a resident kernel. A second one would wait for ever for the first one's
/// multiprocessors.
static OCCUPIED: AtomicBool = AtomicBool::new(false);

shared_struct! {
    /// A word with a cache line of its own.
    #[repr(align(128))]
    Flag {
        word: u64,
    }
}

shared_struct! {
    /// The flags in mapped host memory. kernels/signals.cuh says what each one holds.
    HostSignals {
        doorbell: Flag,
        slots: Flag,
        left_out: Flag,
        heartbeat: Flag,
        done: Flag,
        reported: Flag,
        job_done: Flag,
        exited: Flag,
    }
}

shared_struct! {
    /// The flags in device memory. The host only zeroes them.
    DeviceSignals {
        relay: Flag,
        slots: Flag,
        left_out: Flag,
        finished: Flag,
        gate: Flag,
        reported: Flag,
        met: Flag,
        job_done: Flag,
        done_ns: Flag,
    }
}

/// The modal law's work at the start of a step. All the blocks do it together, so the host must stay on that step
/// until the kernel says that it is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ModalJob {
    #[default]
    None,
    /// Tells the host how much the mirror has of each mode.
    Measure,
    /// Takes the filters' memory from the host, and makes the next frame's bias.
    Load,
    /// Moves the filters on by the frame just settled, tells the host their new memory, and makes the next bias.
    Advance,
}

/// Where the host has got to. A block may miss a value, so `verdict` and `reloads` stay in the doorbell
/// until the next frame has been computed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Doorbell {
    /// The number of the step. It rises with each verdict and each change between two frames, and is never zero.
    pub step: u64,
    pub rows: usize,
    pub slot: usize,
    /// The verdict on the last step that was computed, as [`code`](Self::code) gives it.
    pub verdict: u64,
    /// What the kernel must read again from the host's memory: any of the `RELOAD` bits.
    pub reloads: u64,
    pub job: ModalJob,
    /// The cursor of the filters' memory, for the job.
    pub cursor: usize,
}

impl Doorbell {
    pub const RELOAD_SETTINGS: u64 = 4;
    pub const RELOAD_BASE: u64 = 8;
    pub const RELOAD_STATE: u64 = 16;
    const SLOT_SHIFT: u64 = 5;
    const ROWS_SHIFT: u64 = 13;
    const JOB_SHIFT: u64 = 26;
    const CURSOR_SHIFT: u64 = 28;
    const STEP_SHIFT: u64 = 34;
    /// The step after this one is the first again.
    pub const LAST_STEP: u64 = u64::MAX >> Self::STEP_SHIFT;

    /// The doorbell at the start of the next step.
    pub fn next(self) -> Self {
        Self {
            step: self.step % Self::LAST_STEP + 1,
            verdict: self.verdict,
            reloads: self.reloads,
            ..Self::default()
        }
    }

    pub fn code(verdict: Verdict) -> u64 {
        match verdict {
            Verdict::AsComputed => 0,
            Verdict::Altered(_) => 1,
            // The host replaces the kernel's state after a stage's command.
            Verdict::Discarded | Verdict::Replaced(_) => 2,
        }
    }

    fn word(self) -> u64 {
        let Self { step, rows, slot, verdict, reloads, job, cursor } = self;
        step << Self::STEP_SHIFT
            | (cursor as u64) << Self::CURSOR_SHIFT
            | (job as u64) << Self::JOB_SHIFT
            | (rows as u64) << Self::ROWS_SHIFT
            | (slot as u64) << Self::SLOT_SHIFT
            | reloads
            | verdict
    }
}

/// The flags that the kernel answers in.
#[derive(Clone, Copy)]
pub enum Reply {
    Done,
    Reported,
    JobDone,
    Exited,
}

impl Reply {
    #[inline]
    fn read(self, host: &Flags) -> u64 {
        let offset = match self {
            Self::Done => offset_of!(HostSignals, done),
            Self::Reported => offset_of!(HostSignals, reported),
            Self::JobDone => offset_of!(HostSignals, job_done),
            Self::Exited => offset_of!(HostSignals, exited),
        };
        // This pairs with `release_to_host`.
        host.words()[offset / 8].load(Acquire)
    }
}

/// Adds the checks that kernels/signals.cuh agrees with this file.
pub fn check(checks: &mut Checks) {
    checks
        .structure::<Flag>()
        .structure::<HostSignals>()
        .structure::<DeviceSignals>()
        .value("u32(Verdict::AsComputed)", Doorbell::code(Verdict::AsComputed))
        .value("u32(Verdict::Altered)", Doorbell::code(Verdict::Altered(&[])))
        .value("u32(Verdict::Discarded)", Doorbell::code(Verdict::Discarded))
        .value("Doorbell::RELOAD_SETTINGS", Doorbell::RELOAD_SETTINGS)
        .value("Doorbell::RELOAD_BASE", Doorbell::RELOAD_BASE)
        .value("Doorbell::RELOAD_STATE", Doorbell::RELOAD_STATE)
        .value("Doorbell::SLOT_SHIFT", Doorbell::SLOT_SHIFT)
        .value("Doorbell::ROWS_SHIFT", Doorbell::ROWS_SHIFT)
        .value("u32(ModalJob::Measure)", ModalJob::Measure as u32)
        .value("u32(ModalJob::Load)", ModalJob::Load as u32)
        .value("u32(ModalJob::Advance)", ModalJob::Advance as u32)
        .value("Doorbell::JOB_SHIFT", Doorbell::JOB_SHIFT)
        .value("Doorbell::CURSOR_SHIFT", Doorbell::CURSOR_SHIFT)
        .value("Doorbell::STEP_SHIFT", Doorbell::STEP_SHIFT);
}

/// This process's right to a resident kernel. Take it before loading or freeing anything on the GPU,
/// which would block while another is resident.
pub struct KernelPermit(());

impl KernelPermit {
    pub fn take() -> Result<Self> {
        ensure!(kind = Busy, !OCCUPIED.swap(true, Acquire), "this process already has a resident kernel");
        Ok(Self(()))
    }
}

impl Drop for KernelPermit {
    fn drop(&mut self) {
        OCCUPIED.store(false, Release);
    }
}

pub struct Resident {
    kernel: Kernel,
    grid: LaunchGrid,
    pub stream: Stream,
    host: Arc<Flags>,
    device: Buffer,
    _permit: KernelPermit,
}

impl Resident {
    /// The name and the value of the constant that kernels/signals.cuh is compiled with.
    pub fn constant(heartbeat: Duration) -> (&'static str, String) {
        ("HEARTBEAT_NS", format!("{}ull", heartbeat.as_nanos()))
    }

    pub fn new(gpu: &Gpu, permit: KernelPermit, kernel: Kernel, grid: LaunchGrid) -> Result<Self> {
        let (host, device) =
            (Flags::new(gpu, size_of::<HostSignals>() / 8)?, gpu.allocate(size_of::<DeviceSignals>())?);
        Ok(Self { kernel, grid, stream: gpu.stream()?, host: Arc::new(host), device, _permit: permit })
    }

    pub fn signals(&self) -> (DevicePointer<HostSignals>, DevicePointer<DeviceSignals>) {
        (DevicePointer::new(self.host.address()), self.device.pointer())
    }

    /// The flag at this offset within [`HostSignals`].
    fn flag(&self, offset: usize) -> &AtomicU64 {
        &self.host.words()[offset / 8]
    }

    /// Starts the kernel. No earlier one may be running.
    pub fn launch(&self, argument: &impl SharedStruct) -> Result<()> {
        self.host.words().iter().for_each(|word| word.store(0, Relaxed));
        self.stream.upload(&self.device, 0, &[0u8; size_of::<DeviceSignals>()])?;
        self.stream.launch(&self.kernel, self.grid, argument)
    }

    fn store(&self, word: u64) {
        // This pairs with the relay block's acquiring load, which then sees the pixels and the state written
        // before.
        self.flag(offset_of!(HostSignals, doorbell)).store(word, Release);
    }

    pub fn ring(&self, bell: Doorbell) {
        self.store(bell.word());
    }

    /// The next doorbell orders these stores.
    pub fn set_sources(&self, sources: Sources) {
        self.flag(offset_of!(HostSignals, slots)).store(u64::from_le_bytes(sources.slots), Relaxed);
        self.flag(offset_of!(HostSignals, left_out)).store(sources.left_out.into(), Relaxed);
    }

    pub fn beat(&self) {
        self.flag(offset_of!(HostSignals, heartbeat)).fetch_add(1, Relaxed);
    }

    pub fn read(&self, reply: Reply) -> u64 {
        reply.read(&self.host)
    }

    /// A watch on all the replies. It keeps their memory, which cannot be freed while a kernel is resident.
    pub fn watch(&self) -> Watch {
        let host = self.host.clone();
        Watch::new(move || {
            [Reply::Done, Reply::Reported, Reply::JobDone, Reply::Exited]
                .iter()
                .map(|reply| reply.read(&host))
                .sum()
        })
    }

    /// Tells the kernel to exit, and waits for a while. Returns false if it is still running.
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
