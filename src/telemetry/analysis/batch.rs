//! Sorts recordings into groups, shares them among threads, and adds up what they find.
//!
//! The longest recordings start first, and the results are added in that same order whichever thread ends
//! first. So the sums do not depend on the number of threads, and few results ever wait to be added.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::estimating::LastModel;
use super::findings::{Analysis, Figures, FrameCensus, Group, Member, Sums, UnreadRecording, notes};
use super::pass::Pass;
use super::source::{AnalysedRecording, AnalysedRig};
use super::{FORMAT, VERSION, find};
use crate::error::{About, Result, ensure};
use crate::sorting::Sort;
use crate::spectrum::Transform;
use crate::telemetry::estimate::Estimate;

const PROGRESS_PERIOD: Duration = Duration::from_millis(100);

/// The settings of an analysis.
pub struct AnalysisOptions<'a> {
    /// The number of frames in one window of a spectrum. It must be even.
    pub window: usize,
    pub threads: usize,
    /// A `key=value` for each fact that the recordings' rigs lack, such as the pupil's diameter.
    pub settings: &'a [String],
    pub interrupted: &'a AtomicBool,
}

struct Job<'a> {
    number: usize,
    folder: &'a Path,
    /// The index of the recording's rig in the list of rigs.
    rig: usize,
    turns: u64,
}

impl AnalysisOptions<'_> {
    /// Fails if the user has interrupted the analysis.
    pub(super) fn check_interrupt(&self) -> Result<()> {
        ensure!(kind = Interrupted, !self.interrupted.load(Relaxed), "interrupted: nothing was written");
        Ok(())
    }
}

/// Analyses the recordings at or in `paths`. A recording that fails is listed, and does not stop the rest.
/// `progress` is called with the number of turns that are done, and the total.
pub fn analyze(
    paths: &[PathBuf],
    options: &AnalysisOptions,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Analysis> {
    let folders = find::folders(paths);
    let (mut rigs, mut jobs, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    let mut fail = |number, folder: &Path, error| {
        failures.push(UnreadRecording { number, path: folder.display().to_string(), error })
    };
    for (folder, number) in folders.iter().zip(1..) {
        options.check_interrupt()?;
        match AnalysedRecording::open(folder, options.settings)
            .and_then(|source| Ok((source.length()?, source.rig)))
        {
            Ok((turns, rig)) => {
                let known = rigs.iter().position(|known| rig.is_like(known));
                jobs.push(Job { number, folder, rig: known.unwrap_or(rigs.len()), turns });
                if known.is_none() {
                    rigs.push(rig);
                }
            }
            Err(error) => fail(number, folder, error),
        }
    }
    jobs.order_by_key(|job| Reverse(job.turns));
    let mut totals: Vec<_> = rigs.iter().map(|rig| (Vec::new(), Sums::new(rig))).collect();
    run_jobs(&jobs, &rigs, options, progress, |job, result| match result {
        Ok((member, sums)) => {
            totals[job.rig].0.push(member);
            totals[job.rig].1.merge(&sums);
        }
        Err(error) => fail(job.number, job.folder, error),
    });
    options.check_interrupt()?;
    failures.order_by_key(|failure| failure.number);
    let mut groups = Vec::new();
    for (rig, (mut members, sums)) in
        rigs.into_iter().zip(totals).filter(|(_, (members, _))| !members.is_empty())
    {
        members.order_by_key(|member| member.number);
        let estimates = members
            .iter()
            .map(|member| &member.figures)
            .filter_map(|figures| Some((figures.closed_frames as f64, figures.estimate.as_ref()?)));
        let figures = Figures { estimate: Estimate::mean(estimates), ..sums.figures(rig.rate_hz) };
        groups.push(Group { figures, rig, members, sums });
    }
    Ok(Analysis {
        format: FORMAT,
        version: VERSION,
        recordings: groups.iter().map(|group| group.members.len()).sum(),
        census: groups.iter().map(|group| group.sums.census).fold(FrameCensus::default(), FrameCensus::join),
        window: options.window,
        notes: notes(&groups, options.window),
        failures,
        groups,
    })
}

/// Runs the jobs, and gives `take` their results in the jobs' order.
fn run_jobs(
    jobs: &[Job],
    rigs: &[AnalysedRig],
    options: &AnalysisOptions,
    progress: &mut dyn FnMut(u64, u64),
    mut take: impl FnMut(&Job, Result<(Member, Sums)>),
) {
    let total = jobs.iter().map(|job| job.turns).fold(0, u64::saturating_add);
    let (transform, next, done) = (Transform::new(options.window), AtomicUsize::new(0), AtomicU64::new(0));
    let last_model = LastModel::default();
    let run = |job: &Job| {
        options.check_interrupt()?;
        let source = AnalysedRecording::open(job.folder, options.settings)?;
        ensure!(
            source.rig.is_like(&rigs[job.rig]),
            "{} changed while it was being read",
            job.folder.display()
        );
        // A recording gets threads in proportion to its share of all the turns, and splits its channels among
        // them.
        let threads = (options.threads as f64 * job.turns as f64 / total.max(1) as f64).round() as usize;
        let pass = Pass::new(&source.rig, &transform, threads).about(job.folder.display())?;
        pass.read(source, job.number, &last_model, || {
            done.fetch_add(1, Relaxed);
            options.check_interrupt()
        })
    };
    let (sender, results) = mpsc::sync_channel(options.threads);
    std::thread::scope(|scope| {
        for sender in vec![sender; options.threads.max(1).min(jobs.len())] {
            let (run, next) = (&run, &next);
            scope.spawn(move || {
                let claim = || Some(next.fetch_add(1, Relaxed)).filter(|&at| at < jobs.len());
                std::iter::from_fn(claim).for_each(|at| _ = sender.send((at, run(&jobs[at]))));
            });
        }
        let (mut waiting, mut due) = (BTreeMap::new(), 0);
        loop {
            match results.recv_timeout(PROGRESS_PERIOD) {
                Ok((at, result)) => _ = waiting.insert(at, result),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            while let Some(result) = waiting.remove(&due) {
                take(&jobs[due], result);
                due += 1;
            }
            progress(done.load(Relaxed).min(total), total);
        }
    });
    progress(total, total);
}
