//! Spinning threads that each keep their own rows of the matrix, and their own part of the pixel maps,
//! in their own cache.
//!
//! Worker `w` of `n` senses groups `w`, `w + n` and so on, and multiplies whatever all of them have
//! sensed. None waits for another, so it does not matter which of the doorbell's values each one sees.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use strehl_hw::{FrameRing, clock};

use super::Prepared;
use super::reconstruct::{Product, groups};
use super::sense;
use super::simd::{Lanes, Simd};
use crate::engine::tables::LANES;
use crate::engine::{Failure, Wait};
use crate::error::{About, Result};
use crate::lock::lock;
use crate::pipeline::Plan;

/// A step, with a slot and a count of groups below it, so that the words of a later step are larger.
fn mark(step: u64, slot: usize, groups: usize) -> u64 {
    step << 24 | (slot as u64) << 16 | groups as u64
}

#[repr(align(128))]
#[derive(Default)]
struct Line<T>(T);

#[derive(Default)]
struct SharedGroup {
    signal: [AtomicU32; LANES],
    flux: [AtomicU32; LANES],
}

fn store(to: &[AtomicU32], from: &[f32]) {
    to.iter().zip(from).for_each(|(to, from)| to.store(from.to_bits(), Relaxed));
}

fn load(to: &mut [f32], from: &[AtomicU32]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = f32::from_bits(from.load(Relaxed)));
}

struct Post {
    totals: Box<[AtomicU32]>,
    /// The doorbell up to which this worker has sensed.
    sensed: Line<AtomicU64>,
    /// The last step whose totals are in, and when that had all its slopes.
    done: Line<[AtomicU64; 2]>,
}

pub struct Board {
    doorbell: Line<AtomicU64>,
    /// How often the plan has been swapped. The low bit is the bank in force.
    swaps: Line<AtomicU64>,
    stop: Line<AtomicBool>,
    /// The plan in force and the next one. Only the workers and the stager lock them.
    banks: [Mutex<Prepared>; 2],
    groups: Box<[Line<SharedGroup>]>,
    posts: Vec<Post>,
    shares: Vec<Range<usize>>,
}

/// The rows of each of so many workers. With none, the loop thread has them all.
pub fn shares(plan: &Plan, workers: usize) -> Vec<Range<usize>> {
    let (rows, count) = (plan.actuators(), workers.clamp(1, plan.actuators()));
    (0..count).map(|worker| worker * rows / count..(worker + 1) * rows / count).collect()
}

impl Board {
    fn bank(&self, swaps: u64) -> MutexGuard<'_, Prepared> {
        lock(&self.banks[swaps as usize % 2])
    }

    /// Lays a plan in the bank that is not in force, for [`Workers::swap`].
    pub fn stage(&self, prepared: Prepared) {
        let _retired = std::mem::replace(&mut *self.bank(self.swaps.0.load(Acquire) + 1), prepared);
    }

    fn work(&self, worker: usize, ring: &FrameRing, simd: Simd, pinned: bool) {
        let (post, all) = (&self.posts[worker], self.groups.len());
        let (mut signal, mut product) = (vec![Lanes::default(); all], Product::new(simd, post.totals.len()));
        let (mut prepared, mut swaps) = (self.bank(0).clone(), 0);
        let (mut finished, mut next, mut gathered) = (0, worker, 0);
        while !self.stop.0.load(Relaxed) {
            if pinned {
                std::hint::spin_loop()
            } else {
                thread::yield_now()
            }
            // Pairs with `Workers::ring`, for the pixels and the swap before it.
            let bell = self.doorbell.0.load(Acquire);
            if swaps != self.swaps.0.load(Acquire) {
                swaps = self.swaps.0.load(Acquire);
                prepared = self.bank(swaps).clone();
            }
            let (step, slot, ready) = (bell >> 24, (bell >> 16) as u8 as usize, bell as u16 as usize);
            if step == finished {
                continue;
            }
            if post.sensed.0.load(Relaxed) != bell {
                while next < ready {
                    let group =
                        sense::measure(simd, &prepared.plan, &prepared.tables.zero, ring.view(slot), next);
                    store(&self.groups[next].0.signal, &group.signal.0);
                    store(&self.groups[next].0.flux, &group.flux);
                    next += self.posts.len();
                }
                // Pairs with the other workers' loads just below.
                post.sensed.0.store(bell, Release);
            }
            let slowest =
                self.posts.iter().fold(bell, |slowest, post| slowest.min(post.sensed.0.load(Acquire)));
            let sensed = slowest.saturating_sub(mark(step, slot, 0)) as usize;
            (gathered..sensed).for_each(|group| load(&mut signal[group].0, &self.groups[group].0.signal));
            let sensed_ns = clock::now_ns();
            product.advance(&prepared.panels[worker], &signal, sensed);
            gathered = sensed;
            if sensed == all {
                store(&post.totals, product.totals());
                post.done.0[1].store(sensed_ns, Relaxed);
                // Pairs with `Workers::collect`.
                post.done.0[0].store(step, Release);
                product.clear();
                (finished, next, gathered) = (step, worker, 0);
            }
        }
    }
}

/// The loop thread's side of the board.
pub struct Workers {
    board: Arc<Board>,
    step: u64,
    /// The slot of a step that has been rung and not yet collected.
    busy: Option<usize>,
}

impl Workers {
    /// Starts a worker for each of `cores`. One without a core gives way to other threads as it spins.
    pub fn start(prepared: &Prepared, ring: &FrameRing, simd: Simd, cores: &[Option<usize>]) -> Result<Self> {
        let shares = shares(&prepared.plan, cores.len());
        let post = |rows: &Range<usize>| Post {
            totals: rows.clone().map(|_| 0.into()).collect(),
            sensed: Line::default(),
            done: Line::default(),
        };
        let board = Arc::new(Board {
            doorbell: Line::default(),
            swaps: Line::default(),
            stop: Line::default(),
            banks: [(); 2].map(|()| Mutex::new(prepared.clone())),
            groups: (0..groups(&prepared.plan)).map(|_| Line::default()).collect(),
            posts: shares.iter().map(post).collect(),
            shares,
        });
        let workers = Self { board, step: 1, busy: None };
        for (worker, &core) in cores.iter().enumerate().take(workers.count()) {
            let (board, ring) = (workers.board(), ring.clone());
            let work = move || {
                let pinned =
                    core.is_some_and(|id| core_affinity::set_for_current(core_affinity::CoreId { id }));
                board.work(worker, &ring, simd, pinned);
            };
            thread::Builder::new()
                .name(format!("strehl-worker{worker}"))
                .spawn(work)
                .about("cannot start a worker")?;
        }
        Ok(workers)
    }

    pub fn board(&self) -> Arc<Board> {
        self.board.clone()
    }

    pub fn count(&self) -> usize {
        self.board.posts.len()
    }

    pub fn swap(&mut self) {
        self.board.swaps.0.fetch_add(1, Release);
    }

    /// Says that the pixels of `groups` groups are in `slot`.
    pub fn ring(&mut self, slot: usize, groups: usize) {
        self.busy = Some(slot);
        self.board.doorbell.0.store(mark(self.step, slot, groups), Release);
    }

    /// Waits for every row's sum. Returns when the slopes were all there.
    pub fn collect(&mut self, totals: &mut [f32], wait: &mut Wait) -> Result<u64, Failure> {
        for (post, rows) in self.board.posts.iter().zip(&self.board.shares) {
            wait.until(|| post.done.0[0].load(Acquire) == self.step)?;
            load(&mut totals[rows.clone()], &post.totals);
        }
        (self.step, self.busy) = (self.step + 1, None);
        Ok(self.board.posts[0].done.0[1].load(Relaxed))
    }

    /// What was sensed in the step last collected, into each group's signal and flux.
    pub fn gather<'a>(&self, groups: impl Iterator<Item = (&'a mut Lanes, &'a mut [f32])>) {
        for ((signal, flux), Line(shared)) in groups.zip(&self.board.groups) {
            load(&mut signal.0, &shared.signal);
            load(flux, &shared.flux);
        }
    }

    /// Sees a step that was given up through to its end.
    pub fn drain(&mut self, totals: &mut [f32], wait: &mut Wait) -> Result<(), Failure> {
        let Some(slot) = self.busy else { return Ok(()) };
        self.ring(slot, self.board.groups.len());
        self.collect(totals, wait).map(drop)
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // They are not joined: one that hangs must not keep the process from ending.
        self.board.stop.0.store(true, Relaxed);
    }
}
