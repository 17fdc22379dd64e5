//! A configuration brought to life: its devices, its plan, and the session that runs them.

mod capture;
mod desk;
mod devices;
pub(crate) mod drill;
mod drivers;
mod planning;
mod publish;
mod served;
mod session;
mod simulated;
mod stability;

pub use capture::{Capture, Wanted};
pub use desk::{Desk, Status, Strehl};
pub use devices::{Devices, Pace, Rig};
pub use drivers::Drivers;
pub use planning::{movie, nominal_format, plan_for, seeded_plan};
pub use served::{Served, ServedOptions, Service};
pub use session::{Session, SessionOptions, Summary};
pub use simulated::sites_of;
pub use stability::Stability;

#[cfg(test)]
mod tests;
