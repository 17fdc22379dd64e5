//! Four ways to get data to a kernel and its result back, for `strehl bench --transport`.

use std::time::Duration;

use strehl_hw::clock;

use super::card::Card;
use super::claim::Access;
use super::compile::compile;
use super::cuda::{Buffer, Gpu, Kernel, LaunchGrid, Mapped};
use super::doorbell::{self, DeviceSignals, Doorbell, HostSignals, KernelPermit, Reply, Resident, Running};
use super::layout_check::{Checks, ConstDevicePointer, DevicePointer, Uint4, shared_struct};
use crate::config::GpuChoice;
use crate::engine::Wait;
use crate::error::Result;

const THREADS: usize = 128;
/// The bits that say which ends of a transfer stay in device memory, as kernels/transfer.cu reads them.
const NEAR_IN: usize = 1;
const NEAR_OUT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The data is copied from and to ordinary memory, and a kernel is launched.
    Pageable,
    /// The data is copied from and to page-locked memory, and a kernel is launched.
    Pinned,
    /// A kernel is launched, and works in mapped host memory.
    Mapped,
    /// A resident kernel works in mapped host memory, so there is no launch.
    Resident,
}

shared_struct! {
    /// The argument of the kernels in kernels/transfer.cu.
    TransferLinks {
        host: DevicePointer<HostSignals>,
        device: DevicePointer<DeviceSignals>,
        input: [ConstDevicePointer<Uint4>; 2],
        output: [DevicePointer<Uint4>; 2],
    }
}

struct TransferMemory {
    resident: Resident,
    once: Kernel,
    /// Each of these three pairs has the input first, and then the output.
    pinned: [Mapped<u32>; 2],
    pageable: [Vec<u32>; 2],
    device: [Buffer; 2],
}

impl AsRef<Resident> for TransferMemory {
    fn as_ref(&self) -> &Resident {
        &self.resident
    }
}

pub struct Transfer {
    memory: Running<TransferMemory>,
    route: Route,
    grid: LaunchGrid,
    payload: u32,
    step: u64,
}

pub(super) fn code(workers: usize, bytes: [usize; 2], card: &Card) -> Result<Vec<u8>> {
    let sizes = [
        ("THREADS", THREADS),
        ("WORKERS", workers),
        ("WORDS_IN", bytes[0] / 16),
        ("WORDS_OUT", bytes[1] / 16),
    ];
    let mut constants = Vec::from(sizes.map(|(name, size)| (name, format!("{size}u"))));
    constants.push(Resident::constant(Duration::from_secs(30)));
    let mut checks = Checks::default();
    doorbell::check(&mut checks);
    compile("transfer.cu", &constants, checks.structure::<TransferLinks>(), card)
}

impl Transfer {
    /// Prepares a transfer. Both sizes must be multiples of 16.
    pub fn new(choice: GpuChoice, route: Route, bytes_in: usize, bytes_out: usize) -> Result<Self> {
        let (card, bytes) = (Card::find(choice)?, [bytes_in, bytes_out]);
        card.check()?;
        let gpu = Gpu::open(&card, Access::Sole)?;
        card.check_room(bytes_in + bytes_out, gpu.free_bytes()?)?;
        let (permit, workers) =
            (KernelPermit::take()?, (bytes_out / 16).div_ceil(THREADS).min(4 * card.multiprocessors));
        let [once, forever] = gpu.load(code(workers, bytes, &card)?, ["fold_once", "fold_resident"])?;
        let grid = LaunchGrid { blocks: workers, threads: THREADS, shared_bytes: 0, cooperative: false };
        let memory = Running::new(TransferMemory {
            resident: Resident::new(
                &gpu,
                permit,
                forever,
                LaunchGrid { blocks: workers + 1, cooperative: true, ..grid },
            )?,
            once,
            pinned: [gpu.map(bytes_in / 4)?, gpu.map(bytes_out / 4)?],
            pageable: bytes.map(|bytes| vec![1; bytes / 4]),
            device: [gpu.allocate(bytes_in)?, gpu.allocate(bytes_out)?],
        })?;
        let transfer = Self { memory, route, grid, payload: 0, step: 0 };
        if route == Route::Resident {
            transfer.memory.resident.launch(&transfer.argument(0))?;
        }
        Ok(transfer)
    }

    /// The kernels' argument. A single launch uses the first address of each end, so the `near` ends have
    /// their device memory there.
    fn argument(&self, near: usize) -> TransferLinks {
        let TransferMemory { resident, pinned, device, .. } = &*self.memory;
        let [input, output] = [0, 1].map(|end| {
            let first = if near & (1 << end) != 0 { device[end].address } else { pinned[end].address() };
            [first, device[end].address].map(DevicePointer::new)
        });
        let (host, device) = resident.signals();
        TransferLinks { host, device, input: input.map(DevicePointer::read_only), output }
    }

    fn host_ends(&mut self) -> [&mut [u32]; 2] {
        let TransferMemory { pinned, pageable, .. } = &mut *self.memory;
        if self.route == Route::Pageable {
            pageable.each_mut().map(Vec::as_mut_slice)
        } else {
            pinned.each_mut().map(Mapped::get_mut)
        }
    }

    /// Fills the input with new data.
    pub fn load(&mut self) {
        self.payload += 1;
        let payload = self.payload;
        self.host_ends()[0].fill(payload);
    }

    /// Whether the output holds what the last [`load`](Self::load) should have become.
    pub fn arrived(&mut self) -> bool {
        let (payload, [inward, outward]) = (self.payload, self.host_ends());
        let summed = |index: usize| {
            (inward.len() - index % inward.len()).div_ceil(outward.len().min(inward.len())) as u32
        };
        outward.iter().enumerate().all(|(index, &word)| word == payload.wrapping_mul(summed(index)))
    }

    /// Starts the copy of the input if `end` is 0, or of the output if it is 1.
    fn copy(&mut self, end: usize) -> Result<()> {
        let (route, TransferMemory { resident, pinned, pageable, device, .. }) =
            (self.route, &mut *self.memory);
        match (route, end) {
            (Route::Pageable, 0) => resident.stream.upload(&device[0], 0, &pageable[0]),
            (Route::Pageable, _) => resident.stream.download(&device[1], &mut pageable[1]),
            (_, 0) => resident.stream.start_upload(&device[0], &pinned[0]),
            _ => resident.stream.start_download(&device[1], &mut pinned[1]),
        }
    }

    fn compute(&mut self, near: usize) -> Result<()> {
        let resident = &self.memory.resident;
        if self.route != Route::Resident {
            return resident.stream.launch(&self.memory.once, self.grid, &self.argument(near));
        }
        self.step += 1;
        resident.ring(Doorbell { step: self.step, slot: near, ..Doorbell::default() });
        Ok(Wait::at_most(Duration::from_secs(5)).until(|| resident.read(Reply::Done) == self.step)?)
    }

    /// Does some work, waits for it, and returns how many nanoseconds that took.
    fn timed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<u64> {
        let start_ns = clock::now_ns();
        work(self)?;
        if self.route != Route::Resident {
            self.memory.resident.stream.synchronize()?;
        }
        Ok(clock::now_ns() - start_ns)
    }

    /// Makes the whole round trip, with one wait at its end.
    pub fn cross(&mut self) -> Result<()> {
        let trip = |transfer: &mut Self| match transfer.route {
            Route::Pageable | Route::Pinned => transfer
                .copy(0)
                .and_then(|()| transfer.compute(NEAR_IN | NEAR_OUT))
                .and_then(|()| transfer.copy(1)),
            Route::Mapped | Route::Resident => transfer.compute(0),
        };
        self.timed(trip).map(drop)
    }

    /// Makes the round trip in parts, and returns the nanoseconds for the way in, the launch or doorbell with
    /// its work, and the way out. Where the kernel itself crosses the bus, an end's time is what moving that
    /// end to host memory adds.
    pub fn cross_in_parts(&mut self) -> Result<[u64; 3]> {
        if matches!(self.route, Route::Pageable | Route::Pinned) {
            return Ok([
                self.timed(|transfer| transfer.copy(0))?,
                self.timed(|transfer| transfer.compute(NEAR_IN | NEAR_OUT))?,
                self.timed(|transfer| transfer.copy(1))?,
            ]);
        }
        let mut time = |near| self.timed(|transfer| transfer.compute(near));
        let (alone, with_in, with_both) = (time(NEAR_IN | NEAR_OUT)?, time(NEAR_OUT)?, time(0)?);
        Ok([with_in.saturating_sub(alone), alone, with_both.saturating_sub(with_in)])
    }
}
