//! `journal.jsonl`: what each new segment adds to the manifest of a recording that has not ended.
//!
//! Rewriting the manifest for every segment would take time and disk with the square of their number.
//! So each segment appends one line here, and the manifest may lag. A recording that ends has a whole
//! manifest, and no journal.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

use serde::{Deserialize, Serialize};

use super::manifest::{Manifest, Segment};
use crate::error::{About, Result, ensure};
use crate::realtime::Dropped;

pub const JOURNAL: &str = "journal.jsonl";
pub const JOURNAL_VERSION: u32 = 1;

/// One line of the journal: a segment that has been opened, and the gaps and checksums that are new since the
/// previous segment was opened.
#[derive(Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    pub version: u32,
    pub number: usize,
    pub segment: Segment,
    /// The number of rows in the previous segment.
    pub previous_rows: u64,
    pub gaps: Vec<Dropped>,
    pub checksums: BTreeMap<String, String>,
}

impl Manifest {
    pub(super) fn add(&mut self, entry: JournalEntry) {
        if let Some(previous) = self.segments.last_mut() {
            previous.rows = Some(entry.previous_rows);
        }
        self.segments.push(entry.segment);
        self.gaps.extend(entry.gaps);
        self.checksums.extend(entry.checksums);
    }

    /// Adds the segments that only the journal has. A last line that was cut short is left out.
    pub(super) fn catch_up(&mut self, journal: File) -> Result<()> {
        let (mut journal, mut line) = (BufReader::new(journal), Vec::new());
        for number in 1.. {
            line.clear();
            journal.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") {
                break;
            }
            let entry: JournalEntry = serde_json::from_slice(&line).about(format_args!("line {number}"))?;
            ensure!(
                entry.version == JOURNAL_VERSION,
                "its version is {}, and this strehl reads version {JOURNAL_VERSION}", entry.version;
                "use a newer strehl"
            );
            ensure!(entry.number <= self.segments.len(), "it is damaged: it has lost a segment");
            if entry.number == self.segments.len() {
                self.add(entry);
            }
        }
        Ok(())
    }
}
