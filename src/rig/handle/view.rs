//! What the console sees of a loop, beyond its status. None of it changes anything.

use strehl_hw::clock;
use strehl_sim::Panel;

use super::{LoopHandle, lock};
use crate::realtime::{Order, Tap};
use crate::telemetry::{Bar, Durations};

impl LoopHandle {
    /// Attaches the console's taps, or detaches them. A loop that has ended drops them.
    pub fn view_through(&self, taps: [Option<Tap>; 2]) {
        for (socket, tap) in Self::CONSOLE.into_iter().zip(taps) {
            _ = lock(&self.orders).send(Order::Tap(socket, tap));
        }
    }

    /// The rows of [`History::rows`](super::History::rows).
    pub fn residuals(&self) -> Vec<[f32; 5]> {
        lock(&self.statistics).history.rows(clock::now_ns())
    }

    /// The histogram of the latencies of the whole run.
    pub fn latency_bars(&self, per_decade: u32) -> Vec<Bar> {
        lock(&self.statistics).tally.latency.bars(per_decade)
    }

    /// The latencies of the whole run.
    pub fn latencies(&self) -> Durations {
        lock(&self.statistics).tally.latency.clone()
    }

    /// Whether the loop keeps a clock, and so a deadline.
    pub fn is_paced(&self) -> bool {
        self.paced
    }

    /// The simulated bench, if the rig is one.
    pub fn panel(&self) -> Option<&Panel> {
        self.panel.as_ref()
    }
}
