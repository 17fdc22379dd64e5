//! Compares the reader with astropy, h5py, NumPy, SciPy, tifffile and Pillow.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::read_path;

#[derive(serde::Deserialize)]
struct LibraryCase {
    path: PathBuf,
    /// The expected shape, or `None` for a file that must be refused.
    shape: Option<Vec<usize>>,
}

/// Compares the files that the script writes, and those in `folders`. Returns how many cases there were.
fn compare(folders: &[&str]) -> usize {
    let out = tempfile::tempdir().unwrap();
    assert!(
        Command::new("python3")
            .arg("tests/python/arrays.py")
            .arg(out.path())
            .args(folders)
            .status()
            .unwrap()
            .success()
    );
    let cases: Vec<LibraryCase> =
        serde_json::from_slice(&fs::read(out.path().join("cases.json")).unwrap()).unwrap();
    let fault = |(number, LibraryCase { path, shape }): (usize, &LibraryCase)| {
        let fault = match (read_path(path), shape) {
            (Err(_), None) => return None,
            (Err(error), Some(_)) => error.message,
            (Ok((found, values)), Some(shape)) if found == *shape => {
                let bytes = fs::read(out.path().join(format!("{number}.f64"))).unwrap();
                let expected = bytes.as_chunks().0.iter().map(|&bytes| f64::from_ne_bytes(bytes));
                // astropy scales 16-bit integers in single precision.
                let agree = |(a, b): &(f64, f64)| {
                    a == b || (a - b).abs() <= 2e-7 * b.abs() || a.is_nan() && b.is_nan()
                };
                format!("{:?} differ", values.into_iter().zip(expected).find(|pair| !agree(pair))?)
            }
            (Ok((found, _)), _) => format!("it is {found:?}, and not {shape:?}"),
        };
        Some(format!("{}: {fault}", path.display()))
    };
    let faults: Vec<_> = cases.iter().enumerate().filter_map(fault).collect();
    assert!(faults.is_empty(), "{faults:#?}");
    cases.len()
}

#[test]
#[ignore = "needs Python with astropy, h5py, scipy, tifffile and pillow"]
fn what_the_libraries_write_reads_as_they_read_it() {
    assert!(compare(&[]) > 300);
}

#[test]
#[ignore = "needs ../shared, and Python with astropy, h5py, scipy, tifffile and pillow"]
fn files_from_observatories_read_as_astropy_reads_them() {
    assert!(compare(&["../shared/data/fits", "../shared/data/spots", "../shared/data/rig"]) > 64);
}
