use strehl_hw::{FrameFormat, PixelType, Readout};

use super::*;
use crate::config::{Config, Precision};
use crate::error::Result;

const FORMAT: FrameFormat = FrameFormat { width: 4, height: 6, pixel: PixelType::U16 };

#[test]
fn sites_are_ranked_by_when_the_readout_completes_them() {
    let windows = vec![[0, 2, 2, 2], [0, 4, 2, 2], [0, 0, 2, 2]];
    for (readout, order, rows) in [
        (Readout::TopDown, [2, 0, 1], [2, 4, 6]),
        (Readout::BottomUp, [1, 0, 2], [2, 4, 6]),
        (Readout::BothEdges, [2, 1, 0], [3, 4, 6]),
    ] {
        let geometry = Geometry::new(FORMAT, readout, Sites::Windows(windows.clone())).unwrap();
        assert_eq!((geometry.order, geometry.rows_needed), (order.into(), rows.into()));
    }
}

#[test]
fn a_site_outside_the_frame_is_refused() {
    for sites in [
        Sites::Windows(vec![[3, 0, 2, 2]]),
        Sites::Windows(vec![[u32::MAX; 4]]),
        Sites::Pupils(vec![[0, 1, 2, 24]]),
    ] {
        let error = Geometry::new(FORMAT, Readout::TopDown, sites).unwrap_err();
        assert!(error.message.contains("outside the frame"), "{error}");
    }
}

#[test]
fn no_row_underflows_or_overflows_in_f16() {
    let row = [1.0, -0.3, 0.007];
    let values = [1e-20f32, 1.0, 1e20].iter().flat_map(|size| row.map(|value| value * size)).collect();
    let error = Matrix::new(values, 3, Precision::F16).unwrap().rounding_error();
    // Eleven significant bits round to within 2^-11, and 0.3 is not among the exact values.
    assert!(1e-6 < error && error < 2f64.powi(-11), "{error}");
}

fn limits(keys: &str) -> Result<Limits> {
    let config = Config::parse(&format!("[mirror]\n{keys}"), "".as_ref())?;
    Limits::load(&config.mirror, 4, Some(vec![[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]]))
}

#[test]
fn neighbours_share_an_edge_unless_the_radius_says_more() {
    let mut pairs = limits("neighbour = 1").unwrap().pairs;
    pairs.sort_unstable();
    assert_eq!(pairs, [[0, 1], [0, 2], [1, 3], [2, 3]]);
    assert_eq!(limits("neighbour = 1\nneighbour_radius = 1.5").unwrap().pairs.len(), 6);
}

#[test]
fn limits_that_the_resting_shapes_break_are_refused() {
    for (keys, cause) in [
        ("min = 0.1\nmax = 1", "mirror.flat breaks"),
        ("max = 1\nsafe = 2", "mirror.safe breaks"),
        ("safe = [0, 0, 0, 1]\nneighbour = 0.5", "mirror.neighbour"),
        ("flat = 0.5\nstroke = 1.9", "mirror.stroke"),
        ("min = 1\nmax = -1", "is above"),
        ("dead = [4]", "from 0 to 3"),
        ("dead = [1]\nslaves = [{ actuator = 0, masters = [1] }]", "masters"),
        ("flat = [0, nan, 0, 0]", "at [1] is NaN"),
    ] {
        let error = limits(keys).unwrap_err();
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_step_is_shortened_to_the_first_limit_that_it_meets() {
    let (from, to) = ([0.5, 0.0, 0.0, 0.0], [-1.5, 0.0, 0.0, 0.0]);
    assert_eq!(limits("neighbour = 1").unwrap().fraction_allowed(&from, &to), 0.75);
    assert_eq!(limits("neighbour = 1\nstroke = 0.5").unwrap().fraction_allowed(&from, &to), 0.5);
}
