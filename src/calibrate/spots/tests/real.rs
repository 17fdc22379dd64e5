//! The real frames of `../shared/data/spots`, as they are and as another camera might have taken them.

use std::path::Path;

use crate::calibrate::image::painter::Painter;
use crate::calibrate::image::{Image, Point, median};
use crate::calibrate::spots::{SpotHints, Symmetry, find};

/// The figures that an independent lattice fit gave.
#[derive(Clone, Copy, Debug)]
struct KnownFigures {
    count: Option<f64>,
    pitch_px: f64,
    rotation_deg: f64,
    symmetry: Symmetry,
    is_on_sky: bool,
}

const fn square(count: f64, pitch_px: f64, rotation_deg: f64) -> KnownFigures {
    KnownFigures { count: Some(count), pitch_px, rotation_deg, symmetry: Symmetry::Square, is_on_sky: false }
}

const FRAMES: [(&str, KnownFigures); 6] = [
    ("mmirs_camera1_ref.fits", square(224.0, 21.0, 1.25)),
    ("f5_hecto_ref.fits", square(286.0, 29.66, 0.01)),
    ("f9_new_ref.fits", KnownFigures { symmetry: Symmetry::Hexagonal, ..square(169.0, 39.05, 28.48) }),
    ("auto_wfs_0037_ave.fits", KnownFigures { is_on_sky: true, ..square(149.0, 30.4, 0.0) }),
    ("wfs_ff_cal_img_2017.1113.111402.fits", KnownFigures { is_on_sky: true, ..square(112.0, 23.7, -0.6) }),
    ("mainImage.png", square(2741.0, 25.6, 0.04)),
];

fn read(name: &str) -> Image {
    Painter::read(&Path::new("../shared/data/spots").join(name))
}

fn check(name: &str, frame: &Image, expected: KnownFigures) {
    let found = find(frame, &SpotHints::default()).unwrap_or_else(|error| panic!("{name}: {error}"));
    let (count, lattice) = (found.windows.len() as f64, found.lattice);
    let (count_play, pitch_play_px, play_deg) =
        if expected.is_on_sky { (0.15, 0.02 * expected.pitch_px, 1.0) } else { (0.05, 0.05, 0.1) };
    assert!(
        lattice.symmetry == expected.symmetry
            && expected.count.is_none_or(|expected| (count / expected - 1.0).abs() <= count_play)
            && (lattice.pitch_px() - expected.pitch_px).abs() <= pitch_play_px
            && lattice.symmetry.reduce(lattice.rotation_deg() - expected.rotation_deg).abs() <= play_deg,
        "{name}: {count} spots, {} px, {} degrees, for {expected:?}",
        lattice.pitch_px(),
        lattice.rotation_deg()
    );
}

#[test]
#[ignore = "needs ../shared"]
fn real_frames_give_their_figures() {
    FRAMES.into_iter().for_each(|(name, figures)| check(name, &read(name), figures));
    for blank in ["mmirs_blank.fits", "../rig/wfsdark.fits", "../rig/wfsref.fits"] {
        assert!(
            find(&read(blank), &SpotHints::default()).unwrap_err().message.contains("no lattice"),
            "{blank}"
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn real_frames_keep_their_figures_when_they_are_changed() {
    for (name, mut figures) in FRAMES {
        let mut frame = read(name);
        if frame.width > 1000 {
            frame = Image::from_fn(640, 640, |x, y| frame.at(x, y + 300));
            figures.count = None;
        }
        let KnownFigures { pitch_px, rotation_deg, .. } = figures;
        let (width, height, uncounted) = (frame.width, frame.height, KnownFigures { count: None, ..figures });
        let check =
            |change: &str, frame: Image, figures| check(&format!("{name}, {change}"), &frame, figures);

        let transposed = Image::from_fn(height, width, |x, y| frame.at(y, x));
        check("transposed", transposed, KnownFigures { rotation_deg: 90.0 - rotation_deg, ..figures });
        let flipped = Image::from_fn(width, height * 3 / 4, |x, y| 1e-9 * frame.at(width - 1 - x, y));
        check(
            "flipped, cropped and dimmed",
            flipped,
            KnownFigures { rotation_deg: -rotation_deg, ..uncounted },
        );
        for factor in [2, 4] {
            check(
                "binned",
                frame.binned(factor),
                KnownFigures { pitch_px: pitch_px / factor as f64, ..figures },
            );
        }

        let (change, middle) =
            (Point::from_polar(0.7, 17f64.to_radians()), Point::new(width as f64, height as f64) / 2.0);
        let usual = median(frame.sample());
        let turned = Image::from_fn(width, height, |x, y| {
            let from = middle + (Point::new(x as f64, y as f64) - middle) / change;
            if frame.contains(from) { frame.between(from) as f32 } else { usual }
        });
        check(
            "turned and shrunk",
            turned,
            KnownFigures { pitch_px: 0.7 * pitch_px, rotation_deg: rotation_deg + 17.0, ..uncounted },
        );

        let peak = find(&frame.binned(2), &SpotHints::default()).unwrap().levels.peak;
        let mut painter = Painter::new(0);
        painter.frame = frame;
        painter.noise(peak / 10.0);
        painter.hot_pixels(0.003, 5.0 * peak..20.0 * peak);
        check("noisy", painter.frame, figures);
    }
}
