//! Tests whether a machine holds the deadline, and finds out why if it does not. docs/acceptance.md describes
//! the method.

mod baseline;
pub mod bench;
mod blame;
mod check;
pub mod doctor;
mod host;
mod html;
mod meter;
mod periodic;
mod report;
mod stalls;
pub mod transport;
mod trial;
mod verdict;

pub use report::{AcceptanceVerdict, Audience, Report};
pub use trial::{Trial, TrialOptions};

#[cfg(test)]
mod tests;
