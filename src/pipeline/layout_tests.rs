use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;
use crate::config::{Config, SlopeOrder};
use crate::error::Result;
use crate::formats::{ImageReader, Sample, write_image};

fn file(folder: &TempDir, name: &str, shape: &[usize], values: &[f32]) -> PathBuf {
    let path = folder.path().join(name);
    write_image(&path, Sample::F32, shape, values).unwrap();
    path
}

/// Loads the limits of three actuators on this map, whose rows are separated by `/`. `keys` may name the file
/// `grid.txt`.
fn mapped(map: &str, keys: &str) -> Result<Limits> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("map.txt"), map.replace('/', "\n")).unwrap();
    std::fs::write(folder.path().join("grid.txt"), "nan 1\n2 3").unwrap();
    Limits::load(
        &Config::parse(&format!("[mirror]\nmap = 'map.txt'\n{keys}"), folder.path())?.mirror,
        3,
        None,
    )
}

#[test]
fn a_map_places_the_actuators_and_orders_a_flat_that_is_a_grid() {
    for (map, numbering, flat) in [
        ("0 1/1 1", "", [1.0, 2.0, 3.0]),
        ("-1 2/0 1", "", [2.0, 3.0, 1.0]),
        ("nan 3/2 1", "", [3.0, 2.0, 1.0]),
        ("0 3/1 2", "numbering = 'from-1'", [2.0, 3.0, 1.0]),
    ] {
        let limits = mapped(map, &format!("flat = 'grid.txt'\n{numbering}")).unwrap();
        assert_eq!(limits.flat, flat, "{map}");
        assert_eq!(limits.positions.unwrap(), flat.map(|cell| [cell % 2.0, (cell / 2.0).floor()]), "{map}");
    }
    assert_eq!(mapped("0 0 3/1 -1 0", "").unwrap().dead, [1]);
}

#[test]
fn a_map_that_is_unclear_or_wrong_is_refused() {
    for (map, cause) in [
        ("0 3/1 2", "set mirror.numbering to from-0 or from-1"),
        ("0 0 2/1 2 3", "2 more than once"),
        ("0 0 4/1 2 0", "has no 3"),
        ("0 0.5/1 1", "not a whole number"),
        ("1 1/1 1", "has 4 actuators"),
        ("1 1 1", "must be a grid"),
    ] {
        let error = mapped(map, "").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

/// These matrices have two actuators and two sites. A value's tens are its actuator, and its units its slope.
const CONTROL: [f32; 8] = [11.0, 12.0, 13.0, 14.0, 21.0, 22.0, 23.0, 24.0];
const INTERACTION: [f32; 8] = [11.0, 21.0, 12.0, 22.0, 13.0, 23.0, 14.0, 24.0];

#[test]
fn every_layout_gives_the_plain_matrix() {
    let folder = tempfile::tempdir().unwrap();
    let interleaved = [11.0, 13.0, 12.0, 14.0, 21.0, 23.0, 22.0, 24.0];
    let plane = |tens: f32| [f32::NAN, 1.0, f32::NAN, 3.0, 2.0, 0.0, 4.0, 0.0].map(|slope| tens + slope);
    let cube = file(&folder, "cube", &[4, 2, 4], [0.0, 20.0, 0.0, 10.0].map(plane).as_flattened());
    let whole = file(&folder, "whole", &[2, 4], &[0.0, 1.0, 0.0, 1.0, 1.0, 0.0, 1.0, 0.0]);
    let half = file(&folder, "half", &[2, 2], &[0.0, 1.0, 1.0, 0.0]);
    let map = ActuatorMap { width: 2, height: 2, cells: vec![3, 1], dead: None };
    let plain = MatrixLayout { slopes: Some(4), ..Default::default() };
    let cases = [
        (file(&folder, "rows", &[1, 2, 4], &CONTROL), Some(true), plain),
        (file(&folder, "columns", &[4, 2], &INTERACTION), Some(false), plain),
        (
            file(&folder, "pairs", &[2, 4], &interleaved),
            Some(true),
            MatrixLayout { slope_order: Some(SlopeOrder::Interleaved), ..plain },
        ),
        (cube.clone(), None, MatrixLayout { slope_mask: Some(&whole), map: Some(&map), ..plain }),
        (cube, None, MatrixLayout { slope_mask: Some(&half), map: Some(&map), ..plain }),
    ];
    for (path, actuators_first, layout) in cases {
        for (role, expected) in [(Role::Control, CONTROL), (Role::Interaction, INTERACTION)] {
            let transpose = actuators_first.map(|first| first != (role == Role::Control));
            let matrix = MatrixLayout { transpose, ..layout }.read(role, &path, "it");
            assert_eq!(
                matrix,
                Ok(PlainMatrix { values: expected.into(), slopes: 4, actuators: 2 }),
                "{path:?}"
            );
        }
    }
}

#[test]
fn a_layout_that_is_unclear_or_does_not_fit_asks_for_the_setting() {
    let folder = tempfile::tempdir().unwrap();
    let lopsided = file(&folder, "mask", &[2, 4], &[1.0, 1.0, 1.0, 0.0, 1.0, 1.0, 1.0, 1.0]);
    let layout = MatrixLayout { slopes: Some(6), ..Default::default() };
    for (shape, layout, help) in [
        (&[2, 6][..], layout, "add --transpose"),
        (&[2, 3, 2], layout, "set --slope-order"),
        (&[2, 2, 4], layout, "--slope-mask"),
        (&[3, 2, 4], MatrixLayout { slope_mask: Some(&lopsided), ..layout }, "other sites in x than in y"),
    ] {
        let path = file(&folder, help, shape, &vec![1.0; shape.iter().product()]);
        let error = layout.read(Role::Interaction, &path, "it").unwrap_err().to_string();
        assert!(error.contains(help), "{error}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn the_maps_and_the_cube_of_real_benches_are_understood() {
    let at = |name: &str| Path::new("../shared/data/rig").join(name);
    let map = |name| ActuatorMap::read(&at(name), None, "numbering").unwrap();
    let alpao = map("bax150_actuator_mapping.fits");
    assert_eq!(
        (alpao.cells.len(), alpao.positions()[0], alpao.positions()[96]),
        (97, [3.0, 10.0], [7.0, 0.0])
    );

    let keys = "[mirror]\nmap = 'bmc_2k_actuator_mapping.fits'\nflat = 'flat_BMC2K_2019_04_24.fits'";
    let boston = Limits::load(&Config::parse(keys, &at("")).unwrap().mirror, 2040, None).unwrap();
    assert_eq!(
        (boston.dead, boston.flat[123], boston.positions.unwrap()[123]),
        (vec![123], -1.0735788, [44.0, 34.0])
    );

    let (mask, controlled) = (at("WFSmask.fits"), map("DMmaskCTRL.fits"));
    let whole = MatrixLayout::default().read(Role::Interaction, &at("respM.fits"), "it").unwrap();
    let layout = MatrixLayout { slope_mask: Some(&mask), map: Some(&controlled), ..Default::default() };
    let masked = layout.read(Role::Interaction, &at("respM.fits"), "it").unwrap();
    assert_eq!([whole.slopes, whole.actuators, masked.slopes, masked.actuators], [242, 144, 184, 138]);
    // Actuator 2 is the grid's cell 4, and the first site is x 3, y 0 of each map.
    let cube = ImageReader::open(&at("respM.fits")).unwrap().read_all(|value| value as f32).unwrap();
    assert_eq!([0, 92].map(|slope| masked.values[138 * slope + 2]), [3, 14].map(|x| cube[242 * 4 + x]));
    assert!(masked.values.chunks(138).all(|slope| slope.iter().any(|&value| value != 0.0)));
}
