//! Runs strehl's hand-made protocols under [loom](https://docs.rs/loom), which tries the ways in which
//! threads can interleave and the stale values that the memory model lets each load return.
//!
//! The protocols are not copies: each model includes the real source file, and gives it the atomics of
//! `weaken`. Those can make one line's `Acquire` or `Release` into `Relaxed`. The tests do so for every such
//! line in turn and require a model to fail, which shows that the model can see what the line prevents.
//! The one exception is the workers' count of swaps, whose test says why. The lead has no such line, since its lock
//! orders everything.
#![cfg(test)]

mod feed;
#[path = "../../../hw/src/frame.rs"]
mod frame;
mod lead;
mod weaken;
mod workers;
