//! Allocates memory whose size comes from a file or a configuration, so that too large a size is an error.

use crate::error::{Error, ErrorKind, Result, ensure};

/// Returns an empty vector with room for `len` values, or an error if this machine does not have the memory.
pub fn reserve<T>(len: usize) -> Result<Vec<T>> {
    const SMALL: usize = 16 << 20;
    let bytes = len.saturating_mul(size_of::<T>());
    if let Some(free) = (bytes > SMALL).then(available_bytes).flatten() {
        ensure!(
            kind = Io,
            bytes <= free,
            "it needs {} MB of memory, and {} MB is free",
            bytes / 1_000_000,
            free / 1_000_000
        );
    }
    let mut values = Vec::new();
    values
        .try_reserve_exact(len)
        .map_err(|_| Error::of(ErrorKind::Io, format!("cannot allocate {bytes} bytes")))?;
    Ok(values)
}

/// Fails unless this many bytes can be allocated. Call it before code that aborts when an allocation fails.
pub fn check_room(bytes: usize) -> Result<()> {
    // The compiler would remove an allocation that nothing uses.
    reserve::<u8>(bytes).map(|room| drop(std::hint::black_box(room)))
}

/// Returns the machine's available memory, or what is left of a container's or a service's limit if that is
/// less.
fn available_bytes() -> Option<usize> {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let field = |path: &str, key: &str| {
        read(path)?
            .lines()
            .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<usize>().ok())
    };
    let within_group = || {
        let group = format!(
            "/sys/fs/cgroup{}",
            read("/proc/self/cgroup")?.lines().find_map(|line| line.strip_prefix("0::"))?
        );
        Some(
            field(&format!("{group}/memory.max"), "")?
                .saturating_sub(field(&format!("{group}/memory.stat"), "anon ")?),
        )
    };
    field("/proc/meminfo", "MemAvailable:")
        .map(|kilobytes| kilobytes << 10)
        .into_iter()
        .chain(within_group())
        .min()
}

/// Writes a shape for a message, as in `3 x 4`.
pub fn shape_text(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).collect::<Vec<_>>().join(" x ")
}
