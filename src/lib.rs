//! A real-time controller for adaptive optics.
