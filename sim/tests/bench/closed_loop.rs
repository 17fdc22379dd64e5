//! A controller that sees only the frames improves the true wavefront.

use strehl_sim::{Design, Light, Spots};

use crate::controller::SimpleController;
use crate::rig::{DrivenBench, assert_near, crooked, pyramid, small};

/// Fitting leaves `0.23 (pitch/r0)^(5/3)` square radians. Interpolating the screens takes up to a third
/// off that; aliasing and lag add to it.
fn assert_closes(design: &Design) {
    let mut rig = DrivenBench::new(design, Light::Star);
    SimpleController::calibrated(design).run(&mut rig, 200);
    let score = rig.bench.panel.score().unwrap();
    let r0_m = design.r0_m * (design.science_wavelength_nm / 500.0).powf(1.2);
    let pitch_m = design.diameter_m / (design.actuators_across - 1) as f64;
    assert!(score.open < 0.2, "{score:?}");
    assert_near(-score.closed.ln() / (pitch_m / r0_m).powf(5.0 / 3.0), 0.3, 0.15);
    let marechal =
        (-(std::f64::consts::TAU * score.closed_rms_nm / design.science_wavelength_nm).powi(2)).exp();
    assert_near(score.closed, marechal, 0.01);
    assert_near(score.latest, score.closed, 0.03);
}

#[test]
fn the_default_bench_closes_with_diffractive_spots() {
    assert_closes(&Design::default());
}

#[test]
fn the_default_bench_closes_with_gaussian_spots() {
    assert_closes(&Design { spots: Spots::Gaussian, seed: 2, ..Design::default() });
}

/// The dead actuators, the rim that the shifted mirror leaves bare and the longer delay each cost a little.
#[test]
fn a_crooked_bench_closes_nearly_as_well() {
    let design = crooked(Spots::Diffractive);
    let mut rig = DrivenBench::new(&design, Light::Star);
    SimpleController::calibrated(&design).run(&mut rig, 120);
    let score = rig.bench.panel.score().unwrap();
    // Fitting alone would leave 0.93.
    assert!(score.open < 0.2 && (0.83..0.93).contains(&score.closed), "{score:?}");
}

#[test]
fn a_pyramid_closes() {
    assert_closes(&pyramid());
}

#[test]
fn a_flat_mirror_improves_nothing_and_only_the_star_is_scored() {
    let mut rig = DrivenBench::new(&small(Spots::Gaussian), Light::Lamp);
    rig.frame();
    assert_eq!(rig.bench.panel.score(), None);
    rig.bench.panel.set_light(Light::Star);
    rig.frames(120);
    let score = rig.bench.panel.score().unwrap();
    assert_eq!((score.closed, score.closed_rms_nm), (score.open, score.open_rms_nm));
}
