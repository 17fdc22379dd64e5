//! Every driver, under one conformance suite and under tests of its own.

mod conformance;
mod milk;
mod milk_peers;
mod played;
mod udp;
