//! The arrays that keys name, read and checked.

use std::path::Path;

use super::{UNLIMITED, flush};
use crate::config::Values;
use crate::error::{About, Error, Result, ensure};
use crate::formats::{ImageReader, reserve, shape_text};

/// Names a key and its file for an error message, as in `pixels.dark (dark.fits)`.
pub fn subject(key: &str, path: &Path) -> String {
    format!("{key} ({})", path.display())
}

/// Whether two shapes differ only in axes of length 1.
pub fn same_shape(a: &[usize], b: &[usize]) -> bool {
    a.iter().filter(|&&side| side != 1).eq(b.iter().filter(|&&side| side != 1))
}

/// Refuses NaN, infinities and magnitudes that no calibration has, and flushes tiny ones to zero.
pub fn check_finite(values: &mut [f32], shape: &[usize]) -> Result<()> {
    if let Some(index) = values.iter().position(|value| value.is_nan() || value.abs() > UNLIMITED) {
        let strides = (1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>());
        let place: Vec<_> = strides.zip(shape).map(|(stride, side)| index / stride % side).collect();
        let error = Error::new(format!("the value at {place:?} is {:?}", values[index]));
        return Err(error.help(format!("every value must be finite, and within {UNLIMITED:e} of zero")));
    }
    values.iter_mut().for_each(|value| *value = flush(*value));
    Ok(())
}

/// Loads the values of `key`, which must have this shape.
pub fn load_values(key: &str, values: &Values, shape: &[usize]) -> Result<Vec<f32>> {
    let len: usize = shape.iter().product();
    let (mut values, subject) = match values {
        Values::Uniform(value) => {
            let mut values = reserve(len).about(key)?;
            values.resize(len, *value as f32);
            (values, key.to_owned())
        }
        Values::List(list) => {
            ensure!(list.len() == len, "{key} lists {} values, but this rig needs {len}", list.len());
            (list.iter().map(|&value| value as f32).collect(), key.to_owned())
        }
        Values::Rows(_) => {
            let (given, list) = values.written().unwrap_or_default();
            ensure!(
                same_shape(&given, shape),
                "{key} is {}, but this rig needs {}",
                shape_text(&given),
                shape_text(shape)
            );
            (list.iter().map(|&value| value as f32).collect(), key.to_owned())
        }
        Values::File(path) => {
            let subject = subject(key, path);
            let reader = ImageReader::open(path).about(&subject)?;
            ensure!(
                same_shape(reader.shape(), shape),
                "{subject} is {}, but this rig needs {}",
                shape_text(reader.shape()),
                shape_text(shape)
            );
            (reader.read_all(|value| value as f32).about(&subject)?, subject)
        }
    };
    check_finite(&mut values, shape).about(subject)?;
    Ok(values)
}

/// Loads a table of shape `[n, N]`, where n may be at most `most`.
pub fn load_rows<const N: usize>(key: &str, path: &Path, most: usize) -> Result<Vec<[f64; N]>> {
    let subject = subject(key, path);
    let mut reader = ImageReader::open(path).about(&subject)?;
    let rows = reader.shape().iter().product::<usize>() / N;
    ensure!(
        same_shape(reader.shape(), &[rows, N]),
        "{subject} is {}, but must be n x {N}",
        shape_text(reader.shape())
    );
    ensure!(rows <= most, "{subject} has {rows} rows, and the limit is {most}");
    let mut table = reserve(rows).about(&subject)?;
    table.resize(rows, [0.0; N]);
    reader.read(table.as_flattened_mut(), |value| value).about(&subject)?;
    if let Some(index) = table.iter().position(|row| row.iter().any(|value| !value.is_finite())) {
        return Err(Error::new(format!("{subject}: row {index} is {:?}, and must be finite", table[index])));
    }
    Ok(table)
}
