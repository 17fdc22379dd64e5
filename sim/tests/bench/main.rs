//! Tests the bench through its public interface, against theory.

mod closed_loop;
mod controller;
mod designs;
mod detector;
mod faults;
mod flaws;
mod movie;
mod optics;
mod rig;
mod star;
mod timing;
