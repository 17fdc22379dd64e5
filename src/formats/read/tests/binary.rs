use std::fs;

use strehl_hw::PixelType;

use super::samples::{self, cube, gzip, npy, npz, unit};
use super::{ImageReader, read, read_path, refusal};

#[test]
fn every_format_gives_the_same_values_from_any_position() {
    let folder = tempfile::tempdir().unwrap();
    for (format, bytes) in samples::cubes() {
        assert_eq!(read(&bytes, ""), Ok(cube()), "{format}");
        fs::write(folder.path().join(format), bytes).unwrap();
        let (mut reader, mut three) = (ImageReader::open(&folder.path().join(format)).unwrap(), [0; 3]);
        for first in [21, 2, 15, 11] {
            reader.seek(first).and_then(|()| reader.read(&mut three, |value| value as u64)).unwrap();
            assert_eq!(three, [first, first + 1, first + 2], "{format}");
        }
        assert!(reader.seek(22).and_then(|()| reader.read(&mut three, |_| 0)).is_err(), "{format}");
    }
    for (format, bytes) in samples::planes() {
        assert_eq!(read(bytes, ""), Ok((vec![3, 4], cube().1[..12].to_vec())), "{format}");
    }
}

#[test]
fn the_last_axis_can_be_the_frames() {
    let (shape, values) = read(samples::fits(), "[frames-last]").unwrap();
    assert_eq!((shape, &values[..8]), (vec![4, 2, 3], &[0.0, 4.0, 8.0, 12.0, 16.0, 20.0, 1.0, 5.0][..]));
}

#[test]
fn an_extension_is_chosen_by_number_name_or_version() {
    let image = |more, value| unit(&format!("XTENSION='IMAGE' BITPIX=8 NAXIS=1 NAXIS1=1 {more}"), &[value]);
    let empty = unit("SIMPLE=T BITPIX=8 NAXIS=0", &[]);
    let file =
        [empty, image("EXTNAME='A/B'", 1), image("EXTNAME='SCI'", 2), image("EXTNAME='SCI' EXTVER=2", 3)]
            .concat();
    for (selector, value) in [("", 1.0), ("[2]", 2.0), ("[a/b]", 1.0), ("[SCI]", 2.0), ("[sci, 2]", 3.0)] {
        assert_eq!(read(&file, selector).unwrap().1, [value], "{selector}");
        assert_eq!(read(gzip(&file), selector).unwrap().1, [value], "{selector}");
    }
    assert!(refusal(&file, "[0]").contains("no image"));
    assert!(refusal(&file, "[DARK]").contains("[1 = A/B] [2 = SCI] [3 = SCI]"));
}

#[test]
fn sloppy_cards_and_missing_padding_are_forgiven() {
    let cards = [
        "SIMPLE = T",
        "bitpix=16/bits",
        "NAXIS   = '1'",
        "NAXIS1  = 1.0",
        "OBJECT  = 'é",
        "BZERO   =",
        "END",
    ];
    let mut bytes = Vec::new();
    for card in cards {
        bytes.extend(card.bytes().chain([0; 80]).take(80));
    }
    bytes.resize(2880, 0);
    assert_eq!(read([&bytes[..], &[1, 2]].concat(), ""), Ok((vec![1], vec![258.0])));
}

#[test]
fn small_unsigned_64_bit_values_survive_their_offset() {
    let file =
        unit("SIMPLE=T BITPIX=64 NAXIS=1 NAXIS1=1 BZERO=9223372036854775808", &[0x80, 0, 0, 0, 0, 0, 0, 5]);
    assert_eq!(read(file, "").unwrap().1, [5.0]);
}

#[test]
fn one_of_several_arrays_must_be_named() {
    let file = npz(&["dark", "flat"], zip::CompressionMethod::STORE);
    assert!(refusal(&file, "").contains("2 arrays: [dark] [flat]"));
    assert_eq!(read(&file, "[flat]"), Ok(cube()));
}

#[test]
fn a_header_that_claims_too_much_is_refused_when_it_is_opened() {
    let huge = unit("SIMPLE=T BITPIX=-64 NAXIS=2 NAXIS1=30000 NAXIS2=30000", &[]);
    let folder = tempfile::tempdir().unwrap();
    for (bytes, cause) in [
        (gzip(&huge), "truncated"),
        (npy("<f8", "True", "99999999999, 99999999999", &[0; 8]), "truncated"),
        (samples::tiles(1 << 40), "tiles, and 2 are there"),
        (samples::png(10_000, 10_000), "cannot be packed"),
        (samples::png(100_000, 100_000), "the limit is"),
    ] {
        fs::write(folder.path().join("file"), bytes).unwrap();
        let error = ImageReader::open(&folder.path().join("file")).err().expect(cause);
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_wrong_checksum_is_noticed() {
    let mut packed = gzip(&samples::fits());
    let at = packed.len() - 8;
    packed[at] ^= 1;
    assert!(refusal(packed, "").contains("damaged"));
    let mut archive = npz(&["cube"], zip::CompressionMethod::STORE);
    let at = archive.windows(2).position(|pair| pair == b"}\n").unwrap();
    archive[at + 3] ^= 1;
    assert!(refusal(archive, "").contains("checksum"));
}

#[test]
fn a_folder_is_a_cube_in_natural_order() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let frame = |value: u8| npy("|u1", "False", "1, 2, 2", &[value; 4]);
    [10, 9, 100, 11].iter().for_each(|&number| write(&format!("cam2_{number}.npy"), &frame(number)));
    ["._cam2_9.npy", "notes.txt", "cam2_9.json"].iter().for_each(|name| write(name, b"{}"));
    let frames = [9.0, 10.0, 11.0, 100.0].iter().flat_map(|&value| [value; 4]).collect();
    assert_eq!(read_path(folder.path()), Ok((vec![4, 2, 2], frames)));
    assert_eq!(ImageReader::open(folder.path()).unwrap().pixel_type(), PixelType::U8);

    let refusal = |path: &std::path::Path| read_path(path).unwrap_err().message;
    write("dark1.npy", &frame(1));
    assert!(refusal(folder.path()).contains("[cam#_#.npy] [dark#.npy]"));
    let darks = folder.path().join("[dark#.npy]");
    write("dark2.npy", &npy("|u1", "False", "2, 2, 2", &[2; 8]));
    assert_eq!(read_path(&darks).unwrap().0, [3, 2, 2]);
    write("dark3.npy", &samples::png(4, 3));
    assert!(refusal(&darks).contains("dark3.npy is 3 x 4"));
    write("dark01.npy", &frame(1));
    assert!(refusal(&darks).contains("the same number"));
}
