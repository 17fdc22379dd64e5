//! Reads `/proc` and `/sys`, under a root folder that tests can replace.

use std::fs;
use std::path::PathBuf;

pub const CPU: &str = "sys/devices/system/cpu";
pub const INTERRUPTS: &str = "proc/interrupts";
/// An interrupt that has come less often than this since the boot belongs to a device that is idle.
const FEW_INTERRUPTS: u64 = 100;

/// Parses a list of cores such as `0-3,8`.
fn cpu_list(text: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    text.trim().split(',').filter_map(range).flatten().collect()
}

/// Parses the devices' lines of `/proc/interrupts` into the IRQ's number, its count on `core` and its name.
pub fn device_interrupts(table: &str, core: usize) -> Option<Vec<(u32, u64, &str)>> {
    let mut lines = table.lines();
    // Cores that are offline have no column.
    let column = lines.next()?.split_whitespace().position(|name| name == format!("CPU{core}"))?;
    let counts = lines.filter_map(|line| {
        let (number, rest) = line.split_once(':')?;
        let count = rest.split_whitespace().nth(column)?.parse().ok()?;
        Some((number.trim().parse().ok()?, count, rest.split_whitespace().last()?))
    });
    Some(counts.collect())
}

/// How much of each period the kernel lets real-time threads run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Throttling {
    Off,
    /// The runtime is the whole period, which stops no thread either.
    WholePeriod,
    On {
        runtime_us: f64,
        period_us: f64,
    },
}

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

    /// Whether an interrupt is now routed to this core.
    pub fn routes(&self, irq: u32, core: usize) -> bool {
        let routed = |file| self.cores(&format!("proc/irq/{irq}/{file}"));
        routed("effective_affinity_list")
            .or_else(|| routed("smp_affinity_list"))
            .is_some_and(|cores| cores.contains(&core))
    }

    /// Those of `cores` that a busy device has interrupted, and still may.
    pub fn interrupted(&self, cores: &[usize]) -> Vec<usize> {
        let table = self.read(INTERRUPTS).unwrap_or_default();
        let is_interrupted = |&core: &usize| {
            let mut lines = device_interrupts(&table, core).into_iter().flatten();
            lines.any(|(irq, count, _)| count >= FEW_INTERRUPTS && self.routes(irq, core))
        };
        cores.iter().copied().filter(is_interrupted).collect()
    }

    pub fn throttling(&self) -> Option<Throttling> {
        let number = |name| self.number(&format!("proc/sys/kernel/sched_rt_{name}_us"));
        Some(match (number("runtime")?, number("period")?) {
            (-1.0, _) => Throttling::Off,
            (runtime_us, period_us) if runtime_us >= period_us => Throttling::WholePeriod,
            (runtime_us, period_us) => Throttling::On { runtime_us, period_us },
        })
    }

    /// The names within a folder that are numbers, such as the processes in `proc`.
    pub fn numbered(&self, folder: &str) -> Vec<i32> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    /// Whether a hypervisor may be hiding the hardware.
    pub fn is_virtual(&self) -> bool {
        self.read("proc/cpuinfo").is_some_and(|info| info.split_whitespace().any(|flag| flag == "hypervisor"))
    }
}
