use std::fs::{self, File};
use std::path::Path;

use proptest::prelude::*;
use strehl_hw::PixelType;

use super::header::encode;
use super::*;
use crate::testing::seeded;

fn file_with(folder: &Path, cards: &[(&str, &str)], data: &[u8]) -> std::path::PathBuf {
    let cards: Vec<_> = [("SIMPLE", "T")].iter().chain(cards).map(|&(k, v)| (k.into(), v.into())).collect();
    let path = folder.join("image.fits");
    fs::write(&path, [&encode(&cards), data].concat()).unwrap();
    path
}

fn refusal(path: &Path) -> String {
    ImageReader::open(path).err().expect("it should be refused").message
}

#[test]
fn unsigned_pixels_are_stored_with_an_offset_and_come_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("u16.fits");
    write_image(&path, Sample::U16, &[1, 3], &[0u16, 32768, 65535]).unwrap();
    let bytes = fs::read(&path).unwrap();
    assert_eq!((bytes.len(), &bytes[2880..2886]), (5760, &[0x80, 0, 0, 0, 0x7f, 0xff][..]));
    let reader = ImageReader::open(&path).unwrap();
    assert_eq!((reader.shape(), reader.pixel_type()), (&[1, 3][..], PixelType::U16));
    assert_eq!(reader.read_all(|value| value).unwrap(), [0.0, 32768.0, 65535.0]);
}

#[test]
fn scaled_integers_are_scaled_and_blanks_are_nan() {
    let folder = tempfile::tempdir().unwrap();
    let cards = [
        ("BITPIX", "16"),
        ("NAXIS", "1"),
        ("NAXIS1", "2"),
        ("BSCALE", "5.0D-1"),
        ("BZERO", "10"),
        ("BLANK", "-1"),
    ];
    let path = file_with(folder.path(), &cards, &[0, 3, 255, 255]);
    let values = ImageReader::open(&path).unwrap().read_all(|value| value).unwrap();
    assert!(values[0] == 11.5 && values[1].is_nan(), "{values:?}");
}

#[test]
fn a_growing_image_counts_only_what_was_checkpointed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("grows.fits");
    let mut writer = ImageWriter::new(File::create(&path).unwrap(), Sample::F32, &[2]).unwrap();
    writer.append(&[1f32, 2.0]).unwrap();
    writer.checkpoint().unwrap();
    writer.append(&vec![3f32; 1 << 20]).unwrap();
    assert_eq!(ImageReader::open(&path).unwrap().read_all(|value| value).unwrap(), [1.0, 2.0]);
}

#[test]
fn files_without_a_whole_image_are_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let huge = [("BITPIX", "-64"), ("NAXIS", "2"), ("NAXIS1", "4000000000000"), ("NAXIS2", "4000000000000")];
    assert!(refusal(&file_with(folder.path(), &huge, &[0; 64])).contains("truncated"));
    assert!(refusal(&file_with(folder.path(), &[("BITPIX", "8"), ("NAXIS", "0")], &[])).contains("no image"));
    assert!(refusal(folder.path()).contains("folder without numbered files"));
    assert!(refusal("/dev/null".as_ref()).contains("not a regular file"));
    let path = folder.path().join("other");
    for (content, cause) in [("", "empty"), ("x,y\n", "not a FITS file"), ("SIMPLE  =", "inside a header")] {
        fs::write(&path, content).unwrap();
        assert!(refusal(&path).contains(cause), "{content:?}");
    }
}

#[test]
fn an_abandoned_draft_leaves_nothing_and_an_existing_file_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("result");
    drop(Draft::create(&path).unwrap());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    write_new(&path, b"first").unwrap();
    assert!(write_new(&path, b"second").unwrap_err().message.contains("already exists"));
    assert_eq!(fs::read(&path).unwrap(), b"first");
}

#[test]
fn a_file_that_appears_while_a_draft_is_written_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("result");
    let (draft, _file) = Draft::create(&path).unwrap();
    write_new(&path, b"mine").unwrap();
    assert!(draft.publish().unwrap_err().message.contains("already exists"));
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"mine".into(), 1));
}

#[test]
fn a_published_draft_has_the_permissions_of_any_new_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("result");
    write_new(&path, b"result").unwrap();
    let ordinary = File::create(folder.path().join("ordinary")).unwrap();
    assert_eq!(path.metadata().unwrap().permissions(), ordinary.metadata().unwrap().permissions());
}

#[test]
fn the_last_abandoned_draft_removes_the_folder_that_was_made_for_it() {
    let folder = tempfile::tempdir().unwrap();
    let new = folder.path().join("new");
    let [first, second] = ["a", "b"].map(|name| Draft::create(&new.join(name)).unwrap());
    drop(first);
    assert!(new.exists());
    drop(second);
    assert!(!new.exists());
}

#[test]
fn a_draft_that_cannot_be_created_is_refused_under_its_final_name() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("missing/");
    let message = Draft::create(&path).err().unwrap().message;
    assert_eq!(message, format!("{}: No such file or directory (os error 2)", path.display()));
}

#[test]
fn a_rename_to_a_name_that_is_taken_keeps_both_files() {
    let folder = tempfile::tempdir().unwrap();
    let [from, taken, free] = ["from", "taken", "free"].map(|name| folder.path().join(name));
    fs::write(&from, "from").unwrap();
    fs::write(&taken, "taken").unwrap();
    assert!(rename_new(&from, &taken).unwrap_err().message.contains("already exists"));
    rename_new(&from, &free).unwrap();
    assert!(!from.exists());
    assert_eq!([taken, free].map(|path| fs::read_to_string(path).unwrap()), ["taken", "from"]);
}

#[test]
fn a_name_that_is_empty_or_leads_back_to_a_file_is_refused_before_anything_is_made() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::write(at("mine"), "mine").unwrap();
    assert!(write_new(&at("new/deeper/../../mine"), b"").unwrap_err().message.contains("already exists"));
    assert!(refuse_used_folder(&at("new/..")).unwrap_err().message.contains("not an empty folder"));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    let empty = Path::new("");
    for outcome in [write_new(empty, b""), refuse_used_folder(empty), make_folder(empty).map(drop)] {
        assert!(outcome.unwrap_err().message.contains("is empty"));
    }
    write_new(&at("new/../other"), b"other").unwrap();
    assert_eq!(fs::read(at("other")).unwrap(), b"other");
}

#[test]
fn a_byte_order_mark_chooses_the_encoding_and_invalid_bytes_are_replaced() {
    let cases: [(&[u8], &str); _] = [
        (b"5 \xc2\xb5m", "5 µm"),
        (b"\xef\xbb\xbf5 \xc2\xb5m", "5 µm"),
        (b"\xff\xfe\xb5\0m\0", "µm"),
        (b"\xfe\xff\0\xb5\0m", "µm"),
        (b"5 \xb5m", "5 \u{fffd}m"),
        (b"\xff\xfe\0\xd8m\0", "\u{fffd}m"),
        (b"\xff\xfem\x005", "m\u{fffd}"),
    ];
    for (bytes, text) in cases {
        assert_eq!(decode_text(bytes).unwrap(), text);
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_damaged_header_is_refused_or_read_in_full(damage in prop::collection::vec((0..480usize, b' '..=b'9'), 1..4)) {
        let folder = tempfile::tempdir().unwrap();
        let cards = [("BITPIX", "16"), ("NAXIS", "2"), ("NAXIS1", "3"), ("NAXIS2", "2")];
        let path = file_with(folder.path(), &cards, &[1; 12]);
        let mut bytes = fs::read(&path).unwrap();
        damage.iter().for_each(|&(at, byte)| bytes[at] = byte);
        fs::write(&path, bytes).unwrap();
        if let Ok(reader) = ImageReader::open(&path) {
            let promised: usize = reader.shape().iter().product();
            prop_assert_eq!(reader.read_all(|value| value).unwrap().len(), promised);
        }
    }
}
