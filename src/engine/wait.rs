//! Waiting with a time limit.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use strehl_hw::clock;

use crate::error::{Error, ErrorKind};

/// Why an engine gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the engine did not answer in time")]
    Silent,
    #[error("the kernel has stopped, and could not be started again")]
    Dead,
}

#[doc(hidden)]
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::of(ErrorKind::Engine, failure)
    }
}

/// A time limit that also notices when the waiting thread itself did not run.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    limit_ns: u64,
    /// The clock's last reading.
    pub now_ns: u64,
    /// The total of those gaps between two readings that were too long for a thread that was spinning.
    pub stalled_ns: u64,
}

impl Wait {
    /// A thread that spins reads the clock more often than this, unless it is stalled.
    pub const STALL_NS: u64 = 5_000;

    pub fn at_most(patience: Duration) -> Self {
        Self::since(clock::now_ns(), patience)
    }

    pub fn since(now_ns: u64, patience: Duration) -> Self {
        let patience_ns = patience.as_nanos().try_into().unwrap_or(u64::MAX);
        Self { limit_ns: now_ns.saturating_add(patience_ns), now_ns, stalled_ns: 0 }
    }

    /// Reads the clock. Returns false once the limit had already passed at the reading before, so that a
    /// thread that was stalled past the limit always gets one more look.
    #[inline]
    pub fn spin(&mut self) -> bool {
        let before = std::mem::replace(&mut self.now_ns, clock::now_ns());
        if self.now_ns - before > Self::STALL_NS {
            self.stalled_ns += self.now_ns - before;
        }
        before < self.limit_ns
    }

    /// Goes on after a pause in which the waiting was done elsewhere, of which `stalled_ns` was a stall.
    #[inline]
    pub fn resume(&mut self, now_ns: u64, stalled_ns: u64) {
        self.now_ns = now_ns;
        self.stalled_ns += stalled_ns;
    }

    pub fn limit_ns(&self) -> u64 {
        self.limit_ns
    }

    #[inline]
    pub fn until(&mut self, mut ready: impl FnMut() -> bool) -> Result<(), Failure> {
        while !ready() {
            if !self.spin() {
                return Err(Failure::Silent);
            }
        }
        self.spin();
        Ok(())
    }

    /// Sleeps until another thread answers. The time asleep is that thread's, and counts as no stall.
    pub fn receive<T>(&mut self, answers: &Receiver<T>) -> Result<T, Failure> {
        let left = Duration::from_nanos(self.limit_ns.saturating_sub(clock::now_ns()));
        let answer = answers.recv_timeout(left);
        self.now_ns = clock::now_ns();
        answer.map_err(|error| match error {
            RecvTimeoutError::Timeout => Failure::Silent,
            RecvTimeoutError::Disconnected => Failure::Dead,
        })
    }
}
