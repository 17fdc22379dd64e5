//! Stored and seeded frames.

use strehl_hw::{FrameFormat, FrameSource, PixelType};
use strehl_sim::{Movie, Sites};

use crate::rig::{assert_near, decode, measure, pyramid};

const FORMAT: FrameFormat = FrameFormat { width: 41, height: 23, pixel: PixelType::U16 };

#[test]
fn a_movie_plays_round_and_round() {
    let mut movie = Movie::new(FORMAT, (0..3).map(|frame| vec![frame; FORMAT.bytes()]).collect());
    let mut pixels = vec![0; FORMAT.bytes()];
    for (period, frame) in [(0, 0), (2, 2), (3, 0), (3001, 1)] {
        movie.expose(period, &mut pixels).unwrap();
        assert!(pixels == [frame; FORMAT.bytes()]);
    }
}

#[test]
#[should_panic(expected = "bytes in frame 0")]
fn a_frame_of_the_wrong_size_is_a_programming_error() {
    Movie::new(FORMAT, vec![vec![0; 5]]);
}

#[test]
fn seeded_signals_are_small_and_average_to_zero() {
    let windows = Sites::Windows(vec![[0, 0, 4, 4], [5, 1, 7, 3], [13, 2, 28, 21], [1, 10, 2, 9]]);
    let pupils = pyramid().layout().unwrap();
    for (format, sites) in [(FORMAT, windows), (pupils.format, pupils.sites)] {
        let movie = Movie::seeded(format, &sites, 16, 3);
        assert!(
            movie == Movie::seeded(format, &sites, 16, 3) && movie != Movie::seeded(format, &sites, 16, 4)
        );
        let signals =
            |index| measure(&sites, format.width, &decode(format.pixel, movie.frame(index))).concat();
        let frames: Vec<_> = (0..16).map(signals).collect();
        for slope in 0..frames[0].len() {
            assert_near(frames.iter().map(|frame| frame[slope]).sum::<f64>() / 16.0, 0.0, 0.005);
            assert_near(frames.iter().map(|frame| frame[slope].abs()).fold(0.0, f64::max), 0.17, 0.15);
        }
    }
}

#[test]
fn seeded_spots_suit_the_pixel_type_and_stay_within_the_frame() {
    let sites = Sites::Windows(vec![[1, 1, 9, 9], [38, 20, 8, 8], [u32::MAX; 4], [3, 3, 0, 0]]);
    for (pixel, peak) in [(PixelType::U8, 200.0), (PixelType::I16, 3200.0), (PixelType::F32, 3200.0)] {
        let movie = Movie::seeded(FrameFormat { pixel, ..FORMAT }, &sites, 1, 0);
        assert_near(decode(pixel, movie.frame(0)).into_iter().fold(0.0, f64::max), peak, 0.005 * peak);
    }
}
