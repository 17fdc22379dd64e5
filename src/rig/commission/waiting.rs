//! Waits for an inversion, which can take minutes and has no steps at which to stop or to report.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use strehl_linalg::{Dense, Svd};

use crate::calibrate::ProgressReport;
use crate::error::{About, Error, Result, ensure};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The rehearsal takes every so many rows and columns, and so costs the cube of this less.
const THINNING: usize = 4;
/// A matrix with a shorter side than this is inverted in a moment.
const LEAST_REHEARSED: usize = 1000;

/// Guesses how long a decomposition takes, from a rehearsal on a part of the matrix.
fn expected_time(responses: &Dense) -> Option<Duration> {
    (responses.rows().min(responses.columns()) >= LEAST_REHEARSED).then(|| {
        let row = |row: usize| responses.row(row).iter().step_by(THINNING).copied();
        let values = (0..responses.rows()).step_by(THINNING).flat_map(row).collect();
        let (part, start) = (Dense::new(values, responses.columns().div_ceil(THINNING)), Instant::now());
        _ = Svd::new(part);
        start.elapsed() * THINNING.pow(3) as u32
    })
}

/// Runs `invert` on another thread, and reports its progress in percent of the time that so many decompositions take.
///
/// Once `stop` is set, it returns at once. The thread then runs on to its end, and its result is dropped.
pub fn wait_for<T: Send + 'static>(
    responses: Dense,
    decompositions: f64,
    invert: impl FnOnce(Dense) -> Result<T> + Send + 'static,
    stop: &AtomicBool,
    report: ProgressReport,
) -> Result<T> {
    let ((tell_time, told_time), (finish, finished)) = (mpsc::channel(), mpsc::channel());
    let work = move || {
        _ = tell_time.send(
            expected_time(&responses).map(|expected| (Instant::now(), expected.mul_f64(decompositions))),
        );
        _ = finish.send(invert(responses));
    };
    std::thread::Builder::new()
        .name("strehl-invert".into())
        .spawn(work)
        .about("cannot start the inversion")?;
    let mut schedule = None;
    loop {
        ensure!(kind = Interrupted, !stop.load(Ordering::Relaxed), "interrupted");
        let outcome = finished.recv_timeout(LOOK_EVERY);
        schedule = told_time.try_recv().ok().flatten().or(schedule);
        if let Some((start, expected)) = schedule {
            let percent = (100.0 * start.elapsed().div_duration_f64(expected)).min(99.0) as u64;
            report(if outcome.is_ok() { 100 } else { percent }, 100);
        }
        match outcome {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Error::new("the inversion failed")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_stop_does_not_wait_for_the_inversion() {
        let (stop, (_never, forever)) = (Arc::new(AtomicBool::new(false)), mpsc::channel::<()>());
        let flag = stop.clone();
        let invert = move |_| {
            flag.store(true, Ordering::Relaxed);
            forever.recv().map_err(Error::new)
        };
        let error = wait_for(Dense::zeros(2, 2), 1.0, invert, &stop, &mut |_, _| ()).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Interrupted);
    }

    #[test]
    fn a_large_inversion_reports_its_progress_up_to_the_end() {
        let (responses, mut reports) = (Dense::zeros(LEAST_REHEARSED, LEAST_REHEARSED), Vec::new());
        let rows =
            wait_for(responses, 1.0, |matrix| Ok(matrix.rows()), &AtomicBool::new(false), &mut |done, _| {
                reports.push(done)
            });
        assert!(
            rows == Ok(LEAST_REHEARSED) && reports.is_sorted() && reports.last() == Some(&100),
            "{reports:?}"
        );
    }
}
