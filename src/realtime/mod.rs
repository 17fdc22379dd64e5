//! The pinned loop, its states, and the guard that stands before the mirror.
//!
//! Real-time contract: between its first frame and its last, the loop thread allocates nothing, waits for
//! no lock, logs nothing and makes no system call of its own, and every wait has a time limit.
//! Whatever it is given or gives back passes through a ring, made and touched beforehand.

mod cameras;
mod change;
mod claim;
mod clamping;
mod commands;
mod cores;
mod crash;
mod cycle;
mod divergence;
mod easing;
mod guard;
mod guarded_mirror;
mod guards;
mod health;
mod modes;
mod os;
mod scheduling;
mod servo;
mod shape;
mod stage;
mod standby;
mod state;
mod supervision;
mod system;
mod tap;
mod thread;
mod tick;
mod trips;

pub use cameras::{Cameras, FrameSet, joined};
pub use change::{Applied, Change, Order, OrderSender, PlanChange};
pub use claim::runtime_folder;
pub use cores::{Cores, Standby};
pub use crash::park_on_crash;
pub use cycle::ThreadOptions;
pub use guard::Guard;
pub use guards::Guards;
pub use health::Health;
pub use modes::{Mode, Switch};
pub use os::{
    Usage, allowed_cores, confine, give_niceness, has_default_action, ignore_signal, memlock_limit, pin,
};
pub use scheduling::Scheduling;
pub use servo::{Refusal, Servo};
pub use shape::{Disturbance, ramp};
pub use stage::{Mailbox, MailboxLayout, SharedStage, StageEnding, StageInput, StageLink, StageRules};
pub use standby::{Activity, SHORTEST_STALL_NS, Stall};
pub use state::{Checkpoint, ServoState};
pub use supervision::{Drive, Supervision};
pub use system::{CPU, INTERRUPTS, System, Throttling, device_interrupts};
pub use tap::{Dropped, Record, Sampling, Tap, TapReader, tap, whole_tap};
pub use thread::{LoopThread, StallSource, ThreadPlace};
pub use tick::{Fate, PartFlags, Reason, Symptom, Tick, Times, Trip};
pub use trips::{TripMonitor, TripRules};

#[cfg(test)]
mod tests;
