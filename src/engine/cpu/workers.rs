//! Spinning threads that each keep some rows of the matrix in their own cache.
//!
//! The loop thread senses, and posts the signal as it grows; the workers multiply behind it.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use super::reconstruct::{Panel, Product, groups};
use super::simd::Simd;
use crate::engine::tables::LANES;
use crate::engine::{Failure, Wait};
use crate::error::{About, Result};
use crate::pipeline::Plan;

const GROUP_BITS: u32 = 16;

#[repr(align(128))]
#[derive(Default)]
struct Line<T>(T);

struct Post {
    rows: Range<usize>,
    /// The panel of the matrix in force and of the next one. Only the worker and the stager lock them.
    banks: [Mutex<Option<Arc<Panel>>>; 2],
    totals: Box<[AtomicU32]>,
    done: Line<AtomicU64>,
}

pub struct Board {
    /// The step, above how many groups of its columns are in `signal`.
    progress: Line<AtomicU64>,
    /// How often the matrix has been swapped. The low bit is the bank in force.
    swaps: Line<AtomicU64>,
    stop: AtomicBool,
    signal: Box<[AtomicU32]>,
    posts: Vec<Post>,
}

fn zeros(len: usize) -> Box<[AtomicU32]> {
    (0..len).map(|_| AtomicU32::new(0)).collect()
}

impl Board {
    /// Lays `plan`'s matrix in the bank that is not in force, for [`Workers::swap`].
    pub fn stage(&self, plan: &Plan) -> Result<()> {
        let idle = (self.swaps.0.load(Acquire) as usize + 1) % 2;
        for post in &self.posts {
            let panel = Arc::new(Panel::new(plan, post.rows.clone())?);
            let _retired = post.banks[idle].lock().unwrap_or_else(PoisonError::into_inner).replace(panel);
        }
        Ok(())
    }

    fn work(&self, post: &Post, simd: Simd, patient: bool) {
        let mut signal = vec![[0.0; LANES]; self.signal.len() / LANES];
        let (mut product, mut totals) = (Product::new(simd, post.rows.len()), vec![0.0; post.rows.len()]);
        let (mut panel, mut swaps, mut seen, mut copied) = (None, 0, 0, 0);
        while !self.stop.load(Relaxed) {
            // Pairs with `Workers::post`, for the signal and the swap before it.
            let progress = self.progress.0.load(Acquire);
            if swaps != self.swaps.0.load(Acquire) {
                swaps = self.swaps.0.load(Acquire);
                panel.clone_from(
                    &post.banks[swaps as usize % 2].lock().unwrap_or_else(PoisonError::into_inner),
                );
            }
            let Some(panel) = panel.as_ref().filter(|_| progress != seen) else {
                if patient {
                    thread::yield_now()
                } else {
                    std::hint::spin_loop()
                }
                continue;
            };
            seen = progress;
            let ready = (progress % (1 << GROUP_BITS)) as usize;
            let fresh =
                signal[copied..ready].as_flattened_mut().iter_mut().zip(&self.signal[copied * LANES..]);
            fresh.for_each(|(to, from)| *to = f32::from_bits(from.load(Relaxed)));
            product.advance(panel, &signal, ready);
            copied = ready % signal.len();
            if ready == signal.len() {
                product.finish(&mut totals);
                post.totals.iter().zip(&totals).for_each(|(to, from)| to.store(from.to_bits(), Relaxed));
                // Pairs with `Workers::collect`.
                post.done.0.store(progress >> GROUP_BITS, Release);
                product.clear();
            }
        }
    }
}

/// The loop thread's side of the board.
pub struct Workers {
    board: Arc<Board>,
    step: u64,
    posted: usize,
}

impl Workers {
    /// Starts a worker for each of `cores`. One without a core gives way to other threads as it spins.
    pub fn start(plan: &Plan, simd: Simd, cores: &[Option<usize>]) -> Result<Self> {
        let (rows, count) = (plan.actuators(), cores.len().min(plan.actuators()));
        let post = |worker| {
            let rows = worker * rows / count..(worker + 1) * rows / count;
            Post { totals: zeros(rows.len()), rows, banks: Default::default(), done: Line::default() }
        };
        let board = Arc::new(Board {
            progress: Line::default(),
            swaps: Line::default(),
            stop: AtomicBool::new(false),
            signal: zeros(groups(plan) * LANES),
            posts: (0..count).map(post).collect(),
        });
        board.stage(plan)?;
        let mut workers = Self { board, step: 1, posted: 0 };
        workers.swap();
        for (worker, &core) in cores.iter().enumerate().take(count) {
            let board = workers.board.clone();
            let work = move || {
                let pinned =
                    core.is_some_and(|id| core_affinity::set_for_current(core_affinity::CoreId { id }));
                board.work(&board.posts[worker], simd, !pinned);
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

    /// Passes on the first `ready` groups of `signal`.
    pub fn post(&mut self, signal: &[f32], ready: usize) {
        let fresh = self.posted * LANES..ready * LANES;
        self.board.signal[fresh.clone()]
            .iter()
            .zip(&signal[fresh])
            .for_each(|(to, from)| to.store(from.to_bits(), Relaxed));
        self.board.progress.0.store(self.step << GROUP_BITS | ready as u64, Release);
        self.posted = ready;
    }

    /// Whether the workers have been given a part of a step that has not been collected.
    pub fn are_busy(&self) -> bool {
        self.posted > 0
    }

    /// Waits for every row's sum.
    pub fn collect(&mut self, totals: &mut [f32], wait: &mut Wait) -> Result<(), Failure> {
        for post in &self.board.posts {
            wait.until(|| post.done.0.load(Acquire) == self.step)?;
            let sums = totals[post.rows.clone()].iter_mut().zip(&post.totals);
            sums.for_each(|(to, from)| *to = f32::from_bits(from.load(Relaxed)));
        }
        (self.step, self.posted) = (self.step + 1, 0);
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // They are not joined: one that hangs must not keep the process from ending.
        self.board.stop.store(true, Relaxed);
    }
}
