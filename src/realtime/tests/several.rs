//! Several mirrors behind their guards, and several cameras' frames matched by their times.

use std::cell::Cell;
use std::collections::VecDeque;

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

thread_local! {
    static NOW_US: Cell<i64> = const { Cell::new(0) };
}

/// A camera whose frames become whole at given times, after a readout. Each has its period's number, modulo 4, as its slot.
struct Timetable {
    ring: FrameRing,
    coming: VecDeque<(u64, i64)>,
    first_id: u64,
    readout_us: i64,
    whole_us: [i64; 4],
}

impl Camera for Timetable {
    fn device(&self) -> Device {
        Device::simulated("timetable")
    }
    fn ring(&self) -> &FrameRing {
        &self.ring
    }
    fn newest(&mut self) -> Result<Arrival, DeviceError> {
        let whole =
            std::iter::from_fn(|| self.coming.pop_front_if(|(_, whole_us)| *whole_us <= NOW_US.get())).last();
        let is_landing = |(_, whole_us): &mut (u64, i64)| *whole_us - self.readout_us <= NOW_US.get();
        let Some((period, whole_us)) = whole.or_else(|| self.coming.pop_front_if(is_landing)) else {
            return Ok(Arrival::Nothing);
        };
        self.whole_us[period as usize % 4] = whole_us;
        Ok(Arrival::Frame(Frame { id: self.first_id + period, slot: period as usize % 4 }))
    }
    fn progress(&mut self, frame: Frame) -> Progress {
        match self.whole_us[frame.slot] {
            whole_us if whole_us > NOW_US.get() => Progress::Rows(1),
            whole_us => Progress::Whole(Stamps { published_ns: Some(1000 * whole_us as u64), due_ns: None }),
        }
    }
}

/// Runs two cameras for 12 periods of 1,000 µs. `lag_us` gives the second one's lag in each period that it has a frame in.
/// Returns a sign for each of the first one's frames: `+` if it was matched, `L` if the other was late, `T` if the set
/// was torn, and else `.`. A match that was made before the frames were whole is a `s`, for streamed.
fn matches_after(
    readouts_us: [i64; 2],
    keys: &str,
    first_drops: u64,
    lag_us: impl Fn(u64) -> Option<i64>,
) -> String {
    let camera = |first_id, readout_us, lag_us: &dyn Fn(u64) -> Option<i64>| -> Box<dyn Camera> {
        let coming = (0..12)
            .filter_map(|period| Some((period, 1000 * period as i64 + 1000 + lag_us(period)?)))
            .collect();
        let ring = projector(&small_rig(), 1).ring().clone();
        Box::new(Timetable { ring, coming, first_id, readout_us, whole_us: [0; 4] })
    };
    let config =
        Config::parse(&format!("[loop]\nrate_hz = 1000\n[cameras.a]\n[cameras.b]\n{keys}"), "".as_ref())
            .unwrap();
    let both = vec![
        camera(0, readouts_us[0], &|period| (period != first_drops).then_some(0)),
        camera(70_001, readouts_us[1], &lag_us),
    ];
    let mut cameras = Cameras::new(both, &config, false).with_clock(|| 1000 * NOW_US.get() as u64);
    let (mut signs, mut landing) = (String::new(), None);
    for now_us in (0..14_000).step_by(10) {
        NOW_US.set(now_us);
        let is_streamed = landing.is_some();
        let Arrival::Frame(frame) = landing.take().unwrap_or_else(|| cameras.newest().unwrap()) else {
            continue;
        };
        let (progress, set) = (cameras.progress(frame), cameras.set());
        match progress {
            Progress::Rows(_) => landing = Some(Arrival::Frame(frame)),
            Progress::Lost => signs.push('T'),
            Progress::Whole(_) if set.absent != 0 => signs.push(if set.late != 0 { 'L' } else { '.' }),
            Progress::Whole(_) => {
                assert_eq!(set.slots[1], set.slots[0], "frame {} has another period's", frame.id);
                signs.push(if is_streamed { 's' } else { '+' });
            }
        }
    }
    signs
}

/// The same for cameras that deliver whole frames.
fn matches(keys: &str, first_drops: u64, lag_us: impl Fn(u64) -> Option<i64>) -> String {
    matches_after([0, 0], keys, first_drops, lag_us)
}

#[test]
fn a_dropped_frame_costs_only_itself_however_long_the_readout() {
    for readout_us in [200, 600, 800, 990] {
        for lag_us in [-100, 0, 100] {
            let (readouts_us, case) = ([readout_us; 2], format!("readout {readout_us}, lag {lag_us}"));
            assert_eq!(matches_after(readouts_us, "", 99, |_| Some(lag_us)), "ssssssssssss", "{case}");
            let signs = matches_after(readouts_us, "", 99, |period| (period != 4).then_some(lag_us));
            // A frame that begins to land before the missing one was due cannot be told from it in time.
            let lost = if 1000 + lag_us - readout_us <= 0 { 'T' } else { 'L' };
            assert_eq!(signs, format!("ssss{lost}sssssss"), "{case}");
            // Neither can the frames of two periods if they land at the same time.
            let next = if lag_us + readout_us > 1000 { 'T' } else { 's' };
            let signs = matches_after(readouts_us, "", 4, |_| Some(lag_us));
            assert_eq!(signs, format!("ssss{next}ssssss"), "{case}");
        }
    }
}

#[test]
fn a_slower_camera_with_a_long_readout_is_matched_in_any_phase() {
    for phase in 0..4 {
        // Where its frame ends after the first camera's next has begun, the phase takes one more frame to find.
        for (readouts_us, from) in
            [([0, 2500], 4), ([600, 2500], 4), ([600, 3900], 4), ([990, 2500], 8), ([990, 500], 8)]
        {
            let signs =
                matches_after(readouts_us, "every = 4", 99, |period| (period % 4 == phase).then_some(50));
            let expected: String =
                (from..12).map(|period| if period % 4 == phase { '+' } else { '.' }).collect();
            assert_eq!(
                signs[from as usize..].replace('s', "+"),
                expected,
                "{signs}: phase {phase}, {readouts_us:?}"
            );
        }
    }
}

#[test]
fn a_camera_that_stops_within_a_frame_is_soon_left_out() {
    // Its only frame begins at once, and ends after the run.
    let signs =
        |first_us| matches_after([first_us, 20_000], "", 99, |period| (period == 0).then_some(19_000));
    assert_eq!(signs(600), "TTLLLLLLLLLL");
    assert!(signs(0).ends_with("LLLLLLLLLL"), "{}", signs(0));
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

#[test]
fn matching_recovers_from_any_pattern_of_drops() {
    for dropped in 0..64 {
        for (first_drops, readouts_us) in
            (0..7).flat_map(|first| [[0, 900], [900, 0], [700, 700], [990, 990]].map(|both| (first, both)))
        {
            for lag_us in [-200, 0, 200] {
                let signs = matches_after(readouts_us, "", first_drops, |period| {
                    (dropped >> period & 1 == 0).then_some(lag_us)
                });
                assert!(
                    signs[8..].chars().all(|sign| "s+".contains(sign)),
                    "{signs}: {dropped:b}, {first_drops}, {readouts_us:?}, {lag_us}"
                );
            }
        }
    }
}
