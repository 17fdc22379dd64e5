use std::collections::BTreeSet;
use std::path::Path;

use super::{PupilHints, find};
use crate::calibrate::image::painter::Painter;
use crate::calibrate::image::{Image, Point};
use crate::formats::ImageReader;

const CORNERS: [Point; 4] =
    [Point::new(-1.0, -1.0), Point::new(1.0, -1.0), Point::new(-1.0, 1.0), Point::new(1.0, 1.0)];

/// Pupils of radius 10 and level 1000 on a background of 100, in a frame of 60 x 50.
fn plain(middle: Point, apart_px: f64) -> (Image, [Point; 4]) {
    let mut painter = Painter::new(0);
    painter.blank(60, 50);
    let centres = CORNERS.map(|corner| middle + corner * apart_px / 2.0);
    centres.iter().for_each(|&centre| painter.pupil(centre, 0.0..10.0, 0.0, 1000.0));
    painter.add(|_| 100.0);
    painter.noise(4.0);
    (painter.frame, centres)
}

#[test]
fn random_pupils_are_found() {
    for seed in 0..40 {
        let mut painter = Painter::new(seed);
        let radius_px = painter.scale(5.0..if seed == 0 { 130.0 } else { 50.0 });
        let apart = Point::from_polar(radius_px * painter.uniform(1.1..1.8), painter.uniform(-0.1..0.1));
        let [width, height] = [(); 2].map(|()| 2.0 * (apart.norm() + radius_px) * painter.uniform(1.15..1.7));
        painter.blank(width as usize, height as usize);
        let middle = Point::new(width, height) / 2.0;
        let centres = CORNERS.map(|corner| middle + corner * apart + 0.3 * painter.gaussian());
        let (hole, spider_px) = (painter.sometimes(0.25..0.45), painter.sometimes(0.0..0.08 * radius_px));
        for centre in centres {
            let level = painter.uniform(400.0..1000.0);
            painter.pupil(centre, hole * radius_px..radius_px, spider_px, level);
        }
        // Light diffracted between the pupils, and into their obscurations.
        let (halo, share) = (painter.frame.blurred(0.4 * radius_px), painter.sometimes(0.0..0.6) as f32);
        painter.frame.pixels.iter_mut().zip(halo.pixels).for_each(|(value, halo)| *value += share * halo);
        let (background, noise) = (painter.uniform(-500.0..2000.0), painter.scale(1.0..50.0));
        painter.add(|place| background + 100.0 * place.re / width);
        painter.noise(noise);
        painter.hot_pixels(0.002, 5e3..6e4);

        let found = find(&painter.frame, &PupilHints::default())
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        for (circle, centre) in found.circles.iter().zip(centres) {
            let misses = [(circle.centre - centre).norm(), (circle.radius_px - radius_px).abs()];
            assert!(misses[0] < 0.2 && misses[1] < 0.25, "seed {seed}: {circle:?} for {centre}, {radius_px}");
        }
        // Where spiders cross, they are an obscuration too.
        let play = 0.05 + if hole == 0.0 { 1.5 * (spider_px + 0.5) / radius_px } else { 0.0 };
        assert!((found.obscuration - hole).abs() < play, "seed {seed}: {} for {hole}", found.obscuration);
        let area = std::f64::consts::PI * radius_px * radius_px * (1.0 - hole * hole);
        assert!(
            (0.8..1.06).contains(&(found.points.len() as f64 / area)),
            "seed {seed}: {}",
            found.points.len()
        );
    }
}

#[test]
fn a_point_is_the_same_place_in_each_pupil() {
    let (frame, _) = plain(Point::new(29.5, 24.5), 24.0);
    let found = find(&frame, &PupilHints::default()).unwrap();
    // Of the pixels around a corner, 316 lie within 10 of it.
    assert_eq!(found.points.len(), 316);
    assert!(found.points.is_sorted() && found.misregistration_px < 0.05);
    assert!(found.points.iter().all(|&[a, b, c, d]| [b, c, d] == [a + 24, a + 24 * 60, a + 24 * 61]));
    let mask = found.mask(frame.pixels.len());
    assert!(mask.iter().zip(&frame.pixels).all(|(&is_lit, &value)| (is_lit == 1) == (value > 600.0)));
    assert!((found.threshold - 112.0).abs() < 3.0, "{}", found.threshold);
}

#[test]
fn points_outside_the_frame_or_in_two_pupils_are_left_out() {
    for (middle, apart_px) in [(Point::new(19.5, 24.5), 24.0), (Point::new(29.0, 24.0), 19.0)] {
        let found = find(&plain(middle, apart_px).0, &PupilHints::default()).unwrap();
        assert!(found.lost > 0 && found.points.len() + found.lost == 316, "{found:?}");
        assert_eq!(found.points.iter().flatten().collect::<BTreeSet<_>>().len(), 4 * found.points.len());
    }
}

#[test]
fn hints_replace_what_would_be_measured() {
    let (frame, [a, b, c, d]) = plain(Point::new(29.5, 24.5), 24.0);
    let hints = PupilHints {
        centres: Some([d, a, c, b]),
        radius_px: Some(3.0),
        obscuration: Some(0.4),
        ..PupilHints::default()
    };
    let found = find(&frame, &hints).unwrap();
    // 32 pixels lie within 3 of a corner, and 4 within 1.2.
    assert_eq!((found.circles.map(|circle| circle.centre), found.points.len()), ([a, b, c, d], 28));
    let wide = PupilHints { radius_px: Some(11.0), ..PupilHints::default() };
    let count = |least_flux| find(&frame, &PupilHints { least_flux, ..wide.clone() }).unwrap().points.len();
    assert_eq!([count(None), count(Some(0.0))], [316, 384]);
}

#[test]
fn frames_without_four_pupils_are_refused() {
    let middle = Point::new(50.0, 50.0);
    let grid = |side: i32| (0..side * side).map(move |at| Point::new((at % side).into(), (at / side).into()));
    let scenes: [&dyn Fn(&mut Painter); 6] = [
        &|_| (),
        &|painter| painter.pupil(middle, 10.0..40.0, 4.0, 1000.0),
        &|painter| {
            CORNERS[..3].iter().for_each(|at| painter.pupil(middle + at * 22.0, 0.0..18.0, 0.0, 1000.0))
        },
        &|painter| CORNERS.iter().for_each(|at| painter.spot(middle + at * 22.0, 7.0, 1000.0)),
        &|painter| grid(4).for_each(|at| painter.pupil(at * 22.0 + middle / 3.0, 0.0..7.0, 0.0, 1000.0)),
        &|painter| grid(10).for_each(|at| painter.spot(at * 9.0 + middle / 5.0, 1.5, 1000.0)),
    ];
    for (index, paint) in scenes.iter().enumerate() {
        let mut painter = Painter::new(0);
        painter.blank(100, 100);
        paint(&mut painter);
        painter.noise(5.0);
        assert!(find(&painter.frame, &PupilHints::default()).is_err(), "scene {index}");
    }
}

#[test]
fn diffracted_pupils_give_the_points_that_made_them() {
    let found =
        find(&Painter::read(Path::new("tests/data/pyr/frames.fits")), &PupilHints::default()).unwrap();
    let truth = ImageReader::open(Path::new("tests/data/pyr/pupils.fits"))
        .unwrap()
        .read_all(|value| value as u32)
        .unwrap();
    assert!(truth.as_chunks().0.iter().all(|point| found.points.contains(point)));
    assert!(found.points.len() * 4 < truth.len() * 106 / 100, "{}", found.points.len());
}

#[test]
fn an_aberration_moves_no_pupil() {
    for aberration_nm in [0, 20, 40, 60] {
        let frame = Painter::read(format!("tests/data/pyr-lamp/lamp_{aberration_nm}nm.fits").as_ref());
        let found = find(&frame, &PupilHints::default()).unwrap();
        for (circle, corner) in found.circles.iter().zip(CORNERS) {
            let miss_px = (circle.centre - Point::new(39.5, 39.5) - 15.0 * corner).norm();
            assert!(
                miss_px < 0.15 && (circle.radius_px - 10.0).abs() < 0.15,
                "{aberration_nm} nm: {circle:?}"
            );
        }
        assert!(is_good(&found, &frame) && found.points.len() > 300, "{aberration_nm} nm: {found:?}");
    }
}

fn is_good(found: &super::Pupils, frame: &Image) -> bool {
    let format =
        strehl_hw::FrameFormat { width: frame.width, height: frame.height, pixel: strehl_hw::PixelType::F32 };
    found.outcome(frame, format).unwrap().is_good()
}

#[test]
fn pupils_that_differ_in_size_are_bad() {
    let mut painter = Painter::new(0);
    painter.blank(80, 80);
    for (corner, radius_px) in CORNERS.into_iter().zip([12.0, 12.0, 12.0, 11.0]) {
        painter.pupil(Point::new(39.5, 39.5) + 16.0 * corner, 0.0..radius_px, 0.0, 1000.0);
    }
    painter.noise(4.0);
    assert!(!is_good(&find(&painter.frame, &PupilHints::default()).unwrap(), &painter.frame));
}

#[test]
#[ignore = "needs ../shared"]
fn real_pupils_move_with_their_frame() {
    let frame = Painter::read(Path::new("../shared/data/rig/wfsref.fits"));
    let found = find(&frame, &PupilHints::default()).unwrap();
    // The pupils' pixels are about 1e-4, and the light between them is under half of that.
    let mask = found.mask(frame.pixels.len());
    let agree =
        mask.iter().zip(&frame.pixels).filter(|&(&is_lit, &value)| (is_lit == 1) == (value > 6e-5)).count();
    assert!(agree > frame.pixels.len() * 9 / 10, "{agree}");

    let cropped = Image::from_fn(117, 119, |x, y| frame.at(y + 1, x + 3));
    let [moved, binned] =
        [cropped, frame.binned(2)].map(|frame| find(&frame, &PupilHints::default()).unwrap().circles);
    for (index, transposed) in [0, 2, 1, 3].into_iter().enumerate() {
        let centre = found.circles[index].centre;
        assert!((moved[transposed].centre - Point::new(centre.im - 3.0, centre.re - 1.0)).norm() < 0.1);
        assert!((Image::unbinned(binned[index].centre, 2) - centre).norm() < 0.5);
    }
    assert!(
        find(&Painter::read(Path::new("../shared/data/rig/wfsdark.fits")), &PupilHints::default()).is_err()
    );
}
