//! Tests the bench through its public interface, against theory.

mod closed_loop;
mod controller;
mod designs;
mod detector;
mod faults;
mod field;
mod flaws;
mod instrument;
mod movie;
mod optics;
mod rig;
mod stage;
mod star;
mod timing;
