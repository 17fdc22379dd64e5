use std::f64::consts::{SQRT_2, TAU};

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use strehl_hw::{FrameFormat, PixelType};

use super::findings::{FrameCensus, Sums};
use super::pass::Pass;
use super::source::AnalysedRig;
use super::trace::{Trace, spread};
use crate::config::SensorKind;
use crate::realtime::{Fate, Mode};
use crate::spectrum::lines;
use crate::spectrum::{Spectrum, Transform, Welch};
use crate::telemetry::Durations;
use crate::telemetry::reader::SegmentTurn;
use crate::telemetry::row::Row;

const RATE_HZ: f64 = 1000.0;

/// Returns a source of white noise with a variance of 1/3.
fn noise(seed: u64) -> impl FnMut() -> f64 {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    move || random.random_range(-1.0..1.0)
}

/// Returns the spectrum of a signal. `value` is given the time in seconds.
fn spectrum(
    window: usize,
    [frames, channels]: [usize; 2],
    threads: usize,
    mut value: impl FnMut(f64) -> f64,
) -> Spectrum {
    let transform = Transform::new(window);
    let mut welch = Welch::new(&transform, channels, threads).unwrap();
    for frame in 0..frames {
        welch.add(&(0..channels).map(|_| value(frame as f64 / RATE_HZ) as f32).collect::<Vec<_>>());
    }
    welch.finish()
}

fn variance(spectrum: &Spectrum) -> f64 {
    let bins = spectrum.density(RATE_HZ);
    bins.iter().map(|[_, density]| density * bins[1][0]).sum()
}

/// Analyses turns in which two slopes and two actuators all take the turn's value. The limits are -1 and 1.
fn pass(turns: impl IntoIterator<Item = (Row, f32)>) -> Sums {
    let rig = AnalysedRig {
        rate_hz: RATE_HZ,
        camera: String::new(),
        mirror: String::new(),
        frame: FrameFormat { width: 2, height: 2, pixel: PixelType::U16 },
        sensor: SensorKind::ShackHartmann,
        slopes: 2,
        actuators: 2,
        parts: None,
        is_mixed: false,
        sites: vec![[0.5, 0.5]],
        positions: None,
    };
    let transform = Transform::new(16);
    let mut pass = Pass::new(&rig, &transform, 1).unwrap();
    for (row, value) in turns {
        pass.add(
            &SegmentTurn {
                row,
                parts: Default::default(),
                slopes: &[value; 2],
                flux: &[7.0],
                command: &[value; 2],
            },
            &[-1.0; 2],
            &[1.0; 2],
        );
    }
    pass.finish().1
}

fn row(tick: u64, frame: u64) -> Row {
    Row {
        tick,
        frame,
        skipped: 0,
        fate: Fate::Measured,
        mode: Mode::Closed,
        start_ns: Some(500),
        sent_ns: Some(1500),
    }
}

#[test]
fn the_density_integrates_to_the_variance_without_the_mean() {
    let sine = spectrum(200, [1000, 3], 1, |time_s| 40.0 + 3.0 * (TAU * 125.0 * time_s).sin());
    assert_eq!(sine.windows, 9);
    assert!((variance(&sine) / 4.5 - 1.0).abs() < 1e-5, "{}", variance(&sine));
    let mut noise = noise(1);
    let white = variance(&spectrum(256, [4096, 33], 1, |_| noise()));
    assert!((white * 3.0 - 1.0).abs() < 0.02, "{white}");
}

#[test]
fn a_sine_in_noise_is_one_line_with_its_frequency_and_rms() {
    for frequency_hz in [47.3, 125.0, 126.0, 480.9] {
        let mut noise = noise(2);
        let value = |time_s: f64| 0.5 * SQRT_2 * (TAU * frequency_hz * time_s).sin() + 0.3 * noise();
        let found = lines::find(&spectrum(512, [8192, 2], 1, value), RATE_HZ);
        assert_eq!(found.len(), 1, "{found:?}");
        assert!(
            (found[0].frequency_hz - frequency_hz).abs() < 0.05 && (found[0].rms - 0.5).abs() < 0.01,
            "{found:?}"
        );
    }
}

#[test]
fn white_noise_a_random_walk_and_a_constant_have_no_line() {
    for (seed, frames) in (0..30).zip([256, 1024, 8192].into_iter().cycle()) {
        let (mut noise, mut walk) = (noise(seed), 0.0);
        let white = spectrum(256, [frames, 1], 1, |_| noise());
        let red = spectrum(256, [frames, 1], 1, |_| {
            walk += noise();
            walk
        });
        assert_eq!([white, red].map(|spectrum| lines::find(&spectrum, RATE_HZ)), [[], []], "seed {seed}");
    }
    assert_eq!(lines::find(&spectrum(256, [256, 1], 1, |_| 0.3), RATE_HZ), []);
}

#[test]
fn a_spectrum_has_the_same_bits_on_any_number_of_threads() {
    let [one, three] = [1, 3].map(|threads| {
        let mut noise = noise(3);
        spectrum(1024, [1536, 401], threads, |_| noise())
    });
    assert_eq!(one, three);
}

#[test]
fn no_window_spans_a_break_of_any_kind() {
    let unmeasured = |fate, frame| vec![(Row { fate, ..row(24, frame) }, 0.0), (row(25, frame + 1), 5.0)];
    let breaks = [
        vec![(Row { skipped: 2, ..row(24, 26) }, 5.0)],
        vec![(row(40, 40), 5.0)],
        unmeasured(Fate::Torn, 24),
        unmeasured(Fate::Unanswered, 24),
        unmeasured(Fate::Silent, 23),
        vec![(row(24, 24), f32::NAN), (row(25, 25), 5.0)],
    ];
    for middle in breaks {
        // The value steps at the break, so only a window across it could have any power.
        let Row { tick, frame, .. } = middle.last().unwrap().0;
        let after = (1..24).map(|step| (row(tick + step, frame + step), 5.0));
        let sums = pass((0..24).map(|at| (row(at, at), 0.0)).chain(middle).chain(after));
        assert_eq!((sums.census.frames, sums.census.breaks), (48, 1));
        assert_eq!(
            sums.main().spectra.clone().map(|spectrum| (spectrum.windows, variance(&spectrum))),
            [(4, 0.0); 2]
        );
    }
}

#[test]
fn only_measured_frames_count_towards_the_figures() {
    let torn = Row { fate: Fate::Torn, skipped: 3, ..row(4, 7) };
    let blind = Row { fate: Fate::Blind, start_ns: None, ..row(5, 7) };
    let measured = (0..).zip([1.0, 1.0, -1.0, 0.0]).map(|(at, value)| (row(at, at), value));
    let sums = pass(measured.chain([(torn, 1.0), (blind, 1.0)]));
    assert_eq!(sums.census, FrameCensus { frames: 4, skipped: 3, torn: 1, ..FrameCensus::default() });
    assert_eq!(sums.saturation().collect::<Vec<_>>(), [[0.25, 0.5]; 2]);
    assert_eq!(sums.mean_flux().collect::<Vec<_>>(), [7.0]);
    let figures = sums.figures(RATE_HZ);
    assert_eq!((figures.residual_rms, figures.latency_us.unwrap().max), (Some(0.75f64.sqrt()), 1.0));
}

#[test]
fn a_long_trace_is_bounded_and_keeps_its_spike_and_its_gap() {
    let mut trace = Trace::default();
    (0..100_000)
        .filter(|at| !(256..512).contains(at))
        .for_each(|at| trace.add(at, if at == 600 { 81.0 } else { 4.0 }));
    let points: Vec<_> = trace.points(RATE_HZ).collect();
    assert_eq!((points.len(), points[0].rms, points[1].frames), (391, 2.0, 0));
    assert_eq!((points[2].time_s, points[2].peak), (0.512, 9.0));
}

#[test]
fn the_spread_of_unequal_traces_is_over_those_that_still_run() {
    let traces = [(1024, 1.0), (100, 9.0), (600, 4.0)].map(|(frames, mean_square)| {
        let mut trace = Trace::default();
        (0..frames).for_each(|at| trace.add(at, mean_square));
        trace
    });
    let spread = spread(traces.iter(), RATE_HZ);
    assert_eq!((spread[49], spread[511]), ((0.098, [1.0, 2.0, 3.0]), (1.022, [1.0; 3])));
}

#[test]
fn pooled_latencies_have_the_percentiles_of_all_their_frames() {
    let [mut early, mut late] = [(); 2].map(|()| Durations::default());
    (1..=1000).for_each(|ns| if ns <= 900 { early.add(ns) } else { late.add(ns) });
    early.merge(&late);
    let percentiles = early.percentiles();
    assert_eq!([percentiles.p50, percentiles.p99, percentiles.max], [0.5, 0.99, 1.0]);
    let bars = early.bars(20);
    assert_eq!((bars.len(), bars.iter().map(|bar| bar.frames).sum()), (61, 1000u64));
}
