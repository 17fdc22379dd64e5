//! The lead: the right to take the loop's next steps, which passes between two threads.
//!
//! All that the loop has lies behind one lock. The leader holds that lock only while it works. When it must wait,
//! it posts what it waits for, lets go, and watches without holding anything. The other thread watches the same
//! thing. If the awaited thing has come and the leader has not acted on it for a while, that thread takes the
//! lock, and is the leader from then on.
//!
//! The lock alone keeps the steps in order. What is posted only says when to try it, so a stale value costs time
//! and nothing else.
//!
//! Real-time contract: nothing here allocates, and nobody ever waits for the lock.
//!
//! `tests/loom` compiles this file with loom's atomics and lock, so it must take those from `super`.

use std::sync::TryLockError;
use std::sync::atomic::Ordering::Relaxed;

use super::{AtomicU64, Mutex};

/// What the loop waits for before its next step: that a watch no longer reads `seen`, or that the clock reaches
/// `until_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Awaited {
    pub watch: usize,
    pub seen: u64,
    pub until_ns: u64,
}

/// Counts the times that the lock has been let go, and names in its lowest bit the thread that did so last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Release(u64);

impl Release {
    /// Stands for the last release of all.
    const ENDED: Self = Self(u64::MAX);

    fn leader(self) -> usize {
        (self.0 % 2) as usize
    }

    fn next(self, leader: usize) -> Self {
        Self((self.0 / 2 + 1) * 2 + leader as u64)
    }
}

/// What the leader has posted. It has a cache line of its own, so that reading it does not slow the lock.
#[derive(Default)]
#[repr(align(128))]
struct Board {
    release: AtomicU64,
    watch: AtomicU64,
    seen: AtomicU64,
    until_ns: AtomicU64,
}

/// A state of type `T`, which threads 0 and 1 take steps with. Thread 0 leads at first.
pub struct Lead<T> {
    held: Mutex<(Release, T)>,
    board: Board,
}

impl<T> Lead<T> {
    pub fn new(state: T) -> Self {
        Self { held: Mutex::new((Release::default(), state)), board: Board::default() }
    }

    /// The thread that took the last step.
    pub fn leader(&self) -> usize {
        Release(self.board.release.load(Relaxed)).leader()
    }

    /// Lends the state to `work`, before any thread has begun to take steps.
    pub fn prepare<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.held.try_lock().expect("no thread has begun").1)
    }

    /// Gives the state back, unless a step panicked.
    pub fn finish(self) -> Option<T> {
        self.held.into_inner().ok().map(|(_, state)| state)
    }
}

/// What a thread did when it looked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// It leads, and has nothing to do yet.
    Waited,
    /// The other thread leads.
    StoodBy,
    Worked,
    Ended,
}

/// One thread's side of a [`Lead`].
pub struct Contender<'a, T> {
    lead: &'a Lead<T>,
    thread: usize,
    /// How long the other thread may leave work undone before this one takes over.
    patience_ns: u64,
    /// The release after which this thread saw work left undone, and when it first did.
    undone: Option<(Release, u64)>,
}

impl<'a, T> Contender<'a, T> {
    pub fn new(lead: &'a Lead<T>, thread: usize, patience_ns: u64) -> Self {
        Self { lead, thread, patience_ns, undone: None }
    }

    /// Looks once, and calls `work` if there is something for this thread to do. `read` reads a watch. `work` is
    /// told whether it has taken over, and returns what it next waits for, or `None` if the loop has ended.
    #[inline]
    pub fn look(
        &mut self,
        now_ns: u64,
        read: impl Fn(usize) -> u64,
        work: impl FnOnce(&mut T, bool) -> Option<Awaited>,
    ) -> Look {
        let Lead { held, board } = self.lead;
        let release = Release(board.release.load(Relaxed));
        if release == Release::ENDED {
            return Look::Ended;
        }
        let is_leader = release.leader() == self.thread;
        let idle = if is_leader { Look::Waited } else { Look::StoodBy };
        let has_news = read(board.watch.load(Relaxed) as usize) != board.seen.load(Relaxed);
        let is_due = has_news || now_ns >= board.until_ns.load(Relaxed);
        if !is_due || !is_leader && !self.has_waited_enough(release, now_ns) {
            return idle;
        }
        let mut held = match held.try_lock() {
            // If the other thread has taken a step since the look, it is not stalled after all.
            Ok(held) if held.0 == release => held,
            Ok(_) | Err(TryLockError::WouldBlock) => return idle,
            Err(TryLockError::Poisoned(_)) => return Look::Ended,
        };
        let awaited = work(&mut held.1, !is_leader);
        held.0 = awaited.map_or(Release::ENDED, |_| release.next(self.thread));
        let Awaited { watch, seen, until_ns } = awaited.unwrap_or_default();
        board.watch.store(watch as u64, Relaxed);
        board.seen.store(seen, Relaxed);
        board.until_ns.store(until_ns, Relaxed);
        board.release.store(held.0.0, Relaxed);
        Look::Worked
    }

    fn has_waited_enough(&mut self, release: Release, now_ns: u64) -> bool {
        self.undone.take_if(|(after, _)| *after != release);
        let (_, since_ns) = *self.undone.get_or_insert((release, now_ns));
        now_ns - since_ns >= self.patience_ns
    }
}
