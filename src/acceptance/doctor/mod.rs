//! What on this machine could cost a deadline, and what to do about it. It reads, and never changes.
//!
//! docs/doctor.md lists the findings.

mod cores;
mod gpu;
mod limits;
mod stalls;
mod system;

use std::fmt::{self, Display};

use serde::Serialize;

use super::host::Host;
use crate::config::{Config, EngineChoice};
use crate::error::Result;
use crate::realtime::{Cores, allowed_cores, memlock_limit};
use stalls::CoreStalls;
use system::System;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Ok,
    Warning,
    /// It cannot be read here, as in a virtual machine.
    Unknown,
}

impl Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["ok", "warning", "unknown"][*self as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Scripts may rely on it.
    pub name: &'static str,
    pub status: Condition,
    pub found: String,
    /// Missing only where all is well.
    pub remedy: Option<String>,
}

/// A finding that has no name yet.
struct Observed(Condition, String, Option<String>);

impl Observed {
    fn ok(found: impl Display) -> Self {
        Self(Condition::Ok, found.to_string(), None)
    }

    fn warning(found: impl Display, remedy: impl Display) -> Self {
        Self(Condition::Warning, found.to_string(), Some(remedy.to_string()))
    }

    fn unknown(found: impl Display, remedy: impl Display) -> Self {
        Self(Condition::Unknown, found.to_string(), Some(remedy.to_string()))
    }

    /// A warning unless `is_well`.
    fn ok_if(is_well: bool, found: impl Display, remedy: impl Display) -> Self {
        if is_well { Self::ok(found) } else { Self::warning(found, remedy) }
    }
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub host: Host,
    pub loop_core: usize,
    /// The loop's, then those of its workers.
    pub spinning_cores: Vec<usize>,
    pub findings: Vec<Finding>,
    pub stalls: Vec<CoreStalls>,
}

/// What the findings are drawn from, so that tests can make it up.
struct Evidence {
    system: System,
    loop_core: usize,
    spinning: Vec<usize>,
    /// Spinning threads that there is no core for.
    unplaced: usize,
    deadline_us: f64,
    memlock_bytes: Option<u64>,
    /// `/proc/interrupts` before and after the stalls were measured, and the time between.
    interrupts: Option<(String, String)>,
    elapsed_s: f64,
    stalls: Vec<CoreStalls>,
    /// Missing if the rig asks for the CPU engine.
    gpu: Option<gpu::GpuProbe>,
}

impl Evidence {
    fn findings(&self) -> Vec<Finding> {
        let of_host = [
            ("cores", cores::enough(self)),
            ("isolation", cores::isolation(self)),
            ("tickless", cores::tickless(self)),
            ("smt", cores::smt(self)),
            ("governor", cores::governor(self)),
            ("idle_states", cores::idle_states(self)),
            ("interrupts", cores::interrupts(self)),
            ("rt_throttling", limits::throttling(self)),
            ("memlock", limits::memlock(self)),
            ("cpu_quota", limits::quota(self)),
            ("stalls", stalls::judge(self)),
        ];
        let of_gpu = self.gpu.iter().flat_map(|probe| probe.observe(self));
        let named = |(name, Observed(status, found, remedy))| Finding { name, status, found, remedy };
        of_host.into_iter().chain(of_gpu).map(named).collect()
    }
}

/// Judges the cores and the GPU that this rig would use. It fails only if the rig names cores that cannot be.
pub fn diagnose(config: &Config) -> Result<Diagnosis> {
    let cores = Cores::choose(config)?;
    let threads: Vec<_> = [cores.r#loop].into_iter().chain(cores.workers.iter().copied()).collect();
    let spinning: Vec<_> = threads.iter().copied().flatten().collect();
    let choice = (config.r#loop.engine != EngineChoice::Cpu).then_some(config.r#loop.gpu);
    let system = System::at("/");

    // An isolated core is not among the allowed ones, but a rig may name it.
    let mut measured = [allowed_cores(), spinning.clone()].concat();
    measured.sort_unstable();
    measured.dedup();
    let (interrupts_before, start) = (system.read(cores::INTERRUPTS), std::time::Instant::now());
    let stalls = stalls::measure(&measured, &spinning);
    let evidence = Evidence {
        loop_core: cores.r#loop.unwrap_or(0),
        unplaced: threads.len() - spinning.len(),
        deadline_us: config.r#loop.deadline_us,
        memlock_bytes: memlock_limit(),
        interrupts: interrupts_before.zip(system.read(cores::INTERRUPTS)),
        elapsed_s: start.elapsed().as_secs_f64(),
        // Only now: the driver starts threads of its own.
        gpu: choice.map(gpu::GpuProbe::of),
        system,
        spinning,
        stalls,
    };
    let findings = evidence.findings();
    let Evidence { loop_core, spinning, stalls, .. } = evidence;
    Ok(Diagnosis { host: Host::find(choice), loop_core, spinning_cores: spinning, findings, stalls })
}

#[cfg(test)]
mod tests;
