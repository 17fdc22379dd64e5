//! Synthetic frames. `real.rs` has the real ones.

mod real;
mod scene;

use scene::{DECOYS, PEAK, Scene, decoy, middle};

use super::{SpotHints, Spots, Symmetry, find};
use super::{Window, find_fields};
use crate::calibrate::image::painter::Painter;
use crate::calibrate::image::{Image, Point};

fn fault(scene: &Scene, seed: u64) -> Option<String> {
    let (frame, nodes) = scene.paint(seed);
    let fault = match find(&frame, &SpotHints::default()) {
        Ok(found) => scene.fault(&frame, &nodes, &found),
        Err(error) => Some(error.message),
    };
    fault.map(|fault| format!("seed {seed}: {fault} in {scene:?}"))
}

fn plain(hints: SpotHints) -> crate::error::Result<Spots> {
    find(&Scene::PLAIN.paint(0).0, &hints)
}

#[test]
fn random_lattices_are_found() {
    let faults: Vec<_> = (0..60).filter_map(|seed| fault(&Scene::random(seed, 200.0), seed)).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn lattices_at_the_ends_of_the_range_are_found() {
    let hexagonal = Scene { symmetry: Symmetry::Hexagonal, ..Scene::PLAIN };
    let scenes = [
        Scene { pitch_px: 3.0, sigma_px: 0.55, rotation_deg: 0.0, across: 30.0, ..Scene::PLAIN },
        Scene { pitch_px: 4.5, sigma_px: 0.3, rotation_deg: 0.0, across: 20.0, ..Scene::PLAIN },
        Scene { pitch_px: 3.7, sigma_px: 0.6, rotation_deg: -29.0, across: 20.0, ..hexagonal },
        Scene { pitch_px: 120.5, sigma_px: 2.0, across: 4.4, ..Scene::PLAIN },
        Scene { pitch_px: 20.0, sigma_px: 0.3, ..hexagonal },
        Scene { pitch_px: 20.0, sigma_px: 6.0, rotation_deg: 45.0, ..Scene::PLAIN },
        Scene { sigma_px: 1.5, full_well: 0.05, ..Scene::PLAIN },
        Scene { sigma_px: 1.8, noise: 0.15, ..Scene::PLAIN },
        Scene { across: 40.0, frame: [0.8, 0.12], ..Scene::PLAIN },
        Scene { across: 16.0, spider: 2.2, obscuration: 0.4, ..Scene::PLAIN },
        Scene { pitch_px: 16.0, defects: 0.01, background: -5.0, slope: 3.0, ..Scene::PLAIN },
    ];
    let faults: Vec<_> = scenes.iter().filter_map(|scene| fault(scene, 1)).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn frames_without_a_lattice_are_refused() {
    for seed in 0..5 * DECOYS {
        let refusal =
            find(&decoy(seed, 160.0), &SpotHints::default()).map(|found| found.lattice).unwrap_err();
        assert!(refusal.message.contains("no lattice"), "seed {seed}: {refusal}");
    }
    for value in [0.0, f32::NAN, f32::INFINITY, f32::MAX] {
        assert!(find(&Image::new(40, 9, vec![value; 360]), &SpotHints::default()).is_err());
    }
}

#[test]
fn spots_that_tile_the_frame_get_its_tiles_row_by_row() {
    let mut painter = Painter::new(0);
    painter.blank(24, 24);
    let tiles: Vec<_> = (0..16).map(|tile| [tile % 4 * 6, tile / 4 * 6, 6, 6]).collect();
    tiles.iter().for_each(|&tile| painter.spot(middle(tile), 0.9, PEAK));
    painter.noise(5.0);
    assert_eq!(find(&painter.frame, &SpotHints::default()).unwrap().windows, tiles);
}

#[test]
fn windows_follow_rows_that_an_aberration_bends() {
    let mut painter = Painter::new(0);
    painter.blank(260, 260);
    let nodes = (0..400).map(|node| Point::new(f64::from(node % 20) - 9.5, f64::from(node / 20) - 9.5));
    let coma = |node: Point| {
        Point::new(130.0, 130.0) + node * 11.0 + 0.06 * (2.0 * node.norm_sqr() + node * node) / 2.0
    };
    let places: Vec<_> = nodes.filter(|node| node.norm() < 10.0).map(coma).collect();
    places.iter().for_each(|&place| painter.spot(place, 1.2, PEAK));
    let found = find(&painter.frame, &SpotHints::default()).unwrap();
    assert_eq!(found.windows.len(), places.len());
    for (&window, place) in found.windows.iter().zip(places) {
        assert!((middle(window) - place).norm() < 3.0, "{window:?} for {place}");
    }
}

#[test]
fn threshold_is_three_sigma_above_the_background() {
    for background in [-0.4, 0.0, 2.0] {
        let (frame, _) = Scene { background, noise: 0.01, pitch_px: 16.0, ..Scene::PLAIN }.paint(0);
        for (hint, sigma) in [(None, 0.01 * PEAK), (Some(50.0), 50.0)] {
            let threshold =
                find(&frame, &SpotHints { noise: hint, ..SpotHints::default() }).unwrap().levels.threshold;
            assert!(
                (threshold - background * PEAK - 3.0 * sigma).abs() < 4.0,
                "{threshold} over {background}"
            );
        }
    }
}

#[test]
fn hints_choose_between_two_lattices() {
    let other = Scene {
        symmetry: Symmetry::Hexagonal,
        pitch_px: 13.0,
        across: 8.0,
        rotation_deg: 20.0,
        ..Scene::PLAIN
    };
    let (left, right) = (Scene::PLAIN.paint(0).0, other.paint(1).0);
    let both =
        Image::from_fn(2 * left.width + 30, left.height, |x, y| match x.checked_sub(left.width + 30) {
            None => left.at(x.min(left.width - 1), y),
            Some(x) => 0.5 * right.at(x, y),
        });
    let pitch_px =
        |hints: SpotHints| find(&both, &hints).map(|found| (found.lattice.pitch_px() * 10.0).round() / 10.0);
    assert_eq!(pitch_px(SpotHints::default()), Ok(10.4));
    assert_eq!(pitch_px(SpotHints { pitch_px: Some(14.0), ..SpotHints::default() }), Ok(13.0));
    assert_eq!(pitch_px(SpotHints { rotation_deg: Some(82.0), ..SpotHints::default() }), Ok(13.0));
    assert_eq!(pitch_px(SpotHints { symmetry: Some(Symmetry::Hexagonal), ..SpotHints::default() }), Ok(13.0));
    let refusal = pitch_px(SpotHints { pitch_px: Some(7.0), ..SpotHints::default() }).unwrap_err();
    assert!(refusal.message.contains("agrees with the hints"));
}

#[test]
fn least_flux_parts_dim_spots_from_lit_ones() {
    let (frame, nodes) = Scene::PLAIN.paint(0);
    let mut painter = Painter::new(0);
    painter.frame = frame;
    painter.spot(nodes[30], Scene::PLAIN.sigma_px, -0.6 * PEAK);
    let at =
        |share| find(&painter.frame, &SpotHints { least_flux: Some(share), ..SpotHints::default() }).unwrap();
    assert_eq!([at(0.35).windows.len(), at(0.45).windows.len()], [nodes.len(), nodes.len() - 1]);
    let left_out = at(0.45).left_out;
    assert!(matches!(left_out[..], [place] if (place - nodes[30]).norm() < 0.1), "{left_out:?}");
}

#[test]
fn edits_change_only_the_windows_that_they_name() {
    let before = plain(SpotHints::default()).unwrap();
    let (first, dropped) = (middle(before.windows[0]), middle(before.windows[20]));
    let outside = first - Point::from_polar(10.4, 3f64.to_radians());
    let nearby = Point::new(2.0, -3.0);
    let after = plain(SpotHints {
        add: vec![outside + nearby],
        drop: vec![dropped + nearby],
        ..SpotHints::default()
    })
    .unwrap();
    assert!((middle(after.windows[0]) - outside).norm() < 1.5 && after.added == after.windows[..1]);
    assert_eq!(after.windows[1..], [&before.windows[..20], &before.windows[21..]].concat());

    let refusal = |hints| plain(hints).unwrap_err().message;
    assert!(
        refusal(SpotHints { drop: vec![outside], ..SpotHints::default() }).contains("no window is there")
    );
    assert!(
        refusal(SpotHints { add: vec![Point::new(1e9, 0.0)], ..SpotHints::default() })
            .contains("outside the frame")
    );
}

#[test]
fn windows_overlap_only_when_asked_to() {
    for (rotation_deg, side) in [(3.0, 10), (20.0, 9), (45.0, 7)] {
        let (frame, _) = Scene { rotation_deg, ..Scene::PLAIN }.paint(0);
        let found = find(&frame, &SpotHints::default()).unwrap();
        let mut cover = vec![0; frame.pixels.len()];
        for [x0, y0, width, height] in found.windows.iter().map(|window| window.map(|value| value as usize)) {
            assert_eq!([width, height], [side; 2]);
            (0..side * side).for_each(|at| cover[(y0 + at / side) * frame.width + x0 + at % side] += 1);
        }
        assert!(cover.iter().all(|&windows| windows <= 1) && !found.overlap);
    }
    assert!(plain(SpotHints { window_px: Some(12), ..SpotHints::default() }).unwrap().overlap);
}

#[test]
fn noise_is_seen_where_most_of_the_background_holds_one_value() {
    use crate::calibrate::image::painter::Painter;
    // A dim camera of whole counts, a quieter one, and backgrounds that are clipped at zero.
    for (seed, (peak, level, noise)) in
        (0..).zip([(6.0, 1.1, 0.42), (9.0, 3.0, 0.2), (40.0, -0.5, 1.5), (900.0, 0.0, 20.0)])
    {
        let mut painter = Painter::new(seed);
        painter.blank(160, 160);
        let places = (0..16)
            .map(|at| Point::new(f64::from(at % 4), f64::from(at / 4)) * 40.0 + Point::new(19.5, 19.5));
        let light = |place: Point| {
            places.clone().map(|spot| peak * (-(place - spot).norm_sqr() / 8.0).exp()).sum::<f64>()
        };
        painter.add(|place| level + light(place));
        painter.noise(noise);
        painter.frame.pixels.iter_mut().for_each(|value| *value = value.round().max(0.0));
        let found = find(&painter.frame, &SpotHints::default()).unwrap();
        assert!(
            found.windows.len() == 16 && (0.6..2.0).contains(&(found.noise / noise)),
            "{noise}: {}",
            found.noise
        );
        let (mut of_spots, mut of_noise) = (0.0, 0.0);
        for (place, &value) in painter.frame.places().zip(&painter.frame.pixels) {
            let passed = (f64::from(value) - found.levels.threshold).max(0.0);
            *if light(place) > 0.01 * peak { &mut of_spots } else { &mut of_noise } += passed;
        }
        assert!(
            of_noise < 0.03 * of_spots,
            "{noise}: {of_noise} of {of_spots}, over {}",
            found.levels.threshold
        );
    }
}

/// Images of one scene at a pitch of 20, within a round pupil. `field` is their shape, from their middle.
fn frame_of_fields(seed: u64, field: impl Fn(Point) -> f64) -> Image {
    let texture = crate::testing::Texture::new(seed, 0.04);
    Image::from_fn(200, 200, |x, y| {
        let [column, row] = [x + 13, y + 17].map(|at| (at / 20) as f64 - 5.0);
        let within = Point::new(((x + 13) % 20) as f64 - 9.5, ((y + 17) % 20) as f64 - 9.5);
        let is_lit = column.hypot(row) <= 4.0;
        if is_lit { (1e4 * field(within) * texture.at(within.re, within.im)) as f32 } else { 0.0 }
    })
}

#[test]
fn the_windows_of_an_extended_source_lie_within_its_images() {
    let square = |side: f64| move |at: Point| f64::from(at.re.abs().max(at.im.abs()) < side / 2.0);
    let sunspot = |at: Point| 1.0 - 0.8 * (-at.norm_sqr() / 18.0).exp();
    let cases: [(&dyn Fn(Point) -> f64, u32); 6] = [
        (&square(20.0), 20),
        (&square(18.0), 18),
        (&square(10.0), 10),
        (&|at| square(18.0)(at) * sunspot(at), 18),
        (&|at| sunspot(at - 3.0), 20),
        (&|at| f64::from(at.norm() < 9.0), 12),
    ];
    for (seed, (field, side)) in cases.into_iter().enumerate() {
        let found = find_fields(&frame_of_fields(seed as u64, field), &SpotHints::default()).unwrap();
        let is_right = |&[x0, y0, width, _]: &Window| {
            let off_px = |first: u32, phase: u32| {
                (f64::from((first + phase) % 20) + f64::from(width) / 2.0 - 10.0).abs()
            };
            width.abs_diff(side) <= 1 && off_px(x0, 13) <= 0.5 && off_px(y0, 17) <= 0.5
        };
        assert!(
            found.windows.len() == 49 && found.windows.iter().all(is_right),
            "case {seed}: {:?}",
            found.windows
        );
    }
    assert!(find(&frame_of_fields(0, square(18.0)), &SpotHints::default()).unwrap().is_extended);
}
