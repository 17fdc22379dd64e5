//! How the loop thread and the workers hand a step to each other.
//!
//! 1. The loop thread rings the doorbell, which says how many groups have their pixels in which slot.
//! 2. Worker `w` of `n` senses groups `w`, `w + n` and so on into shared memory, and marks its progress.
//! 3. Each worker multiplies its own rows by the groups that all of the workers have sensed.
//! 4. After the last group it stores its totals and marks the step done, and the loop thread collects them.
//!
//! No worker waits for another, so it does not matter which of the doorbell's values each one sees.
//!
//! Real-time contract: only [`Exchange::new`] allocates. The loop thread takes no lock, and a worker takes
//! one only to copy a plan that has been swapped in.
//!
//! `tests/loom` compiles this file with loom's atomics and lock, so it must take those from `super`.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{AtomicU32, AtomicU64, LANES, Mutex, MutexGuard, lock};

/// Packs a value of the doorbell. The step is in the top bits, so the values of a later step are larger.
fn mark(step: u64, slot: usize, groups: usize) -> u64 {
    step << 24 | (slot as u64) << 16 | groups as u64
}

fn unmark(mark: u64) -> (u64, usize, usize) {
    (mark >> 24, (mark >> 16) as u8 as usize, mark as u16 as usize)
}

fn store(to: &[AtomicU32], from: &[f32]) {
    to.iter().zip(from).for_each(|(to, from)| to.store(from.to_bits(), Relaxed));
}

fn load(to: &mut [f32], from: &[AtomicU32]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = f32::from_bits(from.load(Relaxed)));
}

/// Keeps a value apart from its neighbours, so that writing one does not evict another from a cache.
#[repr(align(128))]
#[derive(Default)]
pub struct CacheLine<T>(pub T);

/// What one worker has sensed in a group, for the other workers and the loop thread to read.
#[derive(Default)]
pub struct SharedGroup {
    signal: [AtomicU32; LANES],
    flux: [AtomicU32; LANES],
}

impl SharedGroup {
    pub fn store(&self, signal: &[f32], flux: &[f32]) {
        store(&self.signal, signal);
        store(&self.flux, flux);
    }
}

/// What one worker writes for the other threads.
struct WorkerOutput {
    rows: Range<usize>,
    /// The sum for each of its rows.
    totals: Box<[AtomicU32]>,
    /// The value of the doorbell up to which this worker has sensed its groups.
    sensed: CacheLine<AtomicU64>,
    done: CacheLine<FinishedStep>,
}

/// The last step whose totals a worker has stored.
#[derive(Default)]
struct FinishedStep {
    step: AtomicU64,
    /// When the worker had all of that step's slopes.
    sensed_ns: AtomicU64,
}

/// The arithmetic that a worker does, under a plan of type `P`.
pub trait Arithmetic<P> {
    /// Says that a group will soon be sensed. It is only a hint.
    fn expect_pixels(&mut self, _plan: &P, _slot: usize, _group: usize) {}

    /// Says that a group will be sensed in the next step, which may be long in coming. It is only a hint.
    fn expect_next_step(&self, _plan: &P, _group: usize) {}

    /// Says that a group's signal will soon be copied. It is only a hint.
    fn expect_signal(&self, _signal: &[AtomicU32]) {}

    /// Senses one group of the frame in `slot`.
    fn sense(&mut self, plan: &P, slot: usize, group: usize, into: &SharedGroup);

    /// The worker's own copy of a group's signal.
    fn signal(&mut self, group: usize) -> &mut [f32];

    /// Brings the totals up to the first `groups` groups. Returns the time at which it began.
    fn multiply(&mut self, plan: &P, groups: usize) -> u64;

    /// The sum so far for each of the worker's rows.
    fn totals(&self) -> &[f32];

    /// Sets the totals to zero, for the next step.
    fn clear(&mut self);
}

/// The memory that the loop thread, the workers and the stager share. Steps count from 1.
pub struct Exchange<P> {
    doorbell: CacheLine<AtomicU64>,
    /// How often the plan has been swapped. The low bit is the bank in force.
    swaps: CacheLine<AtomicU64>,
    /// The plan in force and the next one. Only the workers and the stager lock them.
    banks: [Mutex<P>; 2],
    groups: Box<[CacheLine<SharedGroup>]>,
    outputs: Box<[WorkerOutput]>,
}

impl<P: Clone> Exchange<P> {
    /// Makes room for `groups` groups, and for a worker for each range of rows in `shares`.
    pub fn new(plan: &P, groups: usize, shares: Vec<Range<usize>>) -> Self {
        let output = |rows: Range<usize>| WorkerOutput {
            totals: rows.clone().map(|_| AtomicU32::default()).collect(),
            rows,
            sensed: CacheLine::default(),
            done: CacheLine::default(),
        };
        Self {
            doorbell: CacheLine::default(),
            swaps: CacheLine::default(),
            banks: [(); 2].map(|()| Mutex::new(plan.clone())),
            groups: (0..groups).map(|_| CacheLine::default()).collect(),
            outputs: shares.into_iter().map(output).collect(),
        }
    }

    pub fn workers(&self) -> usize {
        self.outputs.len()
    }

    pub fn groups(&self) -> usize {
        self.groups.len()
    }

    /// How many rows `worker` has.
    pub fn rows(&self, worker: usize) -> usize {
        self.outputs[worker].rows.len()
    }

    fn bank(&self, swaps: u64) -> MutexGuard<'_, P> {
        lock(&self.banks[swaps as usize % 2])
    }

    /// Puts a plan in the bank that is not in force. Call it only once the last plan has been swapped in.
    pub fn stage(&self, plan: P) {
        // The old plan is dropped after the lock has been released.
        let _retired = std::mem::replace(&mut *self.bank(self.swaps.0.load(Acquire) + 1), plan);
    }

    /// Puts the staged plan in force. Call it only between steps.
    pub fn swap(&self) {
        // Pairs with the loads in `stage` and `Worker::poll`. The banks' locks and the doorbell would
        // suffice without it.
        self.swaps.0.fetch_add(1, Release);
    }

    /// Tells the workers that the pixels of the first `groups` groups of `step` are in `slot`.
    pub fn ring(&self, step: u64, slot: usize, groups: usize) {
        // Pairs with the load in `Worker::poll`.
        self.doorbell.0.store(mark(step, slot, groups), Release);
    }

    /// The sum of the steps that the workers have finished. It tells only when to call [`collect`](Self::collect),
    /// and so needs no ordering.
    pub fn steps_finished(&self) -> u64 {
        self.outputs.iter().map(|output| output.done.0.step.load(Relaxed)).sum()
    }

    /// Shows `visit` where the totals will be read from.
    pub fn visit_totals(&self, visit: impl Fn(&[AtomicU32])) {
        self.outputs.iter().for_each(|output| visit(&output.totals));
    }

    /// Waits for each worker to finish `step`, and copies out every row's sum. Returns the time at which the
    /// slopes were all there. `wait_until` polls the condition that it is given, or gives up with an error.
    pub fn collect<E>(
        &self,
        step: u64,
        totals: &mut [f32],
        mut wait_until: impl FnMut(&dyn Fn() -> bool) -> Result<(), E>,
    ) -> Result<u64, E> {
        for output in &self.outputs {
            // Pairs with the store at the end of `Worker::poll`, for the totals and the shared groups.
            wait_until(&|| output.done.0.step.load(Acquire) == step)?;
            load(&mut totals[output.rows.clone()], &output.totals);
        }
        Ok(self.outputs[0].done.0.sensed_ns.load(Relaxed))
    }

    /// Copies out each group's signal and flux, as they were sensed in the step last collected.
    pub fn gather<'a>(&self, groups: impl Iterator<Item = (&'a mut [f32], &'a mut [f32])>) {
        for ((signal, flux), CacheLine(shared)) in groups.zip(&self.groups) {
            load(signal, &shared.signal);
            load(flux, &shared.flux);
        }
    }
}

/// One worker's side of an [`Exchange`].
pub struct Worker<'a, P> {
    exchange: &'a Exchange<P>,
    index: usize,
    /// A copy of the plan that was in force after `swaps` swaps.
    plan: P,
    swaps: u64,
    finished_step: u64,
    /// The next group that this worker has to sense.
    next_group: usize,
    /// How many groups' signals it has copied in this step.
    copied_groups: usize,
}

impl<'a, P: Clone> Worker<'a, P> {
    pub fn new(exchange: &'a Exchange<P>, index: usize) -> Self {
        let plan = exchange.bank(0).clone();
        Self { exchange, index, plan, swaps: 0, finished_step: 0, next_group: index, copied_groups: 0 }
    }

    /// Does all the work that can be done now, and waits for nothing.
    #[inline]
    pub fn poll(&mut self, arithmetic: &mut impl Arithmetic<P>) {
        let Exchange { doorbell, swaps, groups, outputs, .. } = self.exchange;
        let output = &outputs[self.index];
        // Pairs with `Exchange::ring`, for the pixels and for a swap before it.
        let bell = doorbell.0.load(Acquire);
        if self.swaps != swaps.0.load(Acquire) {
            self.swaps = swaps.0.load(Acquire);
            self.plan = self.exchange.bank(self.swaps).clone();
        }
        let (step, slot, ready) = unmark(bell);
        if step == self.finished_step {
            return;
        }
        if output.sensed.0.load(Relaxed) != bell {
            for group in (self.next_group..ready).step_by(outputs.len()) {
                arithmetic.expect_pixels(&self.plan, slot, group);
            }
            while self.next_group < ready {
                arithmetic.sense(&self.plan, slot, self.next_group, &groups[self.next_group].0);
                self.next_group += outputs.len();
            }
            // Pairs with the other workers' loads just below, for the shared groups.
            output.sensed.0.store(bell, Release);
        }
        let slowest = outputs.iter().fold(bell, |slowest, other| slowest.min(other.sensed.0.load(Acquire)));
        let sensed = slowest.saturating_sub(mark(step, slot, 0)) as usize;
        (self.copied_groups..sensed).for_each(|group| arithmetic.expect_signal(&groups[group].0.signal));
        (self.copied_groups..sensed)
            .for_each(|group| load(arithmetic.signal(group), &groups[group].0.signal));
        self.copied_groups = sensed;
        let sensed_ns = arithmetic.multiply(&self.plan, sensed);
        if sensed == groups.len() {
            store(&output.totals, arithmetic.totals());
            output.done.0.sensed_ns.store(sensed_ns, Relaxed);
            // Pairs with the load in `Exchange::collect`.
            output.done.0.step.store(step, Release);
            arithmetic.clear();
            self.finished_step = step;
            self.next_group = self.index;
            self.copied_groups = 0;
            for group in (self.index..groups.len()).step_by(outputs.len()) {
                arithmetic.expect_next_step(&self.plan, group);
            }
        }
    }
}
