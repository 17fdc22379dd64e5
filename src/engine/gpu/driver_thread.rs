//! The thread that calls the CUDA driver on behalf of the loop.
//!
//! Any call to the driver can block without limit: behind another kernel, behind a lock that a stuck
//! thread holds, or on a card that has failed. So the loop thread makes none. It hands them to this
//! thread and sleeps for a limited time, which also lets the two share a core.

use std::sync::mpsc::{self, Sender};
use std::thread;

use crate::engine::{Failure, Wait};
use crate::error::{About, Result};

/// A handle on the thread. After the handle is dropped, the thread finishes its jobs and ends.
pub struct DriverThread(Sender<Box<dyn FnOnce() + Send>>);

impl DriverThread {
    pub fn start() -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let work = move || jobs.into_iter().for_each(|job| job());
        thread::Builder::new()
            .name("strehl-cuda".into())
            .spawn(work)
            .about("cannot start a thread for CUDA")?;
        Ok(Self(sender))
    }

    /// Runs a job after all earlier ones. If the wait ends first, the job still runs, and its result is dropped.
    pub fn call<R: Send + 'static>(
        &self,
        wait: &mut Wait,
        job: impl FnOnce() -> R + Send + 'static,
    ) -> Result<R, Failure> {
        let (sender, result) = mpsc::sync_channel(1);
        self.0.send(Box::new(move || _ = sender.send(job()))).map_err(|_| Failure::Dead)?;
        wait.receive(&result)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_call_that_blocks_is_given_up_and_later_calls_keep_their_order() {
        let (driver, (unblock, blocked)) = (DriverThread::start().unwrap(), mpsc::channel::<()>());
        let (note, notes) = mpsc::channel();
        let second_note = note.clone();
        let briefly = || Wait::at_most(Duration::from_millis(1));
        let first = move || {
            _ = blocked.recv();
            note.send(1).unwrap();
        };
        assert_eq!(driver.call(&mut briefly(), first), Err(Failure::Silent));
        assert_eq!(driver.call(&mut briefly(), move || second_note.send(2).unwrap()), Err(Failure::Silent));
        drop(unblock);
        let mut wait = Wait::at_most(Duration::from_secs(60));
        assert_eq!(driver.call(&mut wait, move || notes.try_iter().collect::<Vec<_>>()), Ok(vec![1, 2]));
        assert_eq!(wait.stalled_ns, 0, "the time was the engine's, and not a stall of the loop thread");
    }
}
