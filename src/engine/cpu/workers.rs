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
use super::reconstruct::{Product, groups};
use super::sense::{self, Unfetched, Workspace};
use super::simd::{Lanes, Simd, prefetch_all};
use crate::engine::tables::LANES;
use crate::engine::{Failure, PinnedThread, Wait};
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
    simd: Simd,
    ring: &'a FrameRing,
    workspace: Workspace,
    signal: Vec<Lanes>,
    product: Product,
}

impl Arithmetic<Prepared> for WorkerArithmetic<'_> {
    fn expect_pixels(&self, prepared: &Prepared, slot: usize, group: usize) {
        prepared.lines.of_group(self.ring.view(slot), group).fetch_all();
    }

    /// The product has just pushed the pixel maps out of this core's cache.
    fn expect_next_step(&self, prepared: &Prepared, group: usize) {
        prepared.lines.prefetch_maps(prepared.plan.sensor(), group);
    }

    fn expect_signal(&self, signal: &[AtomicU32]) {
        prefetch_all(signal);
    }

    fn sense(&mut self, prepared: &Prepared, slot: usize, group: usize, into: &SharedGroup) {
        let (simd, view) = (self.simd, self.ring.view(slot));
        let sensed = sense::measure(
            simd,
            &prepared.plan,
            &prepared.tables.zero,
            view,
            group,
            Unfetched::NONE,
            &mut self.workspace,
        );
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
    }
}

/// What the loop thread, the workers and the stager share.
pub struct WorkerShared {
    exchange: Exchange<Prepared>,
    stop: CacheLine<AtomicBool>,
}

impl WorkerShared {
    /// Puts a plan in the bank that is not in force, for [`Workers::swap`].
    pub fn stage(&self, prepared: Prepared) {
        self.exchange.stage(prepared);
    }

    /// Runs a worker's thread, until [`Workers`] is dropped.
    fn work(&self, worker: usize, ring: &FrameRing, simd: Simd, workspace: Workspace, pinned: bool) {
        let signal = vec![Lanes::default(); self.exchange.groups()];
        let product = Product::new(simd, self.exchange.rows(worker));
        let mut arithmetic = WorkerArithmetic { worker, simd, ring, workspace, signal, product };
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
    pub fn start(prepared: &Prepared, ring: &FrameRing, simd: Simd, cores: &[Option<usize>]) -> Result<Self> {
        let plan = &prepared.plan;
        let exchange = Exchange::new(prepared, groups(plan), shares(plan, cores.len()));
        let shared = Arc::new(WorkerShared { exchange, stop: CacheLine::default() });
        let mut workers = Self { shared, step: 1, busy: None, pinned: Vec::new() };
        for (worker, &core) in cores.iter().enumerate().take(workers.count()) {
            let (shared, ring, workspace) =
                (workers.shared(), ring.clone(), Workspace::for_sensor(plan.sensor()));
            let (sender, receiver) = mpsc::channel();
            let work = move || {
                let core = core.filter(|&id| core_affinity::set_for_current(core_affinity::CoreId { id }));
                _ = sender.send(core.map(|core| PinnedThread { id: thread_id(), core }));
                shared.work(worker, &ring, simd, workspace, core.is_some());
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
