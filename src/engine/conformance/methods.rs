//! What every engine must do with the methods `brightest` and `correlation`.

use super::*;
use crate::pipeline::{Correlation, Search};
use crate::testing::Texture;

pub fn brightest_pixels_match_the_reference(make: &Make) {
    for seed in 0..12 {
        let rig = RandomRig { faint: true, pyramid: false, sites: 70, ..RandomRig::new(seed) };
        let plan = rig.plan();
        let brightest_pixels = Some([1, 4, 30, 255][seed as usize / 3]);
        let weighting =
            Weighting { brightest_pixels, ..plan.sensor().estimator.weighting().unwrap().clone() };
        let sensor =
            SensorPlan { estimator: Estimator::WeightedGravity(weighting.into()), ..plan.sensor().clone() };
        EngineTrial::of(make, rig, plan.with_sensor(sensor), 1 + seed as usize % 3).steps(2);
    }
}

pub fn only_the_brightest_pixels_count(make: &Make) {
    let sensor = |format| {
        let geometry =
            Geometry::new(format, Readout::TopDown, Sites::Windows(vec![[0, 0, 4, 1], [4, 0, 2, 1]]));
        let weighting = Weighting { weights: vec![1.0; 6], peak_fraction: 0.0, brightest_pixels: Some(2) };
        SensorPlan {
            estimator: Estimator::WeightedGravity(weighting.into()),
            ..SensorPlan::plain(geometry.unwrap())
        }
    };
    // The first window becomes 0, 0, 30, 10. The second has no third pixel, and so loses nothing.
    assert_eq!(signal_of(make, false, 2, sensor, [9, 20, 50, 30, 10, 30]), [0.75, 0.25, 0.0, 0.0]);
}

fn with_scene(search: Search, light: impl Fn(f64, f64) -> f64) -> Estimator {
    let scene = (0..search.width * search.height)
        .map(|at| light((at % search.width) as f64, (at / search.width) as f64) as f32);
    Estimator::Correlation(Correlation::new(search, scene.collect()).unwrap().into())
}

/// A trial whose windows lie in rows of five, and fill the frame.
fn correlating(make: &Make, rig: RandomRig, search: Search, texture: &Texture) -> EngineTrial {
    let rig = RandomRig {
        width: 5 * search.width,
        height: rig.sites.div_ceil(5) * search.height,
        pyramid: false,
        ..rig
    };
    let window = |site: usize| {
        [site % 5 * search.width, site / 5 * search.height, search.width, search.height].map(|px| px as u32)
    };
    let geometry =
        Geometry::new(rig.format(), rig.readout, Sites::Windows((0..rig.sites).map(window).collect()));
    let estimator = with_scene(search, |x, y| texture.at(x, y));
    EngineTrial::of(
        make,
        rig,
        rig.plan().with_sensor(SensorPlan { estimator, ..SensorPlan::plain(geometry.unwrap()) }),
        1 + rig.seed as usize % 4,
    )
}

/// A frame with this light, given a window's number and a place in it.
fn frame_of(trial: &EngineTrial, search: Search, mut light: impl FnMut(usize, f64, f64) -> f64) -> Vec<u8> {
    let pixel = |index: usize| {
        let (x, y) = (index % trial.rig.width, index / trial.rig.width);
        let value = light(
            y / search.height * 5 + x / search.width,
            (x % search.width) as f64,
            (y % search.height) as f64,
        );
        match trial.rig.pixel {
            PixelType::U8 => vec![(100.0 * value) as u8],
            PixelType::U16 | PixelType::I16 => ((9000.0 * value) as u16).to_ne_bytes().into(),
            PixelType::F32 => (value as f32).to_ne_bytes().into(),
        }
    };
    (0..trial.rig.format().pixels()).flat_map(pixel).collect()
}

const SEARCH: Search =
    Search { width: 20, height: 20, reach_px: 3, contrast_floor: 0.002, correlation_floor: 0.35 };

pub fn correlations_match_the_reference(make: &Make) {
    for (seed, (width, height, reach_px)) in
        [(20, 20, 3), (16, 24, 2), (27, 22, 5), (13, 12, 1), (110, 100, 4)].into_iter().enumerate()
    {
        let (search, texture) =
            (Search { width, height, reach_px, ..SEARCH }, Texture::new(seed as u64, 0.1));
        let sites = [25, 17, 7, 40, 2][seed];
        let mut trial =
            correlating(make, RandomRig { sites, ..RandomRig::new(seed as u64) }, search, &texture);
        let (mut random, most_px) = (random(seed as u64), reach_px as f64 - 0.7);
        let shifts: Vec<_> =
            (0..50).map(|_| [(); 2].map(|()| random.random_range(-most_px..most_px))).collect();
        let light = |site: usize, x, y| {
            texture.at(x - shifts[site][0], y - shifts[site][1]) * (0.5 + site as f64 / 40.0)
        };
        let slopes = trial.step_on(&frame_of(&trial, search, light));
        for (index, slope) in slopes.into_iter().enumerate() {
            let shift = shifts[index % sites][index / sites];
            assert!(
                (f64::from(slope) - shift).abs() < 2.0 / width.min(27) as f64,
                "{slope} for a shift of {shift}, with {search:?}"
            );
        }
        trial.steps(2);
    }
}

pub fn a_new_scene_is_used_from_the_next_frame(make: &Make) {
    let texture = Texture::new(2, 0.1);
    let mut trial = correlating(make, RandomRig { sites: 10, ..RandomRig::new(3) }, SEARCH, &texture);
    let pixels = frame_of(&trial, SEARCH, |_, x, y| texture.at(x, y));
    for shift_px in [1.0, -2.0, 0.0] {
        let estimator = with_scene(SEARCH, |x, y| texture.at(x + f64::from(shift_px), y));
        trial.adopt(trial.plan.with_sensor(SensorPlan { estimator, ..trial.plan.sensor().clone() }));
        let slopes = trial.step_on(&pixels);
        assert!(slopes[..10].iter().all(|x| (x - shift_px).abs() < 0.1), "{slopes:?} for {shift_px}");
    }
}

pub fn a_window_that_shows_no_clear_shift_is_unlit(make: &Make) {
    let (texture, mut random) = (Texture::new(1, 0.05), random(1));
    let mut trial = correlating(make, RandomRig { sites: 10, ..RandomRig::new(3) }, SEARCH, &texture);
    let light = |site, x, y| match site {
        0 => 0.0,
        1 => 1.0,
        2 => 1.0 + 0.02 * texture.at(x - 1.0, y),
        3 => random.random_range(0.9..1.1),
        4 => texture.at(x - 2.8, y),
        5 => texture.at(x, y + 3.3),
        6 => f64::INFINITY,
        7 => f64::NAN,
        8 => 1e-20 * texture.at(x - 1.0, y),
        _ => 1e20 * texture.at(x - 1.0, y),
    };
    let slopes = trial.step_on(&frame_of(&trial, SEARCH, light));
    assert_eq!([&slopes[..8], &slopes[10..18]], [[0.0; 8]; 2]);
    assert!(slopes[8..10].iter().all(|x| (x - 1.0).abs() < 0.05), "{slopes:?}");
}
