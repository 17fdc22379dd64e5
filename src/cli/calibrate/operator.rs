//! The operator of `strehl calibrate`: a person at a terminal, if there is one.

use std::cell::{Cell, OnceCell};
use std::io::{IsTerminal, stderr, stdin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::cli::{Terminal, signals};
use crate::error::{Error, Result, ensure};
use crate::realtime::park_on_crash;
use crate::rig::commission::{Lighting, Operator};

pub struct TerminalOperator<'a> {
    terminal: &'a Terminal,
    /// The stop flag, which is created on first use. From then on, a signal sets it and no longer ends the
    /// process.
    stop: OnceCell<Arc<AtomicBool>>,
    /// The light, as far as it is known. A person starts with the calibration source on.
    light: Cell<Lighting>,
    /// Whether this process may come to hold a mirror. If so, a crash parks it, and Ctrl-Z is ignored.
    pub may_hold_mirror: bool,
}

fn is_interactive() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

impl<'a> TerminalOperator<'a> {
    pub fn new(terminal: &'a Terminal) -> Self {
        Self { terminal, stop: OnceCell::new(), light: Cell::new(Lighting::Source), may_hold_mirror: true }
    }

    /// Asks a question, and returns the line that is typed in answer, trimmed and in lower case.
    fn ask(&self, question: &str) -> Result<String> {
        eprint!("{question} ");
        // A signal does not interrupt a read, so another thread reads while this one watches the stop flag.
        let (sender, answer) = mpsc::channel();
        let stop = self.stop_flag()?;
        std::thread::spawn(move || sender.send(stdin().lines().next()));
        loop {
            ensure!(kind = Interrupted, !stop.load(Ordering::Relaxed), "interrupted");
            if let Ok(line) = answer.recv_timeout(Duration::from_millis(50)) {
                return Ok(line.ok_or(Error::new("there was no answer"))??.trim().to_lowercase());
            }
        }
    }
}

impl Operator for TerminalOperator<'_> {
    fn can_provide(&self, light: Lighting, otherwise: &str) -> Result<Option<bool>> {
        if !is_interactive() {
            return Ok(None);
        }
        let (action, default_is_yes) = match light {
            Lighting::Off => ("turn the light off for a dark", true),
            _ => ("light the detector evenly for a flat-field", false),
        };
        let choices = if default_is_yes { "[Y/n]" } else { "[y/N]" };
        let answer = self.ask(&format!("Can you {action}? Otherwise {otherwise}. {choices}"))?;
        Ok(Some(if answer.is_empty() { default_is_yes } else { answer.starts_with('y') }))
    }

    fn set_light(&self, light: Lighting) -> Result<()> {
        if self.light.replace(light) != light && is_interactive() {
            self.ask(match light {
                Lighting::Off => "Turn the light off or close the shutter, then press Enter.",
                Lighting::Uniform => "Light the whole detector evenly, then press Enter.",
                Lighting::Source => "Turn the calibration source on, then press Enter.",
            })?;
        }
        Ok(())
    }

    fn progress(&self, task: &'static str) -> Box<dyn FnMut(u64, u64)> {
        Box::new(self.terminal.progress(task))
    }

    fn stop_flag(&self) -> Result<Arc<AtomicBool>> {
        if let Some(stop) = self.stop.get() {
            return Ok(stop.clone());
        }
        if self.may_hold_mirror {
            park_on_crash()?;
            signals::ignore_suspension();
        }
        let stop = signals::stop_flag()?;
        Ok(self.stop.get_or_init(|| stop).clone())
    }
}
