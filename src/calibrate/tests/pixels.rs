use super::*;
use crate::calibrate::{FlatField, MeanFrame, Outcome, dark_outcome, flat_field_outcome};
use crate::config::SensorMethod::{Correlation, Gravity};
use crate::pipeline::Stamp;
use crate::telemetry::Cube;

const SQUARE: FrameFormat = FrameFormat { width: 40, height: 40, pixel: PixelType::U16 };

/// A mean of 100 frames with a noise of 4 counts, and a pattern of 3 on top of `level`.
fn frame(level: impl Fn(usize, usize) -> f32) -> MeanFrame {
    let mut random = random(4);
    let mean = (0..1600).map(|index| level(index % 40, index / 40) + 3.0 * normal(&mut random)).collect();
    MeanFrame { last: Vec::new(), format: SQUARE, frames: 100, mean, noise: vec![4.0; 1600] }
}

fn counts(outcome: &Outcome) -> [u64; 4] {
    ["hot", "noisy", "stuck", "blind"]
        .map(|kind| outcome.figures[&format!("{kind}_pixels")].as_u64().unwrap())
}

#[test]
fn a_dark_names_bad_pixels_but_not_a_bright_column_or_amplifier() {
    let mut dark =
        frame(|x, y| 100.0 + if x == 7 { 300.0 } else { 0.0 } + if x >= 20 && y >= 20 { 500.0 } else { 0.0 });
    dark.mean[90] = 900.0;
    dark.mean[91] = 400.0;
    dark.mean[200] = f32::NAN;
    dark.noise[300] = 50.0;
    dark.noise[400] = 0.0;
    let outcome = dark_outcome(dark, None, Gravity, Stamp::default());
    assert_eq!((outcome.is_good(), counts(&outcome)), (true, [2, 1, 2, 0]));
}

#[test]
fn frames_of_spots_or_pupils_are_neither_a_dark_nor_a_flat_field() {
    for case in ["sh16", "pyr"] {
        let mean = |name: &str| {
            let cube = Cube::open(format!("tests/data/{case}/{name}.fits").as_ref()).unwrap();
            Viewer::new(&mut SteppedCamera::new(cube, Delivery::default()).unwrap())
                .mean(1, &mut |_, _| ())
                .unwrap()
        };
        assert!(
            dark_outcome(mean("frames"), None, Gravity, Stamp::default()).faults[0]
                .contains("spots or pupils")
        );
        assert!(dark_outcome(mean("dark"), None, Gravity, Stamp::default()).is_good());
        assert!(
            !flat_field_outcome(&mean("frames"), &mean("dark").mean, None, Gravity, Stamp::default())
                .is_good()
        );
    }
}

#[test]
fn a_flat_field_evens_out_the_response_and_gives_a_blind_pixel_nothing() {
    let (mut lit, dark) = (frame(|x, _| 1100.0 + 5.0 * x as f32), [100.0; 1600]);
    lit.mean[5] = 130.0;
    let factors = FlatField::new(&lit.mean, &dark, Gravity).factors;
    let evened = |index: usize| (lit.mean[index] - 100.0) * factors[index];
    assert!((0..1600).all(|index| (evened(index) - if index == 5 { 0.0 } else { 1097.5 }).abs() < 0.5));
    let outcome = flat_field_outcome(&lit, &dark, None, Gravity, Stamp::default());
    assert_eq!((outcome.is_good(), counts(&outcome)), (true, [0, 0, 0, 1]));
    assert!(
        flat_field_outcome(&frame(|_, _| 100.0), &dark, None, Gravity, Stamp::default()).faults[0]
            .contains("too little light")
    );
}

#[test]
fn a_sensor_that_correlates_loses_only_the_pixels_that_show_nothing() {
    let mut dark = frame(|_, _| 100.0);
    (dark.mean[90], dark.noise[300]) = (900.0, 50.0);
    (dark.mean[400], dark.noise[400]) = (65535.0, 0.0);
    let outcome = dark_outcome(dark, None, Correlation, Stamp::default());
    assert_eq!((outcome.is_good(), counts(&outcome)), (true, [0, 0, 1, 0]));

    let is_gap = |x: usize, y: usize| x % 10 == 9 || y % 10 == 9 || x + y < 6;
    let mut lit = frame(|x, y| if is_gap(x, y) { 100.0 } else { 1100.0 - 20.0 * (x % 10) as f32 });
    lit.mean[40 * 14 + 14] = 100.0;
    let outcome = |method| flat_field_outcome(&lit, &[100.0; 1600], None, method, Stamp::default());
    assert!(outcome(Correlation).is_good() && !outcome(Gravity).is_good());
    let factors = FlatField::new(&lit.mean, &[100.0; 1600], Correlation).factors;
    assert!((0..1600).all(|at| (factors[at] == 0.0) == (is_gap(at % 40, at / 40) || at == 40 * 14 + 14)));
    assert!(dark_outcome(frame(|_, _| 100.0), Some(factors), Correlation, Stamp::default()).is_good());
    let unlit = flat_field_outcome(&frame(|_, _| 100.0), &[100.0; 1600], None, Correlation, Stamp::default());
    assert!(unlit.faults[0].contains("too little light"));
}
