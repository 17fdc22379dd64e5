//! Spinning threads that each keep their own rows of the matrix, and their own part of the pixel maps,
//! in their own cache. [`exchange`] says how they share a step.

mod exchange;

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread;

use exchange::{Arithmetic, CacheLine, Exchange, SharedGroup, Worker};
use strehl_hw::{FrameRing, Watch, clock};

use super::Prepared;
use super::reconstruct::Product;
use super::sense::Unfetched;
use super::sensing::Sensing;
use super::simd::{Lanes, Simd, prefetch_all};
use crate::engine::columns::group_count;
use crate::engine::tables::LANES;
use crate::engine::{Failure, PinnedThread, Sources, Wait};
use crate::error::{About, Result};
use crate::lock::lock;
use crate::pipeline::Plan;
use crate::thread_id::thread_id;

/// Divides the matrix's rows among this many workers. Without workers, the loop thread has them all.
pub fn shares(plan: &Plan, workers: usize) -> Vec<Range<usize>> {
    let (rows, count) = (plan.actuators(), workers.clamp(1, plan.actuators()));
    (0..count).map(|worker| worker * rows / count..(worker + 1) * rows / count).collect()
}

/// One worker's sensing and multiplying, with the memory that they need.
struct WorkerArithmetic<'a> {
    worker: usize,
    shared: &'a WorkerShared,
    sensing: Sensing,
    signal: Vec<Lanes>,
    product: Product,
}

impl Arithmetic<Prepared> for WorkerArithmetic<'_> {
    fn expect_pixels(&mut self, prepared: &Prepared, slot: usize, group: usize) {
        self.sensing.sources = self.shared.sources(slot);
        self.sensing.lines(prepared, group).fetch_all();
    }

    /// The product has just pushed the pixel maps out of this core's cache.
    fn expect_next_step(&self, prepared: &Prepared, group: usize) {
        let group = prepared.columns.groups[group];
        prepared.lines[group.sensor].prefetch_maps(&prepared.plan.sensors[group.sensor], group.number);
    }

    fn expect_signal(&self, signal: &[AtomicU32]) {
        prefetch_all(signal);
    }

    fn sense(&mut self, prepared: &Prepared, slot: usize, group: usize, into: &SharedGroup) {
        self.sensing.sources = self.shared.sources(slot);
        let sensed = self.sensing.measure(prepared, group, Unfetched::NONE);
        into.store(&sensed.signal.0, &sensed.flux);
    }

    fn signal(&mut self, group: usize) -> &mut [f32] {
        &mut self.signal[group].0
    }

    fn multiply(&mut self, prepared: &Prepared, groups: usize) -> u64 {
        let began_ns = clock::now_ns();
        self.product.advance(&prepared.matrix_parts[self.worker], &self.signal, groups);
        began_ns
    }

    fn totals(&self) -> &[f32] {
        self.product.totals()
    }

    fn clear(&mut self) {
        self.product.clear();
        self.sensing.clear();
    }
}

/// What the loop thread, the workers and the stager share.
pub struct WorkerShared {
    exchange: Exchange<Prepared>,
    stop: CacheLine<AtomicBool>,
    /// The slots and the left-out sensors of [`Sources`]. The doorbell, which is rung after they are stored, orders them.
    sources: CacheLine<[AtomicU64; 2]>,
}

impl WorkerShared {
    /// Puts a plan in the bank that is not in force, for [`Workers::swap`].
    pub fn stage(&self, prepared: Prepared) {
        self.exchange.stage(prepared);
    }

    fn sources(&self, first_slot: usize) -> Sources {
        let [slots, left_out] = self.sources.0.each_ref().map(|word| word.load(Relaxed));
        let mut sources = Sources { slots: slots.to_le_bytes(), left_out: left_out as u8 };
        sources.slots[0] = first_slot as u8;
        sources
    }

    /// Runs a worker's thread, until [`Workers`] is dropped.
    fn work(&self, worker: usize, simd: Simd, sensing: Sensing, pinned: bool) {
        let signal = vec![Lanes::default(); self.exchange.groups()];
        let product = Product::new(simd, self.exchange.rows(worker));
        let mut arithmetic = WorkerArithmetic { worker, shared: self, sensing, signal, product };
        let mut worker = Worker::new(&self.exchange, worker);
        while !self.stop.0.load(Relaxed) {
            if pinned {
                std::hint::spin_loop()
            } else {
                thread::yield_now()
            }
            worker.poll(&mut arithmetic);
        }
    }
}

/// The loop thread's handle on the workers.
pub struct Workers {
    shared: Arc<WorkerShared>,
    step: u64,
    /// The slot of a step that has been rung and not yet collected.
    busy: Option<usize>,
    /// The workers that got their cores.
    pub pinned: Vec<PinnedThread>,
}

impl Workers {
    /// Starts a worker for each of `cores`. One without a core gives way to other threads as it spins.
    pub fn start(
        prepared: &Prepared,
        rings: &[FrameRing],
        simd: Simd,
        cores: &[Option<usize>],
    ) -> Result<Self> {
        let plan = &prepared.plan;
        let exchange = Exchange::new(prepared, group_count(plan), shares(plan, cores.len()));
        let shared =
            Arc::new(WorkerShared { exchange, stop: CacheLine::default(), sources: CacheLine::default() });
        let mut workers = Self { shared, step: 1, busy: None, pinned: Vec::new() };
        for (worker, &core) in cores.iter().enumerate().take(workers.count()) {
            let (shared, sensing) = (workers.shared(), Sensing::new(plan, rings, simd));
            let (sender, receiver) = mpsc::channel();
            let work = move || {
                let core = core.filter(|&id| core_affinity::set_for_current(core_affinity::CoreId { id }));
                _ = sender.send(core.map(|core| PinnedThread { id: thread_id(), core }));
                shared.work(worker, simd, sensing, core.is_some());
            };
            thread::Builder::new()
                .name(format!("strehl-worker{worker}"))
                .spawn(work)
                .about("cannot start a worker")?;
            workers.pinned.extend(receiver.recv().ok().flatten());
        }
        Ok(workers)
    }

    pub fn shared(&self) -> Arc<WorkerShared> {
        self.shared.clone()
    }

    pub fn count(&self) -> usize {
        self.shared.exchange.workers()
    }

    /// Puts the staged plan in force.
    pub fn swap(&mut self) {
        self.shared.exchange.swap();
    }

    pub fn set_sources(&self, sources: Sources) {
        let [slots, left_out] = &self.shared.sources.0;
        slots.store(u64::from_le_bytes(sources.slots), Relaxed);
        left_out.store(sources.left_out.into(), Relaxed);
    }

    /// Tells the workers that the pixels of the first `groups` groups are in `slot`.
    pub fn ring(&mut self, slot: usize, groups: usize) {
        self.busy = Some(slot);
        self.shared.exchange.ring(self.step, slot, groups);
    }

    /// Whether every worker has finished the step that was rung.
    pub fn have_finished(&self) -> bool {
        self.shared.exchange.steps_finished() == self.step * self.count() as u64
    }

    pub fn watch(&self) -> Watch {
        let shared = self.shared();
        Watch::new(move || shared.exchange.steps_finished())
    }

    /// Waits for every row's sum. Returns the time at which the slopes were all there.
    pub fn collect(&mut self, totals: &mut [f32], wait: &mut Wait) -> Result<u64, Failure> {
        if self.have_finished() {
            self.shared.exchange.visit_totals(prefetch_all);
        }
        let sensed_ns = self.shared.exchange.collect(self.step, totals, |is_done| wait.until(is_done))?;
        self.step += 1;
        self.busy = None;
        Ok(sensed_ns)
    }

    /// Copies out each group's signal and flux, as they were sensed in the step last collected.
    pub fn gather<'a>(&self, groups: impl Iterator<Item = (&'a mut Lanes, &'a mut [f32])>) {
        self.shared.exchange.gather(groups.map(|(signal, flux)| (&mut signal.0[..], flux)));
    }

    /// Runs an abandoned step to its end, so that the workers are ready for the next one.
    pub fn drain(&mut self, totals: &mut [f32], wait: &mut Wait) -> Result<(), Failure> {
        let Some(slot) = self.busy else { return Ok(()) };
        self.ring(slot, self.shared.exchange.groups());
        self.collect(totals, wait).map(drop)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // The threads are not joined, because one that hangs must not keep the process from ending.
        self.shared.stop.0.store(true, Relaxed);
    }
}
