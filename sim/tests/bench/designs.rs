//! Layouts, and designs that must be refused.

use strehl_sim::{Bench, Design, Light, SensorKind, Sites, Spots, Timing};

use crate::rig::{DrivenBench, PERIOD, pyramid, small};

#[test]
fn the_default_layout_is_a_symmetric_annulus_in_row_major_order() {
    let layout = Design::default().layout().unwrap();
    let Sites::Windows(windows) = layout.sites else { panic!("not windows") };
    assert_eq!((layout.format.bytes(), windows.len(), layout.positions.len()), (2 * 128 * 128, 204, 228));
    assert!(windows.is_sorted_by_key(|[x, y, ..]| (y, x)) && !windows.contains(&[56, 56, 8, 8]));
    assert!(windows.iter().all(|&[x, y, ..]| windows.contains(&[120 - y, x, 8, 8])));
    assert!(layout.positions.iter().all(|&[x, y]| layout.positions.contains(&[16.0 - y, x])));
}

#[test]
fn a_pyramids_pupils_are_centred_in_the_quadrants() {
    let Sites::Pupils(points) = pyramid().layout().unwrap().sites else { panic!("not pupils") };
    let centre = |image: usize| {
        let sum = |part: fn(u32) -> u32| points.iter().map(|point| part(point[image])).sum::<u32>();
        [sum(|at| at % 64), sum(|at| at / 64)].map(|sum| f64::from(sum) / 432.0)
    };
    assert_eq!([0, 1, 2, 3].map(centre), [[15.5, 15.5], [47.5, 15.5], [15.5, 47.5], [47.5, 47.5]]);
}

#[test]
fn the_largest_design_can_be_laid_out() {
    let design = Design {
        diameter_m: 39.0,
        frame_px: 4096,
        windows_across: 256,
        windows: 65_536,
        samples_per_window: Some(4),
        pixel_lambda_over_d: 0.25,
        actuators_across: 257,
        actuators: 65_536,
        ..Design::default()
    };
    assert_eq!(design.layout().unwrap().positions.len(), 65_536);
}

#[track_caller]
fn assert_refused(key: &str, design: &Design) {
    assert_eq!(design.layout().unwrap_err().key, key);
    assert_eq!(Bench::new(design, PERIOD, Timing::Lockstep).err().unwrap().key, key);
}

/// Sets each of the keys to each of the values in turn.
macro_rules! refuses {
    ($values:expr => $($key:ident),+) => {
        $(for value in $values {
            assert_refused(stringify!($key), &Design { $key: value, ..Design::default() });
        })+
    };
}

#[test]
fn a_bad_value_is_refused_by_its_key() {
    refuses!([f64::NAN, f64::INFINITY, -1.0, 0.0, 1e300] =>
        diameter_m, science_wavelength_nm, sensor_wavelength_nm, pixel_lambda_over_d, stroke_um, coupling,
        delay_frames, r0_m, outer_scale_m, photons_per_window, counts_per_electron);
    refuses!([f64::NAN, -1.0, 1e300] =>
        obscuration, modulation_lambda_over_d, sensor_aberration_nm, read_noise_e, dark_counts,
        dark_rms_counts, flat_rms, science_aberration_nm, hot_pixel_counts);
    refuses!([f64::NAN, -400.0, 1e300] => lenslet_rotation_deg, mirror_rotation_deg);
    refuses!([f64::NAN, 1.9, 1e300].map(Some) => lenslet_pitch_px);
    refuses!([[0.0, f64::NAN], [1e300, 0.0]] => lenslet_shift_px, mirror_shift_pitches);
    refuses!([vec![3, 228]] => dead_actuators);
    refuses!([2000, usize::MAX] => hot_pixels);
    refuses!([0, 65_537, usize::MAX] =>
        frame_px, windows_across, windows, actuators_across, actuators);
    refuses!([290] => windows, actuators);
    refuses!([31, 4096, 4097] => frame_px);
    refuses!([0, 5, 200, usize::MAX].map(Some) => samples_per_window);
    refuses!([vec![], vec![1.0; 17], vec![1.0, f64::NAN, 1.0]] => layer_weights, wind_m_per_s, wind_deg);
}

#[test]
fn sizes_that_do_not_fit_together_or_in_memory_are_refused() {
    assert_refused("frame_px", &Design { lenslet_pitch_px: Some(8.2), ..Design::default() });
    assert_refused("frame_px", &Design { lenslet_shift_px: [0.0, -0.6], ..Design::default() });
    assert_refused(
        "lenslet_rotation_deg",
        &Design { frame_px: 32, lenslet_rotation_deg: 1.0, ..Design::default() },
    );
    assert_refused("frame_px", &Design { frame_px: 47, ..pyramid() });
    assert_refused("frame_px", &Design { frame_px: 4096, ..pyramid() });
    assert_refused("modulation_lambda_over_d", &Design { modulation_lambda_over_d: 13.0, ..pyramid() });
    assert_refused("outer_scale_m", &Design { diameter_m: 0.001, outer_scale_m: 1000.0, ..pyramid() });
    let [layer_weights, wind_m_per_s, wind_deg] = [(); 3].map(|()| vec![1.0; 16]);
    let hungry = Design { outer_scale_m: 100.0, layer_weights, wind_m_per_s, wind_deg, ..Design::default() };
    assert_refused("layer_weights", &hungry);
}

#[test]
fn odd_and_extreme_designs_give_finite_frames_and_scores() {
    let extreme = |spots| Design {
        r0_m: 0.001,
        outer_scale_m: 0.5,
        obscuration: 0.8,
        photons_per_window: 1e9,
        stroke_um: 100.0,
        pixel: strehl_hw::PixelType::F32,
        ..small(spots)
    };
    for base in [
        extreme(Spots::Diffractive),
        extreme(Spots::Gaussian),
        Design { sensor: SensorKind::Pyramid, modulation_lambda_over_d: 0.0, ..extreme(Spots::Auto) },
    ] {
        for (frame_px, windows_across, actuators_across) in
            [(2, 1, 2), (17, 3, 100), (37, 7, 3), (61, 1, 5), (23, 11, 12)]
        {
            let (windows, actuators) = (windows_across * windows_across, actuators_across + 1);
            let design =
                Design { frame_px, windows_across, windows, actuators_across, actuators, ..base.clone() };
            let mut rig = DrivenBench::new(&design, Light::Star);
            rig.bend(|[x, y]| 1e30 * (x - y));
            assert!(rig.frames(3).concat().iter().all(|pixel| pixel.is_finite()), "{design:?}");
            assert!(rig.bench.panel.score().unwrap().closed_rms_nm.is_finite(), "{design:?}");
        }
    }
}
