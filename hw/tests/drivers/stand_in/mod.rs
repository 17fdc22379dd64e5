//! Builds the C libraries that stand in for the vendors' SDKs, and reads what they were asked to do.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const SOURCES: [(&str, &str); 7] = [
    ("journal.h", include_str!("journal.h")),
    ("alpao.c", include_str!("alpao.c")),
    ("aravis.c", include_str!("aravis.c")),
    ("bmc.c", include_str!("bmc.c")),
    ("plugin.c", include_str!("plugin.c")),
    ("strehl_plugin.h", include_str!("../../../include/strehl_plugin.h")),
    ("bench.c", include_str!("../../../../examples/plugin/bench.c")),
];

/// One library, with a state and a journal of its own.
pub struct StandIn {
    folder: tempfile::TempDir,
    pub library: PathBuf,
}

impl StandIn {
    /// Builds `source` with each `NAME` or `NAME=VALUE` defined. journal.h lists those that every stand-in
    /// takes.
    /// A word that starts with a dash goes to the compiler as it is.
    pub fn new(source: &str, defines: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        SOURCES.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        let stand_in = Self { library: folder.path().join("libstandin.so"), folder };
        stand_in.build(source, defines, &stand_in.library);
        stand_in
    }

    pub fn build(&self, source: &str, defines: &str, library: &Path) {
        let built = Command::new("cc")
            .current_dir(self.folder.path())
            .args(["-shared", "-fPIC", "-std=c11", "-Wall", source, "-lm", "-o"])
            .arg(library)
            .arg(format!("-DJOURNAL={:?}", self.folder.path().join("journal")))
            .args(
                defines
                    .split_whitespace()
                    .map(|word| if word.starts_with('-') { word.into() } else { format!("-D{word}") }),
            )
            .output()
            .unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    }

    /// The journal's complete lines so far. It panics if the stand-in has noted a wrong call.
    fn journal(&self) -> Vec<String> {
        let journal = fs::read_to_string(self.folder.path().join("journal")).unwrap_or_default();
        assert!(!journal.contains("MISUSE"), "{journal}");
        journal.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(String::from).collect()
    }

    /// The calls in their order, with each run of commands as one `send`.
    pub fn calls(&self) -> Vec<String> {
        let brief = |line: String| if line.starts_with("send") { "send".into() } else { line };
        let mut calls: Vec<_> = self.journal().into_iter().map(brief).collect();
        calls.dedup_by(|a, b| a == "send" && b == "send");
        calls
    }

    /// The commands that the stand-in has taken.
    pub fn commands(&self) -> Vec<Vec<f64>> {
        let values = |line: &String| {
            Some(line.strip_prefix("send")?.split_whitespace().map(|value| value.parse().unwrap()).collect())
        };
        self.journal().iter().filter_map(values).collect()
    }
}
