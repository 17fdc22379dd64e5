//! A program with a loop inside it: it looks for the gain that leaves the smallest residual.
//!
//! ```sh
//! cargo run --example embedded_loop                # on a simulated bench
//! cargo run --example embedded_loop -- rig.toml    # on your own, which it closes
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use strehl::{Drivers, ErrorKind, Loop, LoopOptions, Preset, Request, Rig, Settings};

const GAINS: [f64; 4] = [0.05, 0.1, 0.2, 0.4];
const FRAMES: usize = 200;

/// The rms of the slopes at this gain, once the loop has settled.
fn residual_at(running: &Loop, gain: f64) -> strehl::Result<f32> {
    let answer = running.request(Request::Set(Settings::new().set("control.gain", gain)))?;
    if let Some(warning) = answer.warning {
        eprintln!("{warning}");
    }
    running.capture(FRAMES, false)?;
    let slopes = running.capture(FRAMES, false)?.slopes;
    Ok((slopes.iter().map(|slope| slope * slope).sum::<f32>() / slopes.len() as f32).sqrt())
}

fn main() -> strehl::Result<()> {
    // The library leaves signals to the program. Here they end the search, so that the mirror is parked.
    strehl::park_on_crash()?;
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }

    let mut options = LoopOptions::default();
    let rig = match std::env::args_os().nth(1) {
        Some(file) => Rig::load(file)?,
        None => {
            options.lockstep = true;
            Rig::preset(Preset::Lab).with(&Settings::new().set("sim.spots", "gaussian"))?
        }
    };
    let running = Loop::start(&rig, &Drivers::new(), &options)?;

    for gain in GAINS.into_iter().take_while(|_| !interrupted.load(Ordering::Relaxed)) {
        match running.request(Request::Close) {
            // A loop that has tripped refuses to close.
            Err(error) if error.kind == ErrorKind::Refused => {
                eprintln!("{error}");
                break;
            }
            answer => _ = answer?,
        }
        println!("gain {gain:<4}  residual {:.4} px", residual_at(&running, gain)?);
    }

    // Dropping the loop would park the mirror too, but could not tell of a failure.
    running.stop()
}
