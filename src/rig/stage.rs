//! A stage's own end: how a program's code takes a place in a running loop. docs/stages.md describes it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use strehl_hw::FrameFormat;

use super::{Loop, LoopLink};
use crate::config::path_text;
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::realtime::{Mailbox, MailboxLayout, StageEnding, StageInput};

/// A stage spins for its next frame this long after its last one, and then only looks now and then.
const SPIN: Duration = Duration::from_millis(500);
const NAP: Duration = Duration::from_micros(200);
/// A stage that spins lets other threads have its core after so many looks.
const LOOKS_AT_ONCE: usize = 2000;
/// How long [`StagePort::serve`] waits for a frame before it looks at its flag.
const PATIENCE: Duration = Duration::from_millis(50);
/// A stage without frames asks this often whether its loop is still there.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// Your own code in a loop. It is asked for a command in each frame for which the loop is closed.
pub trait Stage {
    /// Changes `command`, which starts as the built-in law's. It is in the mirror's units, with the flat. An error
    /// detaches the stage.
    fn step(&mut self, input: &StageInput<'_>, command: &mut [f32]) -> Result<()>;
}

/// How to [attach](Loop::attach) a stage. Take the default, and set what should differ.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct StageOptions {
    /// What the status calls it.
    pub name: String,
    /// Asks it after each send, for the next frame's command. That adds a frame of delay, and no latency.
    pub after_send: bool,
    /// How long a command waits for its answer. The default is half of the deadline or of the period, whichever is
    /// shorter, and nothing with `after_send`. In lockstep it is half a second.
    pub budget_us: Option<f64>,
    /// Shows it each frame's pixels, which the loop must copy for that.
    pub pixels: bool,
    /// Detaches it once its misses outnumber its answers since then by this many.
    pub most_misses: u32,
}

/// How a stage has fared.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StageStatus {
    /// The name that it gave itself.
    pub name: String,
    /// Whether the loop still asks it.
    pub attached: bool,
    /// Whether the loop has detached it for its misses.
    pub failed: bool,
    /// How many of its answers came in time, and were finite.
    pub answered: u64,
    /// How many frames it gave no answer for in time.
    pub late: u64,
    /// How many of its answers were not finite.
    pub not_finite: u64,
}

/// Where a loop has made room for a stage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageTicket {
    pub version: u32,
    #[serde(serialize_with = "path_text::serialize_required")]
    pub file: PathBuf,
    #[serde(flatten)]
    pub layout: MailboxLayout,
}

/// A place in a running loop, from which a [`Stage`] is served. Dropping it gives the loop back to its built-in law.
pub struct StagePort {
    pub(crate) mailbox: Mailbox,
    pub(crate) layout: MailboxLayout,
    /// The lock on this file tells the loop that the stage's process is alive.
    pub(crate) file: File,
    link: Arc<dyn LoopLink>,
    asked: Instant,
    checked: Instant,
}

impl Default for StageOptions {
    fn default() -> Self {
        Self { name: "unnamed".into(), after_send: false, budget_us: None, pixels: false, most_misses: 200 }
    }
}

impl StageTicket {
    pub const VERSION: u32 = 1;
}

impl Loop {
    /// Makes a place for a stage. A loop has one at a time, and asks it nothing until it is served.
    pub fn attach(&self, options: &StageOptions) -> Result<StagePort> {
        StagePort::open(self.link.clone(), options)
    }
}

impl StagePort {
    pub(crate) fn open(link: Arc<dyn LoopLink>, options: &StageOptions) -> Result<Self> {
        ensure!(options.budget_us.is_none_or(f64::is_finite), "a stage's budget must be finite");
        let StageTicket { version, file: path, layout } = link.attach(options)?;
        ensure!(
            version == StageTicket::VERSION,
            "the loop's stages have version {version}";
            "use the loop's own strehl"
        );
        let open = || {
            let file = File::options().read(true).write(true).open(&path)?;
            file.lock()?;
            fs::remove_file(&path)?;
            Ok::<_, Error>((Mailbox::map(&file, &layout)?, file))
        };
        let (mailbox, file) = open().about(path.display())?;
        Ok(Self { mailbox, layout, file, link, asked: Instant::now(), checked: Instant::now() })
    }

    /// The size and the pixel type of the loop's frames.
    pub fn frame_format(&self) -> FrameFormat {
        self.layout.format
    }

    /// How many slopes a frame has.
    pub fn slopes(&self) -> usize {
        self.layout.slopes
    }

    /// How many values a command has.
    pub fn actuators(&self) -> usize {
        self.layout.actuators
    }

    /// Waits a while for a frame. Returns whether one has come, or `None` if the loop has ended.
    pub(crate) fn await_frame(&mut self) -> Result<Option<bool>> {
        if !self.mailbox.is_serving() {
            self.mailbox.set_serving(true);
        }
        let start = Instant::now();
        loop {
            match self.mailbox.ending() {
                Some(StageEnding::LoopEnded) => return Ok(None),
                Some(StageEnding::TooManyMisses) => return Err(self.why_detached()),
                None => {}
            }
            if (0..LOOKS_AT_ONCE).any(|_| !self.mailbox.is_answered()) {
                self.asked = start;
                return Ok(Some(true));
            }
            let now = Instant::now();
            if now > self.asked.max(self.checked) + CHECK_PERIOD {
                self.checked = now;
                self.link.status()?;
            }
            if now > start + PATIENCE {
                return Ok(Some(false));
            }
            if now > self.asked + SPIN { std::thread::sleep(NAP) } else { std::thread::yield_now() }
        }
    }

    fn why_detached(&self) -> Error {
        let stage = self.link.status().ok().and_then(|status| status.stage);
        let (late, not_finite) = stage.map_or((0, 0), |stage| (stage.late, stage.not_finite));
        let counts = format!("{late} answers were late, and {not_finite} were not finite");
        let error = Error::of(
            ErrorKind::Refused,
            format!("the loop has detached the stage, and runs its built-in law: {counts}"),
        );
        match late > not_finite {
            true => error
                .help("a late stage needs a core of its own, a larger budget, or its place after the send"),
            false => error,
        }
    }

    /// Answers the loop's frames on this thread, until `stop` is set or the loop ends. The thread spins, and so needs
    /// a core of its own. If the loop detaches the stage for its misses, the error is [`ErrorKind::Refused`].
    pub fn serve(mut self, stage: &mut dyn Stage, stop: &AtomicBool) -> Result<()> {
        while !stop.load(Relaxed) && self.await_frame()?.is_some() {
            if let Some((input, command)) = self.mailbox.question() {
                command.copy_from_slice(input.built_in);
                stage.step(&input, command)?;
                self.mailbox.answer();
            }
        }
        Ok(())
    }
}

impl Drop for StagePort {
    fn drop(&mut self) {
        self.mailbox.set_serving(false);
        // A program may still have the file mapped, which would keep the lock.
        _ = self.file.unlock();
    }
}
