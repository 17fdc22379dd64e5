//! Spins on the clock on each core. A gap between two readings is time that the core was taken away.

use std::thread;

use serde::Serialize;
use strehl_hw::clock;

use super::{Evidence, Observed};
use crate::realtime::pin;
use crate::sorting::Sort;

/// How long the rig's cores are measured, all at once, and then how long the other cores are.
const PHASES_NS: [u64; 2] = [1_000_000_000, 500_000_000];
const STALL_NS: u64 = 5_000;
/// The share of the deadline that one stall may take.
const TOLERATED_SHARE: f64 = 0.1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CoreStalls {
    pub core: usize,
    pub measured_s: f64,
    /// The number of gaps longer than 5 µs.
    pub count: u64,
    pub longest_us: f64,
    pub total_us: f64,
}

pub fn watch(core: usize, length_ns: u64, mut now_ns: impl FnMut() -> u64) -> CoreStalls {
    let start_ns = now_ns();
    let (mut last_ns, mut count, mut longest_ns, mut total_ns) = (start_ns, 0, 0, 0);
    while last_ns - start_ns < length_ns {
        let gap_ns = now_ns().saturating_sub(last_ns);
        last_ns += gap_ns;
        longest_ns = longest_ns.max(gap_ns);
        if gap_ns > STALL_NS {
            count += 1;
            total_ns += gap_ns;
        }
    }
    let [longest_us, total_us] = [longest_ns, total_ns].map(|ns| ns as f64 / 1e3);
    CoreStalls { core, measured_s: (last_ns - start_ns) as f64 / 1e9, count, longest_us, total_us }
}

/// Measures the stalls on each of `cores`. The rig's cores go first, by themselves: with every core busy, the
/// machine's other work would be pushed on to them. A core that this process may not use is left out.
pub fn measure(cores: &[usize], spinning: &[usize]) -> Vec<CoreStalls> {
    let (first, second): (Vec<usize>, Vec<usize>) = cores.iter().partition(|core| spinning.contains(core));
    let measure_phase = |(cores, length_ns): (Vec<usize>, u64)| {
        let start = |core| {
            thread::Builder::new().spawn(move || pin(core).then(|| watch(core, length_ns, clock::now_ns)))
        };
        let threads: Vec<_> = cores.into_iter().flat_map(start).collect();
        threads.into_iter().filter_map(|thread| thread.join().ok()?)
    };
    let mut stalls: Vec<_> = [first, second].into_iter().zip(PHASES_NS).flat_map(measure_phase).collect();
    stalls.order_by_key(|stalls| stalls.core);
    stalls
}

pub fn judge(Evidence { stalls, spinning, deadline_us, .. }: &Evidence) -> Observed {
    let used = stalls.iter().filter(|stalls| spinning.contains(&stalls.core));
    let Some(CoreStalls { core, measured_s, longest_us, .. }) =
        used.max_by(|a, b| a.longest_us.total_cmp(&b.longest_us))
    else {
        return Observed::unknown(
            "no thread could be pinned to the rig's cores",
            "set loop.core to a core that this process may use",
        );
    };
    Observed::ok_if(
        *longest_us <= TOLERATED_SHARE * deadline_us,
        format!(
            "the longest in {measured_s:.1} s was {longest_us:.1} µs, on core {core}; \
             the deadline is {deadline_us} µs"
        ),
        "mend the other warnings, or choose a quieter core; \
         if stalls remain, look to the firmware (hwlatdetect) or the hypervisor",
    )
}
