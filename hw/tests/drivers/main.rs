//! Every driver, under one conformance suite and under tests of its own.

mod aravis;
mod conformance;
mod milk;
mod milk_network;
mod milk_peers;
mod played;
mod plugin;
mod stand_in;
mod udp;
mod vendors;
