mod binary;
mod claims;
mod libraries;
mod samples;
mod text;

use std::fs;
use std::path::Path;

use rand::Rng;

use super::ImageReader;
use crate::error::Result;
use crate::testing::random;

type ShapeAndValues = (Vec<usize>, Vec<f64>);

fn read_path(path: &Path) -> Result<ShapeAndValues> {
    let reader = ImageReader::open(path)?;
    Ok((reader.shape().to_vec(), reader.read_all(|value| value)?))
}

/// Reads a file of this content, whose name says nothing of its format.
fn read(content: impl AsRef<[u8]>, selector: &str) -> Result<ShapeAndValues> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), content).unwrap();
    read_path(&folder.path().join(format!("file{selector}")))
}

fn refusal(content: impl AsRef<[u8]>, selector: &str) -> String {
    read(content, selector).expect_err("it should be refused").to_string()
}

#[test]
fn a_damaged_file_is_refused_or_read_in_full() {
    const TRIALS: usize = 400;
    let (folder, mut random) = (tempfile::tempdir().unwrap(), random(7));
    let path = folder.path().join("damaged");
    let text = ("text", "# a\r\n\"x\";y\r\n0,5;-1,5e3;\r\n2;nan\r\n\u{2212}3;4\r\n".into());
    for (format, intact) in samples::cubes().into_iter().chain(samples::planes()).chain([text]) {
        // Most of a FITS file is padding, and damaging that would test nothing.
        let places: Vec<_> = (0..intact.len())
            .filter(|&at| intact[at..].iter().take(4).any(|byte| !b" \0".contains(byte)))
            .collect();
        let mut refused = 0;
        for _ in 0..TRIALS {
            let mut bytes = intact.clone();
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
            fs::write(&path, bytes).unwrap();
            match read_path(&path) {
                Ok((shape, values)) => assert_eq!(shape.iter().product::<usize>(), values.len(), "{format}"),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > TRIALS / 4, "{format}: the damage misses the parser, which refused only {refused}");
    }
}

#[test]
fn a_panic_in_a_decoder_is_an_error() {
    let error = super::values::decode("TIFF", || -> Result<()> { panic!("index out of range") }).unwrap_err();
    assert_eq!(error.message, "it cannot be read as TIFF: it is damaged");
}
