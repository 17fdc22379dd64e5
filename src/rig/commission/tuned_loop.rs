//! A running loop as tuning uses it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::Operator;
use crate::calibrate::{Array, ModalLoop, RunningLoop, Stretch, TunedLaw};
use crate::config::{KEYS, Key, Rig, Settings, key, key_of_file};
use crate::error::{About, Error, Result, ensure};
use crate::pipeline::Stamp;
use crate::realtime::{Mode, Trip};
use crate::rig::{Capture, InForce, Loop, Request, Status, Wanted};

const POLL: Duration = Duration::from_millis(100);
/// A loop that skips more than this share of its frames has no steady delay.
const MOST_SKIPPED: f64 = 0.05;

pub struct TunedLoop<'a> {
    pub running: &'a Loop,
    /// What the loop had in force before the tuning.
    pub found: &'a InForce,
    pub operator: &'a dyn Operator,
    pub stop: &'a AtomicBool,
    /// When to stop waiting for frames, as if interrupted.
    pub until: Option<Instant>,
    /// The loop's `control.gain`, unless someone else has changed it.
    pub gain: f64,
    /// The folder for the files that carry a modal law to the loop.
    pub scratch_folder: &'a Path,
    /// The files of the modes, until the loop has been given them with its first law.
    pub mode_arrays: Vec<Array>,
    /// The name of the law that tuning has given the loop, while its `[modal]` is no longer as it was found.
    pub changed_law: Option<String>,
    pub fitting: Box<dyn FnMut(u64, u64)>,
}

impl TunedLoop<'_> {
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.until.is_some_and(|until| Instant::now() > until)
    }

    /// The trip that stands. It waits a moment first, since the status lags behind a capture.
    pub fn trip(&self) -> Option<Trip> {
        std::thread::sleep(POLL);
        self.running.status().ok()?.trip
    }

    /// Sets `settings`, and gives the key of each array's file that array, all in the same frame.
    fn set_with_arrays<'a>(
        &mut self,
        mut settings: Settings,
        arrays: impl IntoIterator<Item = &'a Array>,
    ) -> Result<()> {
        let now = self.running.status()?.law();
        ensure!(
            kind = Refused,
            self.changed_law.as_ref().is_none_or(|law| *law == now),
            "someone has changed the loop's law, which is now {now}, and tuning would undo that"
        );
        let scratch = tempfile::Builder::new()
            .prefix("law.")
            .tempdir_in(self.scratch_folder)
            .about(self.scratch_folder.display())?;
        for array in arrays {
            let file = scratch.path().join(array.name);
            array.write(&file, &Stamp::default())?;
            settings = settings.file(key_of_file(array.name).unwrap_or(array.name), file);
        }
        self.running.request(Request::Set(settings))?;
        self.changed_law = Some(self.running.status()?.law());
        Ok(())
    }

    /// Leaves every mode to the integrator, which is the loop that tuning measures.
    pub fn suspend_law(&mut self) -> Result<()> {
        if self.found.config.modal.is_on() {
            tracing::info!("the modal law is off while the loop is measured");
            self.set_with_arrays(Settings::new().set(key::modal::count.name, 0), [])?;
        }
        Ok(())
    }

    /// Gives the loop `[modal]` as it was found, if it has been changed.
    pub fn restore_law(&mut self) -> Result<()> {
        if self.changed_law.is_none() {
            return Ok(());
        }
        let (InForce { config, plan, .. }, mut settings, mut arrays) =
            (self.found, Settings::new(), Vec::new());
        for key in KEYS.iter().filter(|key| key.is_modal()) {
            match plan.stated_modal.get(key).filter(|_| key.path(config).is_some()) {
                Some((shape, values)) => arrays.push(Array::real(key.saved_file, shape, values.into())),
                None => settings.push(key.name, config.get(key.name)?.unwrap_or("".into())),
            }
        }
        self.set_with_arrays(settings, &arrays)?;
        self.changed_law = None;
        Ok(())
    }

    /// The capture waits on a thread of its own, so that an interrupt need not wait with it.
    fn await_capture(&self, count: usize) -> Result<Capture> {
        let (mut progress, first) = (self.operator.progress("watching"), self.running.status()?.frames);
        let (link, (sender, receiver)) = (self.running.link.clone(), mpsc::channel());
        let wanted = Wanted { count, slopes: true, commands: true, ..Wanted::default() };
        std::thread::spawn(move || _ = sender.send(link.capture(wanted)));
        loop {
            ensure!(kind = Interrupted, !self.is_stopped(), "interrupted");
            match receiver.recv_timeout(POLL) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                answer => return answer.map_err(Error::new)?,
            }
            let Status { state, frames, .. } = self.running.status()?;
            require_closed(state)?;
            progress((frames - first).min(count as u64 - 1), count as u64);
        }
    }
}

pub fn require_closed(state: Mode) -> Result<()> {
    ensure!(
        kind = Refused,
        state == Mode::Closed,
        "the loop is {state}, and only a closed one can be tuned"; "close it with `strehl ctl close`"
    );
    Ok(())
}

fn rows(values: &[f32], width: usize) -> Vec<Vec<f32>> {
    values.chunks(width).map(<[f32]>::to_vec).collect()
}

impl RunningLoop for TunedLoop<'_> {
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
        let play = |shapes| Request::Play { shapes: rows(shapes, self.found.plan.actuators()), repeat: true };
        self.running.request(shapes.map_or(Request::StopPlaying, play)).map(drop)
    }

    fn swap(&mut self, matrix: &[f32], gain: f64) -> Result<()> {
        let now = self.running.status()?.gain;
        ensure!(
            kind = Refused,
            now == self.gain,
            "someone has set control.gain to {now}, and tuning would undo that"
        );
        let settings = Settings::new().set(key::control::gain.name, gain);
        self.running
            .request(Request::SetMatrix { matrix: rows(matrix, self.found.plan.slopes()), settings })?;
        self.gain = gain;
        Ok(())
    }

    fn restore(&mut self) -> Result<()> {
        self.swap(self.found.plan.matrix.values(), self.found.config.control.gain)
    }
}

/// The keys of `[modal]` that come and go with the predictors. A limit is the user's, and outlasts them.
pub fn predictors_keys() -> impl Iterator<Item = &'static Key> {
    KEYS.iter().copied().filter(|&key| key.is_modal() && key != key::modal::limit)
}

/// Adds the settings that take a tuned law from a loop, and leave it whatever `rig` itself says of `[modal]`.
pub fn without_predictors(mut settings: Settings, rig: &Rig) -> Result<Settings> {
    for key in predictors_keys() {
        settings.push(key.name, rig.get(key.name)?.unwrap_or("".into()));
    }
    Ok(settings)
}

impl ModalLoop for TunedLoop<'_> {
    fn set_law(&mut self, law: &TunedLaw) -> Result<()> {
        let settings = without_predictors(Settings::new(), &Rig::default())?
            .set(key::modal::count.name, law.count)
            .set(key::modal::rate_hz.name, self.found.config.r#loop.rate_hz)
            .set(key::modal::delay_frames.name, law.delay_frames);
        let modes = std::mem::take(&mut self.mode_arrays);
        self.set_with_arrays(settings, modes.iter().chain(&law.arrays))
    }

    fn note_fitted(&mut self, done: usize, total: usize) -> Result<()> {
        ensure!(kind = Interrupted, !self.is_stopped(), "interrupted");
        (self.fitting)(done as u64, total as u64);
        Ok(())
    }
}
