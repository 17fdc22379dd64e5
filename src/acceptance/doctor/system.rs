//! Reads `/proc` and `/sys`, under a root folder that tests can replace.

use std::fs;
use std::path::PathBuf;

use crate::realtime::cpu_list;

pub const CPU: &str = "sys/devices/system/cpu";

pub struct System {
    root: PathBuf,
}

impl System {
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Returns a file's text, trimmed. The path must have no leading slash.
    pub fn read(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.root.join(path)).ok()?).trim().to_owned())
    }

    /// The number that the file begins with, as in `16.0 GT/s PCIe`.
    pub fn number(&self, path: &str) -> Option<f64> {
        self.read(path)?.split_whitespace().next()?.parse().ok()
    }

    pub fn cores(&self, path: &str) -> Option<Vec<usize>> {
        self.read(path).map(|list| cpu_list(&list))
    }

    /// The hardware threads of this core's physical core, itself included.
    pub fn siblings(&self, core: usize) -> Option<Vec<usize>> {
        self.cores(&format!("{CPU}/cpu{core}/topology/thread_siblings_list"))
    }

    /// Whether a hypervisor may be hiding the hardware.
    pub fn is_virtual(&self) -> bool {
        self.read("proc/cpuinfo").is_some_and(|info| info.split_whitespace().any(|flag| flag == "hypervisor"))
    }
}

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
