//! Allocation whose size comes from a file or a configuration.

use crate::error::{Error, Result, ensure};

/// An empty vector with room for `len` values, or an error if this machine does not have it.
pub fn reserve<T>(len: usize) -> Result<Vec<T>> {
    const SMALL: usize = 16 << 20;
    let bytes = len.saturating_mul(size_of::<T>());
    if let Some(free) = (bytes > SMALL).then(available_bytes).flatten() {
        ensure!(
            bytes <= free,
            "it needs {} MB of memory, and {} MB is free",
            bytes / 1_000_000,
            free / 1_000_000
        );
    }
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::new(format!("cannot allocate {bytes} bytes")))?;
    Ok(values)
}

fn available_bytes() -> Option<usize> {
    let info = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kilobytes = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    kilobytes.trim_end_matches("kB").trim().parse::<usize>().ok()?.checked_mul(1024)
}

/// `3 x 4`.
pub fn shape_text(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).collect::<Vec<_>>().join(" x ")
}
