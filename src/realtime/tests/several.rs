//! Several mirrors behind their guards, and several cameras' frames matched by their times.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use strehl_hw::{Arrival, Frame, FrameRing, Progress, Stamps};

use super::*;
use crate::pipeline::MirrorPlan;

fn two_mirrors() -> (Guards, [StrictMirror; 2]) {
    let limits =
        ["min = -1\nmax = 1\nslew = 0.5", "min = -0.1\nmax = 0.1\nslew = 0.01\nsafe = 0.02"].map(limits);
    let mirrors = limits.each_ref().map(|limits| StrictMirror::at(&limits.flat, limits));
    let one = plan_with("");
    let plan =
        Plan::of_parts(one.sensors.to_vec(), one.matrix, one.law, limits.map(MirrorPlan::first).into());
    let config = Config::parse("[mirrors.fast]\n[mirrors.slow]", "".as_ref()).unwrap();
    let devices = mirrors.iter().map(|mirror| Box::new(mirror.clone()) as _).collect();
    (Guards::new(devices, &config, &plan, Duration::ZERO).unwrap(), mirrors)
}

#[test]
fn one_mirrors_limit_or_refusal_holds_back_no_other() {
    let (mut guards, [fast, slow]) = two_mirrors();
    assert!(guards.send(&[0.25; 18], &[0.0; 18]).unwrap().altered);
    assert_eq!(fast.shape(), [0.25; 9]);
    assert!(slow.shape().iter().all(|value| (value - 0.01).abs() < 1e-6));
    slow.state().refusals = 1;
    assert!(guards.send(&[0.5; 18], &[0.0; 18]).is_none());
    assert_eq!((guards.refused(), fast.shape()), (2, vec![0.5; 9]));
}

#[test]
fn a_mirror_that_refuses_is_named_and_the_other_is_parked() {
    for (refusing, name) in ["fast", "slow"].into_iter().enumerate() {
        let (mut guards, mirrors) = two_mirrors();
        (0..20).for_each(|_| _ = guards.send(&[0.9; 18], &[0.0; 18]));
        mirrors[refusing].state().refuses = true;
        let error = guards.park().unwrap_err();
        assert!(error.message.contains(name), "{error}");
        assert_eq!(mirrors[1 - refusing].shape(), [[0.02, 0.0][refusing]; 9]);
    }
}

#[test]
fn both_mirrors_are_parked_when_the_guards_are_dropped() {
    let (mut guards, mirrors) = two_mirrors();
    (0..20).for_each(|_| _ = guards.send(&[0.9; 18], &[0.0; 18]));
    drop(guards);
    assert_eq!(mirrors.map(|mirror| mirror.shape()), [[0.0; 9], [0.02; 9]]);
}

static NOW_US: AtomicU64 = AtomicU64::new(0);

/// A camera whose frames become whole at given times. Each has its period's number, modulo 4, as its slot.
struct Timetable {
    ring: FrameRing,
    coming: VecDeque<(u64, u64)>,
    first_id: u64,
    published_us: [u64; 4],
}

impl Camera for Timetable {
    fn device(&self) -> Device {
        Device::simulated("timetable")
    }
    fn ring(&self) -> &FrameRing {
        &self.ring
    }
    fn start(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }
    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        let come =
            std::iter::from_fn(|| self.coming.pop_front_if(|(_, time_us)| *time_us <= NOW_US.load(Relaxed)));
        let Some((period, time_us)) = come.last() else { return Ok(Arrival::Nothing) };
        self.published_us[period as usize % 4] = time_us;
        Ok(Arrival::Frame(Frame { id: self.first_id + period, slot: period as usize % 4 }))
    }
    fn progress(&mut self, frame: Frame) -> Progress {
        Progress::Whole(Stamps { published_ns: Some(1000 * self.published_us[frame.slot]), due_ns: None })
    }
}

/// Runs two cameras for 12 periods of 1,000 µs. `lag_us` gives the second one's lag in each period that it has a frame in.
/// Returns a sign for each of the first one's frames: `+` if it was matched, `L` if the other was late, and else `.`.
fn matches(keys: &str, first_drops: u64, lag_us: impl Fn(u64) -> Option<i64>) -> String {
    let camera = |first_id, lag_us: &dyn Fn(u64) -> Option<i64>| -> Box<dyn Camera> {
        let coming = (0..12)
            .filter_map(|period| Some((period, (1000 * period as i64 + 1000 + lag_us(period)?) as u64)))
            .collect();
        Box::new(Timetable {
            ring: projector(&small_rig(), 1).ring().clone(),
            coming,
            first_id,
            published_us: [0; 4],
        })
    };
    let config =
        Config::parse(&format!("[loop]\nrate_hz = 1000\n[cameras.a]\n[cameras.b]\n{keys}"), "".as_ref())
            .unwrap();
    let both = vec![camera(0, &|period| (period != first_drops).then_some(0)), camera(70_001, &lag_us)];
    let (mut cameras, mut signs) =
        (Cameras::new(both, &config, false).with_clock(|| 1000 * NOW_US.load(Relaxed)), String::new());
    for now_us in (0..14_000).step_by(10) {
        NOW_US.store(now_us, Relaxed);
        let Arrival::Frame(frame) = cameras.newest().unwrap() else { continue };
        assert!(matches!(cameras.progress(frame), Progress::Whole(_)));
        let set = cameras.set();
        assert!(set.absent != 0 || set.slots[1] == set.slots[0], "frame {} has another period's", frame.id);
        signs.push(if set.absent == 0 {
            '+'
        } else if set.late != 0 {
            'L'
        } else {
            '.'
        });
    }
    signs
}

#[test]
fn frames_are_matched_by_their_times_and_a_dropped_one_costs_only_itself() {
    assert_eq!(matches("", 99, |period| Some([300, -300, 0][period as usize % 3])), "++++++++++++");
    assert_eq!(matches("", 99, |period| (period != 4).then_some(100)), "++++L+++++++");
    assert_eq!(matches("", 4, |_| Some(100)), "+++++++++++");
    assert_eq!(
        matches("match_us = 100", 99, |period| Some(if period == 4 { 400 } else { 50 })),
        "++++L+++++++"
    );
    assert_eq!(matches("offset_us = 700\nmatch_us = 100", 99, |_| Some(720)), "++++++++++++");
    assert_eq!(matches("", 99, |period| (!(2..8).contains(&period)).then_some(-50)), "++LLLLLL++++");
    assert_eq!(
        matches("every = 3", 99, |period| (period % 3 == 0 && period != 6).then_some(100)),
        "+..+..L..+.."
    );
    assert!(matches("", 99, |period| (!(2..6).contains(&period)).then_some(100)).ends_with("+++++"));
}
