//! Tests the measurement against known delays, first on a simulated clock and then in a real loop.

use std::time::Duration;

use strehl_hw::{Device, DeviceError, Mirror};

use super::meter::LatencyMeter;
use super::report::{MissesBy, Party, Spread};
use super::*;
use crate::config::{Config, Origin, Preset};
use crate::realtime::{Fate, Mode, Tick, Times};
use crate::rig::{OpenRig, Pace};
use crate::telemetry::Counts;

const US: u64 = 1000;
const PERIOD: u64 = 500 * US;

/// Nanoseconds added to one frame.
#[derive(Clone, Copy, Default)]
struct Delay {
    source: u64,
    /// The loop thread's stalls before it sees the frame, while it waits for the engine, and after the send.
    host: [u64; 3],
    engine: u64,
    mirror: u64,
}

/// Measures a simulated loop whose frames take 1 + `engine_us` + 1 + 1 µs plus their delays. The loop always
/// takes the newest frame.
fn measure(frames: u64, engine_us: u64, on_host_thread: bool, delay: impl Fn(u64) -> Delay) -> LatencyMeter {
    let config = Config::default().with(&["accept.warm_up_frames=100".into()]).unwrap();
    let mut meter = LatencyMeter::new(&config, frames as f64 / 2000.0, on_host_thread);
    let published = |frame: u64| (frame + 1) * PERIOD + delay(frame).source;
    let (mut next, mut ready_ns) = (0, 0);
    while next < frames + 100 {
        let noticed_ns = ready_ns.max(published(next)) + US + delay(next).host[0];
        let frame = (next..).take_while(|&frame| published(frame) <= noticed_ns).last().unwrap();
        let Delay { host, engine, mirror, .. } = delay(frame);
        let answered_ns = noticed_ns + engine_us * US + engine + host[1];
        let times = Times {
            due_ns: Some((frame + 1) * PERIOD),
            published_ns: Some(published(frame)),
            ready_ns,
            noticed_ns,
            answered_ns,
            guarded_ns: answered_ns + US,
            sent_ns: answered_ns + 2 * US + mirror,
            stalled_ns: host[1],
            stages_ns: [5000, (engine_us * US + engine - 9000) as u32, 1000],
        };
        meter.add(&Tick {
            frame,
            skipped: frame - next,
            fate: Fate::Measured,
            mode: Mode::Closed,
            sent: true,
            times,
            ..Default::default()
        });
        next = frame + 1;
        ready_ns = times.sent_ns + 3 * US + host[2];
    }
    meter
}

fn once(delay: Delay) -> LatencyMeter {
    measure(4000, 17, false, |frame| if frame == 2100 { delay } else { Delay::default() })
}

#[test]
fn a_quiet_run_has_no_miss_no_jitter_and_only_the_percentiles_that_it_can_support() {
    let meter = once(Delay::default());
    assert_eq!(meter.tally.counts, Counts { offered: 4000, on_time: 4000, ..Default::default() });
    let latency = Spread::of(&meter.tally.latency).unwrap();
    assert_eq!((latency.min, latency.p999, latency.p9999, latency.max), (20.0, Some(20.0), None, 20.0));
    assert!(Spread::of(&meter.interval).unwrap().std < 1e-6 && meter.periodic().is_empty());
    assert_eq!(meter.source().forfeited, 0);
}

#[test]
fn a_known_delay_lands_in_its_bin_its_stage_and_its_moment() {
    let meter = once(Delay { engine: 700 * US, ..Default::default() });
    let (histogram, worst, timeline) = (meter.histogram(), &meter.worst()[0], meter.timeline());
    let [.., low, high] = histogram.edges_us[..] else { panic!("no bins") };
    assert!(low < 720.0 && 720.0 <= high && high < 1.06 * low && histogram.counts.last() == Some(&1));
    assert_eq!(
        (worst.frame, worst.latency_us, worst.stages_us.product, worst.time_s),
        (2100, Some(720.0), 708.0, 1.0)
    );
    let bin = timeline.max_us.iter().position(|&max_us| max_us == Some(720.0)).unwrap();
    assert!((299..=300).contains(&bin) && timeline.misses[bin] == 1);
}

#[test]
fn each_miss_is_blamed_on_the_party_that_caused_it() {
    let (none, stall) = (Delay::default(), 2200 * US);
    // The stalled frame is late, and the three after it are overtaken. An idle stall makes none late.
    for (delay, blamed) in [
        (Delay { engine: stall, ..none }, MissesBy { engine: 4, ..Default::default() }),
        (Delay { mirror: stall, ..none }, MissesBy { mirror: 4, ..Default::default() }),
        (Delay { host: [stall, 0, 0], ..none }, MissesBy { host: 4, ..Default::default() }),
        (Delay { host: [0, stall, 0], ..none }, MissesBy { host: 4, ..Default::default() }),
        (Delay { host: [0, 0, stall], ..none }, MissesBy { host: 3, ..Default::default() }),
    ] {
        let (meter, misses) = (once(delay), blamed.host + blamed.engine + blamed.mirror);
        let Counts { offered, on_time, late, skipped, torn } = meter.tally.counts;
        assert_eq!((meter.misses_by, meter.longest_miss_run), (blamed, misses));
        assert_eq!((offered, on_time + late + skipped + torn, on_time), (4000, 4000, 4000 - misses));
    }
}

#[test]
fn a_late_source_is_no_latency_and_is_blamed_for_crowding_the_next_frame() {
    let meter = measure(4000, 400, false, |frame| Delay {
        source: if frame == 2100 { 450 * US } else { 0 },
        ..Default::default()
    });
    assert_eq!(meter.source().lateness_us.unwrap().max, 450.0);
    assert!(meter.misses_by.source > 0 && meter.misses_by.source == meter.tally.counts.misses());
    assert_eq!((meter.worst()[0].frame, meter.worst()[0].inherited), (2101, true));
}

#[test]
fn an_engine_on_the_loop_thread_stalls_only_with_it_but_can_be_too_slow() {
    let stalled = measure(4000, 17, true, |frame| Delay {
        engine: if frame == 2100 { 700 * US } else { 0 },
        ..Default::default()
    });
    assert_eq!(stalled.misses_by, MissesBy { host: 1, ..Default::default() });
    let slow = measure(4000, 700, true, |_| Delay::default());
    assert_eq!(slow.misses_by, MissesBy { engine: slow.tally.counts.offered, ..Default::default() });
}

#[test]
fn a_rhythm_is_named_among_stalls_at_random() {
    let noise = |frame: u64| {
        if frame.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23).wrapping_mul(0x2545_f491_4f6c_dd1d) >> 56
            == 0
        {
            30 * US
        } else {
            0
        }
    };
    let stalls = |throttled: u64| {
        measure(40_000, 17, false, |frame| Delay {
            host: [if frame % 2000 == 999 { throttled } else { noise(frame) }, 0, 0],
            ..Default::default()
        })
    };
    assert_eq!(stalls(0).periodic(), []);
    let [found] = &stalls(50_000 * US).periodic()[..] else { panic!("not one rhythm") };
    assert_eq!(
        (found.period_ms.round(), found.blame, found.suspect.as_deref()),
        (1000.0, Party::Host, Some("real-time throttling"))
    );
}

#[test]
fn no_miss_in_n_frames_bounds_the_rate_near_three_over_n() {
    // The exact Poisson limits are 2.996, 4.744 and 16.96.
    for (misses, limit) in [(0, 2.996), (1, 4.744), (10, 16.96)] {
        assert!((verdict::miss_rate_bound(misses, 1_000_000).unwrap() * 1e6 / limit - 1.0).abs() < 0.01);
    }
}

/// Runs a real loop, at a low rate and with a deadline so long that a noisy test machine cannot miss it.
fn trial(settings: &str, tamper: impl FnOnce(&mut OpenRig)) -> Report {
    let usual = "loop.rate_hz=200 loop.deadline_us=1e6 loop.engine=cpu loop.realtime=false camera.driver=movie mirror.driver=none \
        camera.slots=256 accept.warm_up_frames=5 accept.min_frames=20 accept.source_slack=1 accept.allowed_misses=100000";
    let settings: Vec<_> =
        usual.split_whitespace().chain(settings.split_whitespace()).map(String::from).collect();
    let mut rig = OpenRig::open(
        Config::load(&Origin::Preset(Preset::Lab), &settings).unwrap(),
        Pace::Clock,
        &Default::default(),
        &mut |_, _| (),
    )
    .unwrap();
    tamper(&mut rig);
    let folder = tempfile::tempdir().unwrap();
    let options = TrialOptions {
        rig: "lab".into(),
        duration: Duration::from_secs(1),
        out: folder.path().into(),
        samples: false,
        closed: false,
        record: None,
    };
    Trial::start(rig, options, None, Default::default()).unwrap().run(|| None, |_, _| ()).unwrap()
}

/// A mirror that takes 600 ms over its tenth command.
struct SlowMirror(u32);

impl Mirror for SlowMirror {
    fn device(&self) -> Device {
        Device::simulated("drowsy")
    }

    fn actuators(&self) -> usize {
        228
    }

    fn send(&mut self, _: &[f32]) -> Result<(), DeviceError> {
        self.0 += 1;
        std::thread::sleep(Duration::from_millis(if self.0 == 10 { 600 } else { 0 }));
        Ok(())
    }
}

#[test]
fn a_stall_in_a_real_loop_is_measured_blamed_and_fails_the_run() {
    assert_eq!(trial("", |_| ()).verdict, AcceptanceVerdict::Pass);
    let report =
        trial("loop.deadline_us=5e5 accept.allowed_misses=0", |rig| rig.mirrors[0] = Box::new(SlowMirror(0)));
    let late = report.worst.iter().find(|frame| frame.latency_us > Some(6e5)).unwrap();
    assert_eq!((report.verdict, late.blame), (AcceptanceVerdict::Fail, Party::Mirror));
    assert!(late.stages_us.mirror >= 6e5 && report.misses_by.mirror > 1);
}

#[test]
fn fast_and_wrong_fails() {
    // An engine follows the order of the sites, and the reference does not: this one drops a window.
    let report = trial("", |rig| {
        let geometry = &rig.plan.sensor().geometry;
        let mut wrong =
            crate::pipeline::Geometry::new(geometry.format, Default::default(), geometry.sites.clone())
                .unwrap();
        wrong.order[0] = wrong.order[1];
        rig.plan.sensor_mut().geometry = wrong.into();
    });
    assert!(
        report.verdict == AcceptanceVerdict::Fail && report.reasons[0].contains("wrong"),
        "{:?}",
        report.reasons
    );
}

#[test]
fn a_frame_whose_command_the_reference_cannot_judge_is_not_counted_as_checked() {
    // The guard shortens every step to stay within so small a stroke.
    let report = trial("mirror.stroke=1e-6 trip.saturated_frames=1000000", |_| ());
    assert!(report.check.frames == 0 && report.check.unchecked_frames > 0, "{:?}", report.check);
    assert_eq!(report.verdict, AcceptanceVerdict::Invalid, "{:?}", report.reasons);
    assert!(report.caveats.concat().contains("could not be checked"));
}

#[test]
fn a_run_that_proves_nothing_is_invalid() {
    for (settings, reason) in [
        ("accept.min_frames=100000", "too few frames"),
        ("accept.p9999_us=1e6", "p99.99"),
        ("loop.rate_hz=1e6 accept.source_slack=0.01", "could not hold"),
    ] {
        let report = trial(settings, |_| ());
        assert!(
            report.verdict == AcceptanceVerdict::Invalid && report.reasons.concat().contains(reason),
            "{:?}",
            report.reasons
        );
    }
}
