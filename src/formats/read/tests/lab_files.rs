//! Files that hold more than one plain array, or that cameras and MATLAB write in their own ways.

use super::samples::{self, cube, gzip, npy, tiff_with, unit};
use super::{ImageReader, lab_file, read, refusal, warnings};

/// The place of the one bright pixel along each frame's rows.
fn marks(name: &str, selector: &str) -> Vec<usize> {
    let values = read(lab_file(name), selector).unwrap().1;
    values.chunks(12 * 16).map(|frame| frame.iter().position(|&value| value > 0.0).unwrap() % 16).collect()
}

#[test]
fn a_stack_with_two_axes_warns_until_a_series_is_chosen() {
    for (name, axis) in
        [("channels.tif", "channel"), ("channels.ome.tif", "channel"), ("positions.ome.tif", "position")]
    {
        assert!(warnings(lab_file(name), "").contains(&format!("[{axis}=0]")), "{name}");
        assert_eq!((marks(name, "[as-is]").len(), warnings(lab_file(name), "[as-is]")), (6, String::new()));
        assert_eq!(marks(name, &format!("[{axis}=1]")), [10, 11, 12], "{name}");
        assert_eq!(marks(name, "[time=2]"), [2, 12], "{name}");
        assert!(refusal(lab_file(name), &format!("[{axis}=2]")).contains("runs from 0 to 1"));
    }
}

#[test]
fn the_same_frames_come_from_every_format() {
    let stack = read(lab_file("frames.h5"), "").unwrap();
    assert_eq!(stack.0, [6, 12, 16]);
    for (name, selector, frames) in [
        ("appended.npy", "", 0..6),
        ("appended.npy", "[4]", 4..5),
        ("one_directory.tif", "", 0..6),
        ("packed12.tif", "", 0..1),
        ("cell.mat", "[frames]", 0..2),
        ("cell.mat", "[frames{2}]", 1..2),
        ("cell.mat", "", 2..3),
        ("structs.mat", "", 0..2),
        ("structs.mat", "[poke(2).frame]", 1..2),
    ] {
        let values = read(lab_file(name), selector).unwrap().1;
        assert!(values == stack.1[frames.start * 192..frames.end * 192], "{name}{selector}");
    }
    for name in ["frame.bmp", "frame.pgm", "plain.pgm"] {
        let expected = stack.1[..192].iter().map(|value| (value / 16.0).floor()).collect();
        assert_eq!(read(lab_file(name), ""), Ok((vec![12, 16], expected)), "{name}");
    }
    let signed: Vec<_> = stack.1[..192].iter().map(|value| value - 500.0).collect();
    assert_eq!(read(lab_file("signed.tif"), "").unwrap().1, signed);
    assert_eq!(read(lab_file("signed.tif"), "[stored]").unwrap().1[0], signed[0] + 32768.0);
}

#[test]
fn a_cell_beside_the_only_array_is_named_in_a_warning() {
    assert!(warnings(lab_file("cell.mat"), "").contains("[frames] are passed over"));
    assert_eq!(warnings(lab_file("cell.mat"), "[dark]"), "");
    assert!(refusal(lab_file("cell.mat"), "[frames{3}]").contains("[frames] [dark]"));
}

#[test]
fn arrays_that_were_appended_are_one_cube_if_they_are_alike() {
    let frames = |shape, values: std::ops::Range<u8>| npy("|u1", "False", shape, &Vec::from_iter(values));
    let batches = [frames("1, 3, 4", 0..12), frames("3, 4", 12..24)].concat();
    assert_eq!(read(&batches, ""), Ok(cube()));
    assert_eq!(read(gzip(&batches), ""), Ok(cube()));
    let by_columns = |first: u8| {
        npy("|u1", "True", "3, 4", &[0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11].map(|value| value + first))
    };
    assert_eq!(read([by_columns(0), by_columns(12)].concat(), ""), Ok(cube()));

    let unlike = [frames("2,", 0..2), frames("3,", 2..5)].concat();
    assert_eq!(read(&unlike, "").unwrap().1, [0.0, 1.0]);
    assert!(warnings(&unlike, "").contains("[0] to [1]"));
    assert_eq!(read(&unlike, "[1]").unwrap().1, [2.0, 3.0, 4.0]);
    assert!(warnings(&batches[..batches.len() - 1], "").contains("frames are missing"));
    assert!(warnings([samples::fits(), samples::fits()].concat(), "").contains("appended"));
}

#[test]
fn frames_that_follow_a_tiffs_only_page_are_never_dropped_in_silence() {
    // The page's directory ends at byte 90, and MetaMorph's tag adds 12.
    let file = [tiff_with(&[(273, 1, 90), (279, 1, 4)]), Vec::from_iter(0..12)].concat();
    assert!(warnings(&file, "").contains("data for 3 frames"));
    assert_eq!(read(&file, "[all-frames]"), Ok((vec![3, 2, 2], cube().1[..12].into())));
    let metamorph = [tiff_with(&[(273, 1, 102), (279, 1, 4), (33629, 2, 8)]), Vec::from_iter(0..12)].concat();
    assert_eq!(read(metamorph, ""), Ok((vec![2, 2, 2], cube().1[..8].into())));
}

#[test]
fn a_pgm_gives_the_cameras_counts_whatever_their_most() {
    assert_eq!(read(b"P5 2 1 4095\n\x00\x0a\x0f\xff", "").unwrap().1, [10.0, 4095.0]);
    assert_eq!(read(b"P5 2 1 100\n\n ", "").unwrap().1, [10.0, 32.0]);
    let counts = Vec::from_iter((0..=1023).map(f64::from));
    let text = counts.iter().map(|count| format!("{count}\n")).collect::<String>();
    assert_eq!(read(format!("P2\n# c\n32 32\n1023\n{text}"), ""), Ok((vec![32, 32], counts)));
    assert_eq!(read("P2 P3\n1 2\n3 4\n", "").unwrap().0, [2, 2]);
    assert_eq!(read("P2\n1\n1\n5\n3\n4\n", "").unwrap().1, [1.0, 1.0, 5.0, 3.0, 4.0]);
}

#[test]
fn a_raw_dump_is_read_as_its_brackets_say() {
    let dump = [0x1f, 0x8b, 0, 1, 0, 2, 0, 3];
    assert_eq!(read(dump, "[uint16,1x3,big-endian,offset=2]"), Ok((vec![1, 3], vec![1.0, 2.0, 3.0])));
    assert_eq!(read(dump, "[uint8,2x2]").unwrap().0, [2, 2, 2]);
    assert!(refusal(dump, "[uint16,1x3]").contains("8 bytes of data, which is no multiple of the 6"));
    assert!(refusal(dump, "[uint16,0x3]").contains("no multiple"));
    assert!(refusal([1, 2, 3], "").contains("[uint16,480x640]"));
}

#[test]
fn a_format_that_is_not_read_is_named() {
    let starts: [(&[u8], _); 4] = [
        (b"\xff\xd8\xff\xe0\0\x10JFIF\0", "image/jpeg"),
        (b"Andor Technology Multi-Channel File\n65538 1\n", "Andor SIF"),
        (b"\x80\x04\x95\x01\0\0", "pickle"),
        (b"BZh91AY&SY\x01\x02", ".bz2"),
    ];
    for (start, name) in starts {
        assert!(refusal(start, "").contains(name), "{}", refusal(start, ""));
    }
}

#[test]
fn a_column_of_a_fits_table_is_chosen_by_its_name() {
    let cards = "XTENSION='BINTABLE' BITPIX=8 NAXIS=2 NAXIS1=7 NAXIS2=2 TFIELDS=3 EXTNAME='LOG' TTYPE1='WHO' TFORM1='1A' \
                 TTYPE2='N' TFORM2='I' TZERO2=32768 TTYPE3='MAP' TFORM3='4B' TDIM3='(2,2)'";
    let table = unit(cards, b"a\x80\x01\x01\x02\x03\x04b\x80\x02\x05\x06\x07\x08");
    for primary in [unit("SIMPLE=T BITPIX=8 NAXIS=0", &[]), samples::fits()] {
        let file = [primary, table.clone()].concat();
        assert_eq!(read(&file, "[n]"), Ok((vec![2], vec![1.0, 2.0])));
        assert_eq!(read(&file, "[LOG,MAP]"), Ok((vec![2, 2, 2], cube().1[1..9].into())));
        assert!(refusal(&file, "[1]").contains("[1,N] [1,MAP]"));
    }
}

#[test]
fn a_cube_whose_frames_may_be_last_is_doubted_until_the_user_says() {
    let folder = tempfile::tempdir().unwrap();
    let doubt = |by_columns, shape, selector| {
        std::fs::write(folder.path().join("f"), npy("|u1", by_columns, shape, &[0; 64])).unwrap();
        ImageReader::open(&folder.path().join(format!("f{selector}"))).unwrap().doubt_about_frames()
    };
    assert!(doubt("False", "4, 4, 2", "").unwrap().contains("if it is 2 frames of 4 x 4, add [frames-last]"));
    assert!(doubt("True", "3, 4, 2", "").is_some() && doubt("True", "4, 4, 4", "").is_some());
    for (by_columns, shape, selector) in [
        ("False", "4, 4, 2", "[frames-first]"),
        ("True", "4, 4, 2", "[frames-last]"),
        ("False", "3, 4, 2", ""),
        ("False", "4, 4, 4", ""),
        ("True", "2, 4, 4", ""),
    ] {
        assert_eq!(doubt(by_columns, shape, selector), None, "{shape}{selector}");
    }
}

#[test]
fn matlabs_frames_come_first_whether_one_frame_or_several_fit_a_pass() {
    for (height, width) in [(2, 3), (5, 7)] {
        let stored = Vec::from_iter(0..4 * height * width);
        let (shape, values) =
            read(npy("|u1", "True", &format!("{height}, {width}, 4"), &stored), "[frames-last]").unwrap();
        let place =
            |index: u8| index - index % (height * width) + index % width * height + index / width % height;
        assert_eq!(shape, [4, usize::from(height), usize::from(width)]);
        assert_eq!(values, Vec::from_iter(stored.iter().map(|&index| f64::from(place(index)))));
    }
}

#[test]
fn a_file_of_matlab_7_3_has_the_names_and_the_shapes_that_matlab_shows() {
    let file = lab_file("cells73.mat");
    for selector in ["[frames]", "[poke.frame]", "[cal.cube]"] {
        assert_eq!(read(&file, selector), Ok(cube()), "{selector}");
    }
    for selector in ["[frames{1}]", "[poke(1).frame]", "[im]"] {
        assert_eq!(read(&file, selector), Ok((vec![3, 4], cube().1[..12].into())), "{selector}");
    }
    assert!(refusal(&file, "").contains("[cal.cube] [im] [frames] [poke]"), "{}", refusal(&file, ""));
    assert_eq!(read(lab_file("latest.h5"), "[/run/frames]"), Ok(cube()));
}

#[test]
fn a_virtual_dataset_is_named_and_hides_no_other() {
    let file = lab_file("virtual.h5");
    assert_eq!(read(&file, "[plain]"), Ok((vec![2, 3], vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0])));
    assert!(["", "[virtual]"].iter().all(|name| refusal(&file, name).contains("a virtual dataset")));
}

#[test]
fn a_plain_bmp_must_hold_all_the_pixels_that_it_claims() {
    let mut file = lab_file("frame.bmp");
    file[22..26].copy_from_slice(&1000u32.to_le_bytes());
    assert!(refusal(file, "").contains("it is truncated: 1000 x"));
}

#[test]
fn a_stack_of_oblong_frames_along_the_last_axis_is_doubted() {
    let doubt = |shape: [usize; 3]| {
        let folder = tempfile::tempdir().unwrap();
        let sides = shape.map(|side| side.to_string()).join(", ");
        std::fs::write(
            folder.path().join("cube"),
            npy("|u1", "False", &sides, &vec![0; shape.iter().product()]),
        )
        .unwrap();
        super::ImageReader::open(&folder.path().join("cube")).unwrap().doubt_about_frames().is_some()
    };
    assert_eq!(
        [[48, 64, 10], [10, 48, 64], [50, 48, 64], [200, 64, 16]].map(doubt),
        [true, false, false, false]
    );
}
