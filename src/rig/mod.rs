//! A rig at work: its devices and its loop, and all that can be asked of them.
//!
//! The command, the API and Python all use a rig through this module.

mod capture;
pub mod commission;
mod controller;
mod devices;
pub(crate) mod drill;
mod drivers;
mod edit;
mod handle;
mod mode_mix;
mod planning;
mod publish;
pub mod replay;
mod request;
mod running;
mod saving;
mod served;
mod session;
mod simulated;
mod stability;
mod stage;
mod status;
mod stepper;

pub use capture::{Capture, Wanted};
pub use controller::Controller;
pub use devices::{Devices, OpenRig, Pace, open_interruptibly};
pub use drivers::Drivers;
pub use edit::join_rows;
pub use handle::{LoopHandle, Resuming};
pub use mode_mix::ModeMix;
pub use planning::{add_laws, movies, nominal_format, nominal_formats, plan_for, seeded_plan};
pub use request::{Answer, Request};
pub use running::{Loop, LoopLink, LoopOptions};
pub use saving::Saved;
pub use served::{Served, ServedOptions, Service};
pub use session::{Session, SessionOptions, Summary};
use stability::{
    Stability, idle_mirror_warning, is_modal_law_at_stake, open_loop_warning, require_time_for_modal_law,
};
pub use stage::{Stage, StageOptions, StagePort, StageStatus, StageTicket};
pub use status::{InForce, MirrorStatus, ModalStatus, OutsideOffload, SensorStatus, Status, Strehl};

#[cfg(test)]
mod tests;
