//! Results go to standard output. Logs, progress and the status line go to standard error.
//!
//! A terminal that has gone away is never an error: the loop must still be able to park.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::error::{Error, Result};

/// The progress bars and the status line. They are hidden while a log line or a result is written.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

const LOG_PERIOD: Duration = Duration::from_secs(10);

struct Log;

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        _ = BARS.suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Terminal {
    json: bool,
}

impl Terminal {
    pub fn new(json: bool) -> Self {
        _ = tracing_subscriber::fmt().with_writer(|| Log).without_time().with_target(false).try_init();
        Self { json }
    }

    /// Prints a command's result, as JSON or as text.
    pub fn result(&self, json: &impl Serialize, text: impl Display) -> Result<()> {
        let output = if self.json { serde_json::to_string_pretty(json)? } else { text.to_string() };
        match BARS.suspend(|| writeln!(io::stdout(), "{}", output.trim_end())) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::from(cause).about("standard output"))
            }
            _ => Ok(()),
        }
    }

    pub fn error(&self, error: &Error) {
        _ = writeln!(Log, "error: {error}");
    }

    fn bar(template: &str) -> ProgressBar {
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        BARS.add(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
    }

    /// Returns a function that shows a progress bar, given the amount done and the total. The bar appears at
    /// the first call. If standard error is not a terminal, the progress is logged every ten seconds.
    pub fn progress(&self, label: &'static str) -> impl FnMut(u64, u64) + use<> {
        let (mut bar, mut logged) = (None, Instant::now());
        move |done, total| {
            let bar = bar.get_or_insert_with(|| {
                Self::bar("{msg} {wide_bar} {pos}/{len}, {eta} left").with_message(label)
            });
            if bar.is_hidden() && logged.elapsed() >= LOG_PERIOD {
                logged = Instant::now();
                tracing::info!("{label}: {done} of {total}");
            }
            bar.set_length(total);
            bar.set_position(done);
            if done == total {
                bar.finish_and_clear();
            }
        }
    }

    pub fn status_line(&self) -> StatusLine {
        StatusLine { bar: Self::bar("{wide_msg}"), shown: Instant::now() }
    }
}

/// A line that is redrawn on a terminal. If standard error is not a terminal, the line is logged every ten
/// seconds.
pub struct StatusLine {
    bar: ProgressBar,
    shown: Instant,
}

impl StatusLine {
    pub fn show(&mut self, text: impl FnOnce() -> String) {
        let hidden = self.bar.is_hidden();
        if self.shown.elapsed() >= if hidden { LOG_PERIOD } else { Duration::from_millis(200) } {
            self.shown = Instant::now();
            if hidden { tracing::info!("{}", text()) } else { self.bar.set_message(text()) }
        }
    }
}

/// Formats labelled lines, with the values aligned in a column.
pub fn fields<'a>(lines: impl IntoIterator<Item = (&'a str, String)>) -> String {
    lines.into_iter().map(|(label, value)| format!("{label:<12}{value}\n")).collect()
}
