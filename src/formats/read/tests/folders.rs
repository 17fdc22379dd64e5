//! The order of a folder's files, and the choice among them.

use std::fs;

use super::samples::npy;
use super::{read_path, warnings_of};

/// Saves a frame under each name, whose value is the name's place in the list. Returns the values in the order in
/// which they are read, and the warnings.
fn order(names: &str, selector: &str) -> (Vec<usize>, String) {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("run");
    fs::create_dir(&folder).unwrap();
    for (value, name) in names.split_whitespace().enumerate() {
        let file = folder.join(format!("{name}.npy"));
        fs::write(&file, npy("|u1", "False", "2, 2", &[value as u8; 4])).unwrap();
        let saved = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 + value as u64);
        fs::File::options().write(true).open(file).unwrap().set_modified(saved).unwrap();
    }
    let path = parent.path().join(format!("run{selector}"));
    (read_path(&path).unwrap().1.iter().step_by(4).map(|&value| value as usize).collect(), warnings_of(&path))
}

fn in_order(names: &str) -> (Vec<usize>, String) {
    ((0..names.split_whitespace().count()).collect(), String::new())
}

#[test]
fn names_that_show_their_order_are_read_in_it_without_a_warning() {
    for names in [
        "f-9 f-10 f-11",
        "run1.8 run1.9 run1.10 run1.11",
        "t_17.05 t_17.1 t_17.15 t_17.2 t_18.0",
        "t_0,5 t_1,05 t_1,5",
        "v_-0.030 v_-0.015 v_0.000 v_0.015",
        "v_-1.5 v_-1.05 v_-0.5 v_+0.5",
        "-1 0 1",
        "w_23-59-58 w_23-59-59 w_00-00-00 w_00-00-01",
        "w_235959_500 w_000000_000 w_000000_500 w_000001_000",
        "2025-12-31_23h59m59 2026-01-01_00h00m00",
        "20251231_23.59.59.5 20251231_00.00.00.05 20251231_00.00.00.5",
        "cam1_235958900 cam1_235959900 cam1_000000900",
        "w_23_59_58 w_23_59_59 w_0_0_0 w_0_0_1",
        "t0p05 t0p1 t0p15 t0p2",
        "1700000000_05 1700000000_1 1700000000_15",
        "run1_9 run1_10 run1_11",
        "cam1_1 cam1_2 cam1_4 cam1_8 cam1_16",
        "z4_-15 z4_-5 z4_0 z4_5 z4_15",
        "cam1_1.05 cam1_1.1 cam1_1.25 cam1_12.5",
        "cam1_23-59-58 cam1_0-00-01",
        "s_202501011200_-200 s_202501011200_-100 s_202501011200_050 s_202501011200_100",
        "w_08-00-00 w_12-30-00 w_17-00-00",
        "f1_exp10 f2_exp10 f3_exp20 f4_exp20",
        "w_12-00-59 w_12-01-00 w_12-01-59 w_12-02-00",
    ] {
        assert_eq!(order(names, ""), in_order(names), "{names}");
    }
}

#[test]
fn an_order_in_doubt_stays_the_plain_one_and_the_warning_names_the_remedy() {
    for (names, plain, remedy) in [
        ("v_-3 v_-2 v_-1", [2, 1, 0], "[by-value]"),
        ("t_1.15 t_1.2 t_1.25", [1, 0, 2], "[by-value]"),
        ("t1p15 t1p2 t1p25", [1, 0, 2], "[by-value]"),
        ("w_21-00-00 w_23-00-00 w_04-00-00", [2, 0, 1], "[overnight]"),
        ("30-11-2025 01-12-2025 02-12-2025", [1, 2, 0], "[by-time-saved]"),
        ("t_23-58 t_23-59 t_00-00", [2, 0, 1], "[overnight]"),
        ("12-59-58 12-59-59 01-00-00", [2, 0, 1], "[overnight]"),
        ("t_31122025_235958 t_31122025_235959 t_01012026_000001", [2, 0, 1], "[overnight]"),
    ] {
        let (found, warning) = order(names, "");
        assert!(found == plain && warning.contains(remedy), "{names}: {found:?} {warning}");
        assert_eq!(order(names, "[as-is]"), (plain.into(), String::new()), "{names}");
        assert_eq!(order(names, remedy), in_order(names), "{names}");
    }
}

#[test]
fn a_remedy_that_does_nothing_says_so_and_a_long_clock_passes_midnight() {
    assert!(order("f1 f2 f3", "[overnight]").1.contains("finds no time"));
    let names = "w_235958900123 w_235959900123 w_000000900123";
    assert_eq!(order(names, "").0, [0, 1, 2]);
}

#[test]
fn the_channels_of_a_folders_files_are_not_merged_without_a_word() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["t0.tif", "t1.tif"] {
        fs::write(folder.path().join(name), super::lab_file("channels.tif")).unwrap();
    }
    assert_eq!(warnings_of(&folder.path().join("t0.tif[time=0]")), "");
    assert!(warnings_of(&folder.path().join("[time=0]")).contains("[channel=0] to the folder's name"));
    assert_eq!(warnings_of(&folder.path().join("[time=0,channel=1]")), "");
}

#[test]
fn a_pattern_chooses_one_of_the_series_in_which_two_numbers_vary() {
    let names = "Img_t0_c00 Img_t0_c01 Img_t1_c00 Img_t1_c01 Img_t2_c00 Img_t2_c01";
    assert!(order(names, "").1.contains("2 series") && order(names, "").1.contains("[img_t#_c00.npy]"));
    assert_eq!(order(names, "[as-is]"), in_order(names));
    assert_eq!(order(names, "[IMG_t#_c1.npy]"), (vec![1, 3, 5], String::new()));
    assert_eq!(order("v_-1 v_0 v_1", "[v_#.npy]").0, [1, 2]);
    assert_eq!(order("a,1 a,2 b1", "[a,#.npy]").0, [0, 1]);
}

#[test]
fn the_other_words_in_a_folders_brackets_are_for_its_files() {
    let folder = tempfile::tempdir().unwrap();
    for number in [1, 2] {
        fs::write(folder.path().join(format!("f{number}.raw")), [number, 0, 0, 1]).unwrap();
        fs::write(folder.path().join(format!("log{number}.txt")), "words").unwrap();
    }
    let path = folder.path().join("[f#.raw,uint8,2x2]");
    assert_eq!(read_path(&path), Ok((vec![2, 2, 2], vec![1.0, 0.0, 0.0, 1.0, 2.0, 0.0, 0.0, 1.0])));
}

#[test]
fn a_sweep_is_one_series_by_value_however_its_numbers_are_written() {
    for names in ["v_0.5 v_1 v_1.25 v_1.5 v_2", "z-2 z-1 z0 z1", "z-0.1 z+0.1", "frame-1.15 frame-1.2"] {
        assert_eq!(order(names, "[by-value]"), in_order(names), "{names}");
    }
}

#[test]
fn previews_beside_the_frames_are_passed_over_and_every_files_doubts_are_told() {
    let folder = tempfile::tempdir().unwrap();
    let frame = npy("|u1", "False", "2, 2", &[7; 4]);
    for (name, content) in [
        ("f1.npy", &frame),
        ("f2.npy", &[&frame[..], &frame[..20]].concat()),
        ("p1.pgm", &b"P5 1 1 255\n\0".to_vec()),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    assert_eq!(read_path(folder.path()), Ok((vec![2, 2, 2], vec![7.0; 8])));
    let warnings = warnings_of(folder.path());
    assert!(
        warnings.contains("[p#.pgm] passed over") && warnings.contains("f2.npy: what follows"),
        "{warnings}"
    );
}
