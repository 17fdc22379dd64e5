//! Splits a frame's time into stages, and finds who made it slow.
//!
//! The blame goes to whoever took the most time beyond what is usual for them. If nobody took much
//! more than usual, the frame was simply too long, and it goes to whoever took the most.

use super::report::{Party, Stages};
use crate::realtime::{Fate, Tick, Times};

const PARTIES: [Party; 4] = [Party::Source, Party::Host, Party::Engine, Party::Mirror];

/// The microseconds that each of [`PARTIES`] took.
type PartyTimes = [f64; 4];

fn between_us(from_ns: u64, to_ns: u64) -> f64 {
    to_ns.saturating_sub(from_ns) as f64 / 1e3
}

pub fn source_late_ns(times: &Times) -> Option<u64> {
    times.published_ns.zip(times.due_ns).map(|(published_ns, due_ns)| published_ns.saturating_sub(due_ns))
}

pub fn stages(times: &Times) -> Stages {
    let engine = between_us(times.noticed_ns, times.answered_ns);
    let [slopes, product, output] = times.stages_ns.map(|ns| f64::from(ns) / 1e3);
    let outside = (engine - slopes - product - output).max(0.0);
    let stalled = outside.min(times.stalled_ns as f64 / 1e3);
    let (guard, mirror) =
        (between_us(times.answered_ns, times.guarded_ns), between_us(times.guarded_ns, times.sent_ns));
    Stages {
        pickup: between_us(times.start_ns(), times.noticed_ns),
        engine,
        guard,
        mirror,
        slopes,
        product,
        output,
        stalled,
        transit: outside - stalled,
    }
}

fn largest(shares: PartyTimes) -> (Party, f64) {
    PARTIES
        .into_iter()
        .zip(shares)
        .fold((Party::Host, 0.0), |most, next| if next.1 > most.1 { next } else { most })
}

pub struct BlamedMiss {
    pub party: Party,
    pub inherited: bool,
    /// The time beyond the usual, skipped frames included.
    pub excess_us: f64,
    pub usual_us: f64,
}

/// The times and the blame of the previous frame, which may have delayed this one.
struct PreviousFrame {
    shares: PartyTimes,
    done_ns: u64,
    blame: Party,
}

pub struct BlameAssessor {
    period_us: f64,
    on_host_thread: bool,
    /// The running median of each party's time.
    usual: Option<PartyTimes>,
    previous: Option<PreviousFrame>,
}

impl BlameAssessor {
    pub fn new(period_us: f64, on_host_thread: bool) -> Self {
        Self { period_us, on_host_thread, usual: None, previous: None }
    }

    /// Returns the party to blame for these times, and their total excess over the usual times.
    fn judge(&self, shares: PartyTimes) -> (Party, f64) {
        let usual = self.usual.unwrap_or(shares);
        let mut excess: PartyTimes = std::array::from_fn(|party| (shares[party] - usual[party]).max(0.0));
        if self.on_host_thread {
            // The engine's work is the same in every frame, so the thread was stalled or slowed.
            excess[Party::Host as usize] += std::mem::take(&mut excess[Party::Engine as usize]);
        }
        let (party, most) = largest(excess);
        // If the usual frame is longer than a period, that is itself the cause, so an excess must be much
        // larger to take the blame.
        let usual_us: f64 = usual.iter().sum();
        let stands_out = most > usual_us * if usual_us > self.period_us { 1.0 } else { 0.2 };
        (if stands_out { party } else { largest(shares).0 }, excess.iter().sum())
    }

    pub fn assess(&mut self, tick: &Tick) -> BlamedMiss {
        let (times, stages) = (&tick.times, stages(&tick.times));
        // The oldest frame that the loop left waiting is the first that it skipped.
        let waited_us = stages.pickup + tick.skipped as f64 * self.period_us;
        let idle_us = between_us(times.ready_ns, times.noticed_ns).min(waited_us);
        let busy_us = waited_us - idle_us;
        let mut shares =
            [0.0, idle_us + stages.stalled + stages.guard, stages.engine - stages.stalled, stages.mirror];
        let (mut party, own_excess_us) = self.judge(shares);

        let mut inherited = false;
        if let Some(PreviousFrame { shares: mut earlier, done_ns, blame }) =
            self.previous.take().filter(|_| busy_us > own_excess_us)
        {
            let after_send_us = between_us(done_ns, times.ready_ns);
            earlier[Party::Host as usize] += after_send_us;
            let is_chain = earlier.iter().sum::<f64>() < self.period_us;
            party = if is_chain { blame } else { self.judge(earlier).0 };
            inherited = true;
        }
        match tick.fate {
            Fate::Unanswered => party = Party::Engine,
            Fate::Measured if !tick.sent => party = Party::Mirror,
            // The loop was prompt, so the camera must have abandoned the frame.
            Fate::Torn if busy_us + shares.iter().sum::<f64>() < self.period_us => party = Party::Source,
            _ => {}
        }

        let usual = self.usual.get_or_insert(shares);
        for (usual, share) in usual.iter_mut().zip(shares) {
            let step = (0.05 * *usual).max(0.05);
            *usual += (share - *usual).clamp(-step, step);
        }
        let usual_us = usual.iter().sum();
        shares[Party::Source as usize] = source_late_ns(times).unwrap_or(0) as f64 / 1e3;
        self.previous =
            Some(PreviousFrame { shares, done_ns: times.sent_ns.max(times.answered_ns), blame: party });
        BlamedMiss { party, inherited, excess_us: own_excess_us + busy_us, usual_us }
    }
}
