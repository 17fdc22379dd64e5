//! The star's image, and the aberration that only it has.

use std::f64::consts::{PI, TAU};

use strehl_sim::{Bench, Design, Fault, Light, Spots, Timing};

use crate::rig::{DrivenBench, PERIOD, assert_near, ideal, small};

fn still() -> Design {
    ideal(Design { turbulence: false, ..small(Spots::Gaussian) })
}

#[test]
fn in_still_air_the_star_is_an_airy_pattern() {
    let bessel_j1 = |x: f64| {
        let angles = (0..200).map(|step| (f64::from(step) + 0.5) * PI / 200.0);
        angles.map(|angle| (angle - x * angle.sin()).cos()).sum::<f64>() / 200.0
    };
    let mut rig = DrivenBench::new(&still(), Light::Star);
    rig.frame();
    let image = rig.bench.panel.star_image().unwrap();
    for (at, &pixel) in image.pixels.iter().enumerate() {
        let [x, y] =
            [at % image.side_px, at / image.side_px].map(|px| px as f64 - (image.side_px / 2) as f64);
        let angle = (PI * x.hypot(y) * image.lambda_over_d_per_px).max(1e-6);
        assert_near(pixel.into(), (2.0 * bessel_j1(angle) / angle).powi(2), 0.004);
    }
}

#[test]
fn a_tilt_moves_the_lamps_image_by_its_waves_across_the_pupil() {
    let design = Design { actuators: 81, ..still() };
    // Eight pitches span the pupil, and Gaussians on a unit grid sum to pi / ln(1 / coupling).
    let per_wave = (1.65 / 8.0 / (design.stroke_um * PI / -design.coupling.ln())) as f32;
    let mut rig = DrivenBench::new(&design, Light::Lamp);
    rig.bend(|[x, y]| per_wave * (1.0 * (x - 4.0) - 0.5 * (y - 4.0)));
    rig.frame();
    let pixels = rig.bench.panel.star_image().unwrap().pixels;
    let peak = (0..pixels.len()).max_by(|&a, &b| pixels[a].total_cmp(&pixels[b])).unwrap();
    assert_eq!([peak % 64, peak / 64], [32 + 2, 32 - 1]);
}

#[test]
fn the_images_centre_is_the_strehl_ratio_of_the_newest_frame() {
    for fault in [None, Some(Fault::WrongSign)] {
        let design = Design { turbulence: true, r0_m: 1.0, science_aberration_nm: 90.0, ..still() };
        let mut rig = DrivenBench::new(&Design { fault, fault_frame: 0, ..design }, Light::Off);
        rig.bend(|[x, _]| 0.002 * x);
        rig.frames(50);
        rig.bench.panel.set_light(Light::Star);
        rig.frame();
        let (score, image) = (rig.bench.panel.score().unwrap(), rig.bench.panel.star_image().unwrap());
        assert!((score.closed - score.open).abs() > 0.01, "{score:?}");
        assert_near(image.strehl(), score.closed, 1e-3);
    }
}

#[test]
fn there_is_an_image_only_of_a_point_source() {
    let mut rig =
        DrivenBench::new(&Design { fault: Some(Fault::LostLight), fault_frame: 1, ..still() }, Light::Star);
    assert_eq!(rig.bench.panel.star_image(), None);
    let seen = [Light::Star, Light::Off, Light::Lamp, Light::Flat, Light::Lamp, Light::Star].map(|light| {
        rig.bench.panel.set_light(light);
        rig.frame();
        rig.bench.panel.star_image().is_some()
    });
    assert_eq!(seen, [true, false, true, false, true, false]);
}

#[test]
fn the_science_aberration_costs_marechals_strehl_and_changes_no_pixel() {
    let [mut plain, mut blurred] = [0.0, 100.0].map(|science_aberration_nm| {
        DrivenBench::new(&Design { science_aberration_nm, ..still() }, Light::Star)
    });
    assert!(plain.frames(2) == blurred.frames(2));
    let score = blurred.bench.panel.score().unwrap();
    assert_near(score.closed_rms_nm, 100.0, 1.5);
    assert_near(score.closed, (-(TAU * 100.0 / 1650.0).powi(2)).exp(), 0.005);
}

#[test]
fn a_bench_starts_with_the_light_of_its_design() {
    let bench = Bench::new(&Design { light: Light::Lamp, ..still() }, PERIOD, Timing::Lockstep).unwrap();
    assert_eq!(bench.panel.light(), Light::Lamp);
}
