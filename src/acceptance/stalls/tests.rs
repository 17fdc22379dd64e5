//! Stalls on a made-up clock, with a made-up `/proc`.

use std::collections::BTreeMap;
use std::fs;

use tempfile::TempDir;

use super::*;
use crate::realtime::Times;
use crate::testing::system_files;

const MS: u64 = 1_000_000;
/// The measurement begins at this time.
const ORIGIN_MS: u64 = 10_000;

/// A loop whose threads 100 and 101 are on cores 4 and 5.
struct Scene {
    root: TempDir,
    explainer: StallExplainer,
}

impl Scene {
    fn with_threads(count: usize) -> Self {
        let root = system_files([]);
        let threads = (0..count).map(|index| ThreadPlace { id: 100 + index as i32, core: Some(4 + index) });
        let explainer = StallExplainer::new(System::at(root.path()), threads.collect(), MS / 2);
        let mut scene = Self { root, explainer };
        for thread in [100, 101] {
            scene.set_thread(thread, 0, 0);
        }
        for (id, name, core) in
            [(7, "kworker/4:1-events", 4), (8, "busy) (elsewhere", 2), (9, "ksoftirqd/4", 4)]
        {
            scene.set_task(id, name, core, 5000);
        }
        scene.frame(ORIGIN_MS, ORIGIN_MS, 0);
        scene.look(ORIGIN_MS, &[]);
        scene
    }

    fn write(&self, folder: &str, files: [(&str, String); 2]) {
        let folder = self.root.path().join(folder);
        fs::create_dir_all(&folder).unwrap();
        files.into_iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    }

    fn set_thread(&self, id: i32, kept_waiting_ms: u64, sleeps: u64) {
        let status =
            format!("Name:\tstrehl\nvoluntary_ctxt_switches:\t{sleeps}\nnonvoluntary_ctxt_switches:\t77\n");
        self.write(
            &format!("proc/self/task/{id}"),
            [("schedstat", format!("5 {} 9", kept_waiting_ms * MS)), ("status", status)],
        );
    }

    fn set_task(&self, id: i32, name: &str, core: usize, ran_us: u64) {
        let stat = format!("{id} ({name}) S{} {core} 0 0", " 1".repeat(35));
        self.write(
            &format!("proc/{id}/task/{id}"),
            [("schedstat", format!("{} 0 1", ran_us * 1000)), ("stat", stat)],
        );
    }

    fn frame(&mut self, published_ms: u64, sent_ms: u64, misses: u64) {
        let times = Times {
            published_ns: Some(published_ms * MS),
            noticed_ns: sent_ms * MS,
            sent_ns: sent_ms * MS,
            ..Times::default()
        };
        self.explainer.add_turn(&Tick { times, worked_ns: MS, ..Tick::default() }, misses);
    }

    /// Tells of stalls of 2 ms, each given by its thread, its start and its activity.
    fn look(&mut self, now_ms: u64, stalls: &[(usize, u64, Activity)]) {
        let stall = |&(thread, start_ms, activity)| Stall {
            thread,
            start_ns: start_ms * MS,
            length_ns: 2 * MS,
            activity,
            was_taken_over: false,
        };
        self.explainer.add_stalls(stalls.iter().map(stall).collect(), || now_ms * MS);
    }
}

#[test]
fn a_stall_is_told_by_whether_its_thread_waited_for_the_core_slept_or_did_neither() {
    let mut scene = Scene::with_threads(2);
    scene.set_thread(100, 2, 0);
    scene.set_task(7, "kworker/4:1-events", 4, 7100);
    scene.set_task(8, "busy) (elsewhere", 2, 7000);
    scene.set_task(9, "ksoftirqd/4", 4, 5020);
    scene.look(
        10_010,
        &[(0, 10_003, Activity::Waiting), (1, 10_006, Activity::StandingBy), (0, 9000, Activity::Waiting)],
    );
    scene.look(10_020, &[(0, 10_013, Activity::Waiting)]);
    scene.set_thread(101, 0, 1);
    scene.look(10_030, &[(1, 10_023, Activity::Working)]);
    fs::remove_dir_all(scene.root.path().join("proc/self")).unwrap();
    scene.look(10_040, &[(0, 10_033, Activity::Waiting)]);

    let summary = scene.explainer.finish();
    let told: Vec<_> = summary
        .worst
        .iter()
        .map(|stall| (stall.time_s, stall.core, stall.cause, stall.task.as_deref()))
        .collect();
    let expected = [
        (0.003, Some(4), StallCause::SwitchedOut, Some("kworker/4:1-events (pid 7)")),
        (0.006, Some(5), StallCause::CoreStoodStill, None),
        (0.013, Some(4), StallCause::CoreStoodStill, None),
        (0.023, Some(5), StallCause::SwitchedOut, None),
        (0.033, Some(4), StallCause::Unknown, None),
    ];
    assert_eq!(told, expected);
    assert_eq!((summary.switched_out, summary.core_stood_still, summary.unknown), (2, 2, 1));
}

#[test]
fn each_miss_in_a_stall_says_why_the_standby_could_not_help() {
    let mut scene = Scene::with_threads(2);
    for (at_ms, misses) in [(11_000, 1), (12_000, 2), (13_000, 4), (14_000, 8), (15_000, 16)] {
        scene.frame(at_ms + 1, at_ms + 3, misses);
    }
    scene.look(11_010, &[(0, 11_000, Activity::Working)]);
    // The standby tells of its stall later than the leader does.
    scene.look(12_005, &[(0, 12_000, Activity::Waiting)]);
    scene.look(12_015, &[(1, 12_001, Activity::StandingBy)]);
    scene.look(13_010, &[(0, 13_000, Activity::Waiting)]);
    // Neither a standby's stall nor one at another time explains a miss.
    scene.look(14_010, &[(1, 14_000, Activity::StandingBy), (0, 14_005, Activity::Waiting)]);

    let summary = scene.explainer.finish();
    let expected =
        [(Unhelped::LeaderWasWorking, 1), (Unhelped::BothStalled, 2), (Unhelped::TooLittleTime, 4)];
    assert_eq!(summary.misses, BTreeMap::from(expected));
    assert_eq!(summary.worst.iter().map(|stall| stall.misses).collect::<Vec<_>>(), [4, 2, 1, 0, 0, 0]);
    assert_eq!(summary.working_share, 6.0 / 5003.0);
}

#[test]
fn without_a_standby_that_is_the_reason() {
    let mut scene = Scene::with_threads(1);
    scene.frame(11_001, 11_003, 3);
    scene.look(11_010, &[(0, 11_000, Activity::Working)]);
    assert_eq!(scene.explainer.finish().misses, BTreeMap::from([(Unhelped::NoStandby, 3)]));
}
