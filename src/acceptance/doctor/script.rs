//! The remedies as a shell script, for the user to read and then to run.

use std::fmt::Write;

use super::{Condition, Diagnosis, Finding};

const HEADER: &str = "\
#!/bin/sh
# Remedies for what `strehl doctor` found on this machine. Read them, and then run this as root.
# The commands last until the next boot. A remedy that has no command is left for you to carry out.
# Name the cores that it tunes in loop.core and loop.standby_core, or the next run may choose others.
";

/// Writes a comment that stays one, whatever the text holds.
fn comment(script: &mut String, text: &str) {
    _ = writeln!(script, "# {}", text.replace(char::is_control, " "));
}

impl Diagnosis {
    pub fn script(&self) -> String {
        script(&self.findings)
    }
}

pub(super) fn script(findings: &[Finding]) -> String {
    let mut script = String::from(HEADER);
    for Finding { name, status, found, remedy, commands } in
        findings.iter().filter(|finding| finding.status != Condition::Ok)
    {
        script.push('\n');
        comment(&mut script, &format!("{name} ({status}): {found}"));
        comment(&mut script, &format!("Remedy: {}", remedy.as_deref().unwrap_or_default()));
        commands.iter().for_each(|command| _ = writeln!(script, "{command}"));
    }
    if findings.iter().all(|finding| finding.status == Condition::Ok) {
        script.push_str("\n# There is nothing to mend.\n");
    }
    script
}
