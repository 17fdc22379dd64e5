//! `strehl doctor`

use std::fmt::Write;

use super::options::RigOptions;
use super::{Exit, Terminal};
use crate::acceptance::doctor::{Condition, Diagnosis, Finding, diagnose};

use crate::error::Result;

/// Find what on this machine could cost a deadline, with the remedies. Nothing is changed
#[derive(clap::Args)]
#[command(after_help = "With a rig, it judges the cores and the GPU that the rig would use.\n\n\
                        Examples:\n  strehl doctor\n  strehl doctor --config rig.toml\n  strehl doctor --set loop.core=3 --json\n  strehl doctor --script > tune.sh")]
pub struct Doctor {
    #[command(flatten)]
    rig: RigOptions,
    /// Print the remedies as a shell script, to read and then to run as root
    #[arg(long)]
    script: bool,
}

impl Doctor {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let diagnosis = diagnose(&self.rig.load_if_any()?)?;
        let text = if self.script { diagnosis.script().trim_end().into() } else { describe(&diagnosis) };
        terminal.result(&diagnosis, text)?;
        Ok(Exit::Success)
    }
}

fn describe(Diagnosis { host, findings, stalls, spinning_cores, .. }: &Diagnosis) -> String {
    let mut text = format!("{host}\n\n");
    for Finding { name, status, found, remedy, .. } in findings {
        _ = writeln!(text, "{status:9}{name:15}{found}");
        if let Some(remedy) = remedy {
            _ = writeln!(text, "{:24}help: {remedy}", "");
        }
    }
    _ = writeln!(text, "\ncore{:>12}{:>12}{:>11}", "stalls/s", "longest µs", "time lost");
    for on in stalls {
        let (rate_hz, lost) = (on.count as f64 / on.measured_s, on.total_us / on.measured_s / 1e4);
        let mark = if spinning_cores.contains(&on.core) { "  the rig's" } else { "" };
        _ = writeln!(text, "{:4}{rate_hz:12.0}{:12.1}{lost:10.2}%{mark}", on.core, on.longest_us);
    }
    let [ok, warnings, unknown] = [Condition::Ok, Condition::Warning, Condition::Unknown]
        .map(|status| findings.iter().filter(|finding| finding.status == status).count());
    text + &format!(
        "\n{ok} ok, {warnings} to mend, {unknown} unknown. `strehl accept` tells whether the deadline holds."
    )
}
