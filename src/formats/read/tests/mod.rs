mod binary;
mod claims;
mod folders;
mod fuzz;
mod lab_files;
mod libraries;
mod samples;
mod text;

use std::fs;
use std::path::Path;

use super::ImageReader;
use crate::error::Result;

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

fn warnings_of(path: &Path) -> String {
    ImageReader::open(path).unwrap().reading().warnings.join("\n")
}

fn warnings(content: impl AsRef<[u8]>, selector: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), content).unwrap();
    warnings_of(&folder.path().join(format!("file{selector}")))
}

/// A file that a library of the field has written. `tests/python/arrays.py` compares many more with their writers.
fn lab_file(name: &str) -> Vec<u8> {
    fs::read(Path::new("tests/data/lab-files").join(name)).unwrap()
}

#[test]
fn a_panic_in_a_decoder_is_an_error() {
    let error = super::values::decode("TIFF", || -> Result<()> { panic!("index out of range") }).unwrap_err();
    assert_eq!(error.message, "it cannot be read as TIFF: it is damaged");
}
