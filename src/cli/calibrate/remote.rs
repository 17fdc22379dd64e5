//! A running loop, reached through its control API.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::calibrate::{RunningLoop, Stretch};
use crate::cli::Terminal;
use crate::config::path_text;
use crate::error::{Error, Result, ensure};
use crate::formats::{Sample, write_image};
use crate::realtime::{Mode, Trip};
use crate::rig::{Capture, Status, Wanted};
use crate::server::{Client, Running};

const POLL: Duration = Duration::from_millis(100);
/// A loop that skips more of its frames than this has no one delay.
const MOST_SKIPPED: f64 = 0.05;

pub struct Remote<'a> {
    pub client: Arc<Client>,
    /// The loop as it was found.
    pub found: &'a Running,
    pub terminal: &'a Terminal,
    /// An absolute name for the arrays on their way to the loop.
    pub scratch: PathBuf,
    pub stop: &'a AtomicBool,
    /// When to stop waiting for frames, as if interrupted.
    pub until: Option<Instant>,
    /// `control.gain`, unless someone else has changed it.
    pub gain: f64,
}

pub fn status(client: &Client) -> Result<Status> {
    Ok(serde_json::from_value(client.ask("status", None)?)?)
}

impl Remote<'_> {
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.until.is_some_and(|until| Instant::now() > until)
    }

    /// After a moment, since the status lags behind a capture.
    pub fn trip(&self) -> Option<Trip> {
        std::thread::sleep(POLL);
        status(&self.client).ok()?.trip
    }

    /// Makes a request that names a file of these rows.
    fn send(&self, route: &str, values: &[f32], columns: usize, body: Value) -> Result<()> {
        write_image(&self.scratch, Sample::F32, &[values.len() / columns, columns], values)?;
        let sent = self.client.ask(route, Some(body));
        _ = fs::remove_file(&self.scratch);
        sent.map(drop)
    }

    /// The request waits on a thread of its own, so that an interrupt need not wait with it.
    fn await_capture(&self, count: usize) -> Result<Capture> {
        let (mut progress, first) = (self.terminal.progress("watching"), status(&self.client)?.frames);
        let (client, (sender, receiver)) = (self.client.clone(), mpsc::channel());
        let wanted = Wanted { count, slopes: true, commands: true, ..Wanted::default() };
        std::thread::spawn(move || _ = sender.send(client.capture(wanted)));
        loop {
            ensure!(!self.is_stopped(), "interrupted");
            match receiver.recv_timeout(POLL) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                answer => return answer.map_err(Error::new)?,
            }
            let Status { state, frames, .. } = status(&self.client)?;
            require_closed(state)?;
            progress((frames - first).min(count as u64 - 1), count as u64);
        }
    }
}

pub fn require_closed(state: Mode) -> Result<()> {
    ensure!(state == Mode::Closed, "the loop is {state}, and only a closed one can be tuned"; "close it with `strehl ctl close`");
    Ok(())
}

impl RunningLoop for Remote<'_> {
    fn capture(&mut self, frames: usize) -> Result<Stretch> {
        let Capture { ids, states, slopes, commands, .. } = self.await_capture(frames)?;
        states.into_iter().try_for_each(require_closed)?;
        let gaps = ids.windows(2).filter(|pair| pair[1] != pair[0] + 1).count();
        ensure!(
            gaps as f64 <= MOST_SKIPPED * frames as f64,
            "the loop skipped frames {gaps} times in {frames}, so it has no steady delay";
            "lower loop.rate_hz, or give a simulated loop --lockstep"
        );
        Ok(Stretch { slopes, commands })
    }

    fn play(&mut self, shapes: Option<&[f32]>) -> Result<()> {
        match shapes {
            Some(shapes) => self.send(
                "play",
                shapes,
                self.found.actuators,
                json!({ "file": path_text::encode(&self.scratch), "repeat": true }),
            ),
            None => self.client.ask("play", Some(json!({}))).map(drop),
        }
    }

    fn swap(&mut self, matrix: &[f32], gain: f64) -> Result<()> {
        let now = status(&self.client)?.gain;
        ensure!(now == self.gain, "someone has set control.gain to {now}, and tuning would undo that");
        let values = json!({
            "control.matrix": path_text::encode(&self.scratch),
            "control.gain": gain,
            "control.transpose": false,
            "control.slope_order": null,
            "control.slope_mask": null,
        });
        self.send("set", matrix, self.found.slopes, values)?;
        self.gain = gain;
        Ok(())
    }

    fn restore(&mut self) -> Result<()> {
        self.swap(&self.found.matrix, self.found.config.control.gain)
    }
}
