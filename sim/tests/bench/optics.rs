//! What each sensor makes of a known wavefront.

use std::f64::consts::PI;

use strehl_sim::{Design, Light, Spots};

use crate::rig::{DrivenBench, assert_near, ideal, pyramid, small};

/// The mean signal within half the pupil's radius, when the mirror tilts the wavefront by
/// `waves_per_pitch` along x and y.
fn signal_of_tilt(design: Design, waves_per_pitch: [f64; 2]) -> [f64; 2] {
    let design = ideal(Design { actuators: design.actuators_across.pow(2), obscuration: 0.0, ..design });
    // Gaussians on a unit grid sum to pi / ln(1 / coupling), and reproduce a plane with that gain.
    let unit_waves = design.stroke_um * PI / -design.coupling.ln() * 1000.0 / design.sensor_wavelength_nm;
    let middle = (design.actuators_across - 1) as f32 / 2.0;
    let [tip, tilt] = waves_per_pitch.map(|waves| (waves / unit_waves) as f32);
    let across = design.windows_across;
    let mut rig = DrivenBench::new(
        &Design { windows: (across * across * 3 / 16).next_multiple_of(4), ..design },
        Light::Lamp,
    );
    rig.bend(|[x, y]| tip * (x - middle) + tilt * (y - middle));
    let frame = rig.frame();
    let signals = rig.signals(&frame);
    [0, 1].map(|axis| signals.iter().map(|signal| signal[axis]).sum::<f64>() / signals.len() as f64)
}

/// Tilts in waves per pitch. A lenslet is one pitch wide, so that is lambda/d, and a pixel is 0.75 of it.
const TILTS: [[f64; 2]; 2] = [[0.05, -0.2], [-0.5, 0.9]];

#[test]
fn a_gaussian_spot_moves_by_the_tilt() {
    for tilt in TILTS {
        let centroid = signal_of_tilt(small(Spots::Gaussian), tilt);
        (0..2).for_each(|axis| assert_near(centroid[axis] * 0.75 / tilt[axis], 1.0, 0.01));
    }
}

#[test]
fn a_diffractive_spot_has_the_centroid_of_a_tilted_spot_cut_off_by_its_window() {
    let theory_px = |tilt: f64| {
        let (mut light, mut moment) = (0.0, 0.0);
        for px in (0..800).map(|step| (f64::from(step) + 0.5) / 100.0 - 4.0) {
            let angle = PI * (0.75 * px - tilt);
            light += (angle.sin() / angle).powi(2);
            moment += (angle.sin() / angle).powi(2) * (px.floor() + 0.5);
        }
        moment / light
    };
    for tilt in TILTS {
        let centroid =
            signal_of_tilt(Design { samples_per_window: Some(32), ..small(Spots::Diffractive) }, tilt);
        // The model sums two angles in each pixel where the theory integrates, which costs about 1%.
        (0..2).for_each(|axis| assert_near(centroid[axis] / theory_px(tilt[axis]), 1.0, 0.02));
    }
}

#[test]
fn the_two_spot_models_have_nearly_the_same_gain() {
    for tilt in TILTS {
        let [exact, fast] =
            [Spots::Diffractive, Spots::Gaussian].map(|spots| signal_of_tilt(small(spots), tilt));
        (0..2).for_each(|axis| assert_near(exact[axis] / fast[axis], 1.0, 0.08));
    }
}

#[test]
fn a_diffractive_spot_is_the_square_of_a_sinc() {
    let design =
        Design { samples_per_window: Some(32), pixel_lambda_over_d: 0.4, ..small(Spots::Diffractive) };
    let frame = DrivenBench::new(&ideal(design), Light::Lamp).frame();
    let share = |pixel: usize| {
        let angle = PI * 0.4 * (pixel as f64 - 3.5);
        0.4 * (angle.sin() / angle).powi(2)
    };
    for (x, y) in (0..8).flat_map(|y| (0..8).map(move |x| (x, y))) {
        assert_near(frame[(24 + y) * 64 + 32 + x], 8000.0 * share(x) * share(y), 1.0);
    }
}

/// In geometrical optics the signal is `2/pi asin(tilt / modulation)`.
#[test]
fn a_pyramids_signal_follows_the_tilt_over_the_modulation() {
    for modulation in [3.0, 6.0] {
        // Ten pitches span the pupil, so a tenth of a wave per pitch is one lambda/D.
        let design = Design { modulation_lambda_over_d: modulation, ..pyramid() };
        let signal = signal_of_tilt(design, [0.05, -0.1]);
        for (signal, tilt) in signal.into_iter().zip([0.5, -1.0]) {
            assert_near(signal / (2.0 / PI * (tilt / modulation).asin()), 1.0, 0.15);
        }
    }
}

#[test]
fn a_pyramid_conserves_light_and_shares_a_plane_wave_equally() {
    let mut rig = DrivenBench::new(&ideal(pyramid()), Light::Lamp);
    let frame = rig.frame();
    let pupil_px = PI * 12.0 * 12.0 * (1.0 - 0.2 * 0.2);
    assert_near(frame.iter().sum::<f64>() / 8000.0 / pupil_px, 1.0, 0.01);
    let signals = rig.signals(&frame);
    (0..2).for_each(|axis| assert_near(signals.iter().map(|signal| signal[axis]).sum(), 0.0, 1e-3));
}

#[test]
fn a_lamp_frame_depends_on_the_mirror_and_not_on_what_came_before() {
    for design in [small(Spots::Diffractive), small(Spots::Gaussian), pyramid()] {
        let design = Design { delay_frames: 1.0, ..design };
        let poke = |place: [f32; 2]| move |at| if at == place { 0.02 } else { 0.0 };
        let [mut fresh, mut used] = [Light::Lamp, Light::Star].map(|light| DrivenBench::new(&design, light));
        used.bend(poke([2.0, 3.0]));
        used.frame();
        used.bench.panel.set_light(Light::Lamp);
        for place in [[2.0, 3.0], [6.0, 4.0]] {
            used.bend(poke(place));
            fresh.bend(poke(place));
            assert!(used.frames(2) == vec![fresh.frame(); 2]);
            fresh = DrivenBench::new(&design, Light::Lamp);
        }
    }
}
