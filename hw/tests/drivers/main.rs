//! Every driver, under one conformance suite and under tests of its own.

mod conformance;
mod played;
