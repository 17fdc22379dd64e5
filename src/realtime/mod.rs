//! The pinned loop, its states, and the guard that stands before the mirror.
//!
//! Real-time contract: between its first frame and its last, the loop thread allocates nothing, waits for
//! no lock, logs nothing and makes no system call of its own, and every wait has a time limit.
//! Whatever it is given or gives back passes through a ring, made and touched beforehand.

mod change;
mod claim;
mod commands;
mod controller;
mod cores;
mod crash;
mod divergence;
mod easing;
mod guard;
mod health;
mod memory;
mod os;
mod outlet;
mod run;
mod shape;
mod tap;
mod tick;
mod watch;

pub use change::{Applied, Change, Line, Order, Switch};
pub use claim::runtime_folder;
pub use controller::Controller;
pub use cores::{Cores, Scheduling, cpu_list};
pub use crash::park_on_crash;
pub use guard::Guard;
pub use health::Health;
pub use memory::{Memory, Mode};
pub use os::{Usage, allowed_cores, confine, has_default_action, ignore_signal, memlock_limit, pin};
pub use run::{Loop, LoopOptions};
pub use shape::{Disturbance, ramp};
pub use tap::{Dropped, Record, Sampling, Tap, TapReader, tap};
pub use tick::{Fate, Reason, Symptom, Tick, Times, Trip};
pub use watch::{Rules, Watch};

#[cfg(test)]
mod tests;
