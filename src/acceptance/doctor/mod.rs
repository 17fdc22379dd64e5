//! Finds what on this machine could cost a deadline, and says what to do about it. It changes no setting.
//!
//! docs/doctor.md lists the findings.

mod cores;
mod gpu;
mod limits;
mod script;
mod stalls;
mod words;

use std::fmt::{self, Display};

use serde::Serialize;

use super::host::Host;
use crate::config::{Config, EngineChoice};
use crate::error::Result;
use crate::realtime::{Cores, INTERRUPTS, Standby, System, allowed_cores, memlock_limit};
use stalls::CoreStalls;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Ok,
    Warning,
    /// The setting cannot be read here, as is common in a virtual machine.
    Unknown,
}

impl Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["ok", "warning", "unknown"][*self as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// A stable identifier, on which scripts may rely.
    pub name: &'static str,
    pub status: Condition,
    pub found: String,
    /// What to do about it. Only a finding whose status is `Ok` has none.
    pub remedy: Option<String>,
    /// The lines of shell that carry the remedy out, as root, if a shell can.
    pub commands: Vec<String>,
}

/// A finding that has no name yet.
struct Observed(Condition, String, Option<String>, Vec<String>);

impl Observed {
    fn ok(found: impl Display) -> Self {
        Self(Condition::Ok, found.to_string(), None, Vec::new())
    }

    fn warning(found: impl Display, remedy: impl Display) -> Self {
        Self(Condition::Warning, found.to_string(), Some(remedy.to_string()), Vec::new())
    }

    fn unknown(found: impl Display, remedy: impl Display) -> Self {
        Self(Condition::Unknown, found.to_string(), Some(remedy.to_string()), Vec::new())
    }

    /// Adds the commands that carry out the remedy of a warning. They must hold only numbers and our own words.
    fn mended_by(mut self, commands: impl IntoIterator<Item = String>) -> Self {
        if self.0 == Condition::Warning {
            self.3.extend(commands);
        }
        self
    }

    /// Returns `ok` if `is_well`, and otherwise a warning with the remedy.
    fn ok_if(is_well: bool, found: impl Display, remedy: impl Display) -> Self {
        if is_well { Self::ok(found) } else { Self::warning(found, remedy) }
    }
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub host: Host,
    pub loop_core: usize,
    /// The loop thread's core, followed by the cores of its workers and of its standby.
    pub spinning_cores: Vec<usize>,
    pub findings: Vec<Finding>,
    pub stalls: Vec<CoreStalls>,
}

/// The data from which the findings are drawn. It is gathered first, so that tests can supply their own.
struct Evidence {
    system: System,
    loop_core: usize,
    spinning: Vec<usize>,
    standby: Standby,
    /// The number of spinning threads for which there is no core.
    unplaced: usize,
    deadline_us: f64,
    memlock_bytes: Option<u64>,
    /// The text of `/proc/interrupts` before and after the stalls were measured, `elapsed_s` apart.
    interrupts: Option<(String, String)>,
    elapsed_s: f64,
    stalls: Vec<CoreStalls>,
    /// The GPU's state. It is not probed if the rig asks for the CPU engine.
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
            ("standby", cores::standby(self)),
            ("fair_server", limits::fair_server(self)),
        ];
        let of_gpu = self.gpu.iter().flat_map(|probe| probe.observe(self));
        let named = |(name, Observed(status, found, remedy, commands))| Finding {
            name,
            status,
            found,
            remedy,
            commands,
        };
        of_host.into_iter().chain(of_gpu).map(named).collect()
    }
}

/// Judges the cores and the GPU that this rig would use. It fails only if the rig's choice of cores is
/// invalid.
pub fn diagnose(config: &Config) -> Result<Diagnosis> {
    let cores = Cores::choose(config)?;
    let threads: Vec<_> = [cores.r#loop]
        .into_iter()
        .chain(cores.workers.iter().copied())
        .chain(cores.standby.core().map(Some))
        .collect();
    let spinning: Vec<_> = threads.iter().copied().flatten().collect();
    let choice = (config.r#loop.engine != EngineChoice::Cpu).then_some(config.r#loop.gpu);
    let system = System::at("/");

    // An isolated core is not among the allowed ones, but a rig may name it.
    let mut measured = [allowed_cores(), spinning.clone()].concat();
    measured.sort_unstable();
    measured.dedup();
    let (interrupts_before, start) = (system.read(INTERRUPTS), std::time::Instant::now());
    let stalls = stalls::measure(&measured, &spinning);
    let evidence = Evidence {
        loop_core: cores.r#loop.unwrap_or(0),
        standby: cores.standby,
        unplaced: threads.len() - spinning.len(),
        deadline_us: config.r#loop.deadline_us,
        memlock_bytes: memlock_limit(),
        interrupts: interrupts_before.zip(system.read(INTERRUPTS)),
        elapsed_s: start.elapsed().as_secs_f64(),
        // The GPU is probed after the stalls are measured, because its driver starts threads of its own.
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
