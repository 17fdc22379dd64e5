//! Writes lists of cores, for the kernel and for people.

/// Formats cores as the kernel takes them, such as `0-3,8`.
pub fn list(cores: &[usize]) -> String {
    let mut cores = cores.to_vec();
    cores.sort_unstable();
    cores.dedup();
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cores.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",")
}

/// Formats cores for a sentence, such as `core 3` or `cores 2-3`.
pub fn named(cores: &[usize]) -> String {
    format!("core{} {}", if cores.len() == 1 { "" } else { "s" }, list(cores))
}
