//! Tells the user of a doubt about a file.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock::lock;

/// One command may open a file several times, so a warning is not given again for this long.
const QUIET_FOR: Duration = Duration::from_secs(60);

static RECENT: Mutex<Vec<(Instant, String)>> = Mutex::new(Vec::new());

pub fn warn_about(file: impl Display, doubt: &str) {
    let (warning, mut recent) = (format!("{file}: {doubt}"), lock(&RECENT));
    recent.retain(|(given, _)| given.elapsed() < QUIET_FOR);
    if recent.iter().all(|(_, given)| *given != warning) {
        tracing::warn!("{warning}");
        recent.push((Instant::now(), warning));
    }
}
