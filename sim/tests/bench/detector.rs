//! Noise and fixed patterns.

use strehl_hw::PixelType;
use strehl_sim::{Design, Light, Spots};

use crate::rig::{DrivenBench, assert_near, ideal, small};

const MODELS: [Spots; 2] = [Spots::Diffractive, Spots::Gaussian];

fn mean_and_variance(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64)
}

#[test]
fn the_variance_is_the_photons_plus_the_read_noise_squared() {
    for spots in MODELS {
        // The detector has 4 counts an electron, and 1.5 electrons of read noise.
        for (light, counts) in [(Light::Off, 0.0), (Light::Flat, 3000.0)] {
            let frames = DrivenBench::new(&ideal(small(spots)), light).frames(20);
            let (mean, variance) = mean_and_variance(&frames.concat());
            let expected = 16.0 * (counts / 4.0 + 1.5 * 1.5);
            assert_near(mean, counts, 0.02 * f64::sqrt(expected));
            assert_near(variance / expected, 1.0, 0.03);
            let change: Vec<_> = frames[0].iter().zip(&frames[1]).map(|(a, b)| a - b).collect();
            assert_near(mean_and_variance(&change).1 / expected, 2.0, 0.15);
        }
    }
}

#[test]
fn faint_light_arrives_as_whole_photons_by_poissons_law() {
    let design = Design { counts_per_electron: 1000.0, read_noise_e: 0.0, ..small(Spots::Diffractive) };
    let pixels = DrivenBench::new(&ideal(design), Light::Flat).frames(10).concat();
    for (photons, factorial) in [(0, 1.0), (1, 1.0), (3, 6.0), (6, 720.0)] {
        let seen = pixels.iter().filter(|&&counts| counts == f64::from(1000 * photons)).count();
        assert_near(seen as f64 / pixels.len() as f64, (-3f64).exp() * 3f64.powi(photons) / factorial, 0.007);
    }
}

#[test]
fn the_star_gives_its_photons_to_each_window() {
    let design = ideal(Design { r0_m: 100.0, ..small(Spots::Gaussian) });
    let frame = DrivenBench::new(&design, Light::Star).mean_frame(50);
    let window: f64 = (24..32).flat_map(|y| &frame[y * 64 + 32..][..8]).sum();
    assert_near(window / (2000.0 * 4.0), 1.0, 0.01);
}

#[test]
fn the_patterns_have_their_spread_and_depend_on_the_seed_alone() {
    let dark = |spots, seed| {
        DrivenBench::new(&Design { read_noise_e: 0.0, seed, ..small(spots) }, Light::Off).frame()
    };
    let (mean, variance) = mean_and_variance(&dark(Spots::Gaussian, 1));
    assert_near(mean, 100.0, 0.3);
    assert_near(variance.sqrt(), 5.0, 0.2);
    assert!(dark(Spots::Gaussian, 1) == dark(Spots::Diffractive, 1));
    assert!(dark(Spots::Gaussian, 1) != dark(Spots::Gaussian, 2));

    let flat = Design { flat_rms: 0.03, counts_per_electron: 0.001, ..ideal(small(Spots::Gaussian)) };
    let (mean, variance) = mean_and_variance(&DrivenBench::new(&flat, Light::Flat).frame());
    assert_near(variance.sqrt() / mean, 0.03, 0.0015);
}

#[test]
fn every_pixel_type_shows_the_same_picture() {
    let frame = |pixel| DrivenBench::new(&Design { pixel, ..small(Spots::Diffractive) }, Light::Lamp).frame();
    let exact = frame(PixelType::F32);
    for (pixel, step) in [(PixelType::U8, 16.0), (PixelType::U16, 1.0), (PixelType::I16, 1.0)] {
        frame(pixel)
            .iter()
            .zip(&exact)
            .for_each(|(raw, &counts)| assert_near(raw * step, counts, step / 2.0));
    }
}
