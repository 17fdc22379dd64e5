//! Damages a file of every format at random. Each must be refused or read in full, without a panic or a hang.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rand::Rng;

use super::{ImageReader, lab_file, samples};
use crate::testing::random;

/// No sample takes more than milliseconds, so one that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);
/// Damage may make a compressed or a sparse array claim to be long, and only so many of its values are read.
const MOST_VALUES: u64 = 1 << 16;

/// Each sample with its name and its selector.
fn all_samples() -> Vec<(&'static str, &'static str, Vec<u8>)> {
    let texts = [
        ("text", "", "# a\r\n\"x\";y\r\n0,5;-1,5e3;\r\n2;nan\r\n\u{2212}3;4\r\n"),
        (
            "settings",
            "[row-numbers]",
            "Gain: 2\nn\ta\tb\n1\t2\t3\n2\t4\t5\n\n1\t6\t7\n2\t8\t9\n\nCamera: x\n",
        ),
        (
            "Octave",
            "[b]",
            "# name: a\n# type: scalar\n1\n# name: b\n# type: matrix\n# ndims: 3\n 1 2 2\n 1\n 2\n 3\n 4\n",
        ),
    ];
    let files = [
        ("v73.mat", ""),
        ("cells73.mat", "[frames]"),
        ("cells73.mat", "[im]"),
        ("frames.h5", ""),
        ("latest.h5", "[run/frames]"),
        ("sparse.mat", ""),
        ("cell.mat", "[frames]"),
        ("structs.mat", "[poke.frame]"),
        ("frame.bmp", ""),
        ("frame.pgm", ""),
        ("plain.pgm", ""),
        ("packed12.tif", ""),
        ("table.fits", ""),
        ("channels.tif", "[channel=1]"),
        ("positions.ome.tif", "[position=1]"),
        ("one_directory.tif", ""),
        ("appended.npy", ""),
    ];
    let made = samples::cubes().into_iter().chain(samples::planes()).map(|(name, bytes)| (name, "", bytes));
    made.chain(texts.map(|(name, selector, text)| (name, selector, text.into())))
        .chain(files.map(|(name, selector)| (name, selector, lab_file(name))))
        .collect()
}

fn damage(intact: &[u8], places: &[usize], random: &mut impl Rng) -> Vec<u8> {
    let mut bytes = intact.to_vec();
    for _ in 0..random.random_range(1..4) {
        let at = places[random.random_range(..places.len())].min(bytes.len() - 1);
        match random.random_range(0..8) {
            0 => bytes.truncate(at + 1),
            1 => _ = bytes.splice(at..at, intact[random.random_range(..=at)..at].to_vec()),
            2 => bytes[at..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
            3 | 4 => bytes[at] = b"\0\x01 09-,;\"\n#"[random.random_range(..11usize)],
            _ => bytes[at] = random.random(),
        }
    }
    bytes
}

fn is_read(path: &Path) -> bool {
    let read = |mut reader: ImageReader| {
        reader.read(&mut vec![0.0; reader.count().min(MOST_VALUES) as usize], |value| value)
    };
    ImageReader::open(path).and_then(read).is_ok()
}

fn fuzz(seed: u64, trials: usize) {
    let (tell, told) = mpsc::channel();
    let worker = std::thread::spawn(move || {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), random(seed));
        for (name, selector, intact) in all_samples() {
            let (file, path) = (folder.path().join("file"), folder.path().join(format!("file{selector}")));
            fs::write(&file, &intact).unwrap();
            assert!(is_read(&path), "{name}");
            // Most of a FITS or an HDF5 file is padding, and damaging that would test nothing.
            let is_near_data = |&at: &usize| intact[at..].iter().take(4).any(|byte| !b" \0".contains(byte));
            let places: Vec<_> = (0..intact.len()).filter(is_near_data).collect();
            let mut refused = 0;
            for trial in 0..trials {
                tell.send(format!("trial {trial} of {name}, in {}", file.display())).unwrap();
                fs::write(&file, damage(&intact, &places, &mut random)).unwrap();
                refused += usize::from(!is_read(&path));
            }
            assert!(
                refused > trials / 50,
                "{name}: the damage misses the parser, which refused only {refused}"
            );
        }
    });
    let mut last = String::new();
    loop {
        match told.recv_timeout(PATIENCE) {
            Ok(trial) => last = trial,
            Err(RecvTimeoutError::Timeout) => panic!("{last} hangs"),
            Err(RecvTimeoutError::Disconnected) => return assert!(worker.join().is_ok(), "{last} failed"),
        }
    }
}

#[test]
fn a_damaged_file_is_refused_or_read() {
    fuzz(7, 200);
}

#[test]
#[ignore = "takes long"]
fn many_damaged_files_are_refused_or_read() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    fuzz(number("FUZZ_SEED", 8), number("FUZZ_TRIALS", 1500) as usize);
}
