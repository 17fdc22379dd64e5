//! Copies of whole turns, for a recorder or a checker.
//!
//! Real-time contract: every record is allocated and touched when the tap is made, and circulates between two
//! rings. The loop copies after the send. If no record is free, the loop drops the turn. The next record then
//! says so, and carries the servo's whole state.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ringbuf::traits::{Consumer, Observer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};
use serde::{Deserialize, Serialize};

use super::cameras::SetPixels;
use super::{Checkpoint, Fate, Servo, Tick, Trip};
use crate::engine::Wait;
use crate::error::{About, Result};
use crate::formats::reserve;
use crate::pipeline::Plan;

const PATIENCE: Duration = Duration::from_millis(500);

/// Turns in a row that a tap had no room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    pub first_tick: u64,
    pub ticks: u64,
    pub first_frame: u64,
    pub last_frame: u64,
    /// A trip that happened in those turns, with the number of its turn.
    #[serde(skip)]
    pub trip: Option<(u64, Trip)>,
}

pub struct Record {
    /// The turn's tick, whose `changes` are counted from when the tap was attached.
    pub tick: Tick,
    /// The servo's state when the turn began, in those records that carry it.
    pub before: Option<Box<Checkpoint>>,
    /// The turns that were dropped just before this one.
    pub dropped: Option<Dropped>,
    /// The pixels of every camera's frame, end to end. They are zeros in a turn that measured nothing, and empty if the tap takes no
    /// pixels.
    pub pixels: Vec<u8>,
    pub slopes: Vec<f32>,
    pub flux: Vec<f32>,
    /// The mirror's shape after the turn.
    pub sent: Vec<f32>,
    /// The stage's answer, if the tick says that one was used. Only a [`whole_tap`] takes it.
    pub answer: Vec<f32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    pub pixels: bool,
    /// The tap takes one turn in this many.
    pub every: u64,
    /// One record in this many carries the servo's state.
    pub state_every: u64,
    pub records: usize,
    /// Whether the tap holds the loop up for a while rather than drop a turn. This suits a loop that is not
    /// paced.
    pub patient: bool,
}

impl Sampling {
    pub fn record_bytes(plan: &Plan, pixels: bool) -> usize {
        let pixels = if pixels { plan.frame_bytes() } else { 0 };
        size_of::<Record>() + pixels + 4 * (plan.slopes() + plan.sites() + 2 * plan.actuators())
    }
}

/// The loop's end of a tap.
pub struct Tap {
    sampling: Sampling,
    free: HeapCons<Box<Record>>,
    free_states: HeapCons<Box<Checkpoint>>,
    full: HeapProd<Box<Record>>,
    record: Option<Box<Record>>,
    state: Option<Box<Checkpoint>>,
    /// How many turns remain until the next record, and how many records until the next state.
    wait: u64,
    state_wait: u64,
    /// How many changes were made before the tap was attached.
    earlier_changes: u64,
    dropped: Option<Dropped>,
    dropped_last: Arc<OnceLock<Dropped>>,
}

/// The reader's end of a tap.
pub struct TapReader {
    free: HeapProd<Box<Record>>,
    free_states: HeapProd<Box<Checkpoint>>,
    full: HeapCons<Box<Record>>,
    dropped_last: Arc<OnceLock<Dropped>>,
}

/// Makes a tap that leaves out the modal law's state and a stage's answers.
pub fn tap(plan: &Plan, sampling: Sampling) -> Result<(Tap, TapReader)> {
    make_tap(plan, sampling, false)
}

/// Makes a tap that takes all that is needed to compute a turn again.
pub fn whole_tap(plan: &Plan, sampling: Sampling) -> Result<(Tap, TapReader)> {
    make_tap(plan, sampling, true)
}

fn make_tap(plan: &Plan, sampling: Sampling, is_whole: bool) -> Result<(Tap, TapReader)> {
    let Sampling { records, pixels, .. } = sampling;
    drop(
        reserve::<u8>(records.saturating_mul(Sampling::record_bytes(plan, pixels)))
            .about("the buffer for frames")?,
    );
    let states = records.min(records / sampling.state_every as usize + 32);
    let ((mut free_in, free), (mut states_in, free_states)) =
        (HeapRb::new(records).split(), HeapRb::new(states).split());
    let (full, full_out) = HeapRb::new(records).split();
    // Filling with ones touches every page, which zeros would not.
    let record = || Record {
        tick: Tick::default(),
        before: None,
        dropped: None,
        pixels: vec![1; if pixels { plan.frame_bytes() } else { 0 }],
        slopes: vec![1.0; plan.slopes()],
        flux: vec![1.0; plan.sites()],
        sent: vec![1.0; plan.actuators()],
        answer: vec![1.0; if is_whole { plan.actuators() } else { 0 }],
    };
    free_in.push_iter((0..records).map(|_| Box::new(record())));
    let state = || if is_whole { Checkpoint::with_room(plan) } else { Checkpoint::at(&plan.flat()) };
    states_in.push_iter((0..states).map(|_| Box::new(state())));
    let dropped_last = Arc::new(OnceLock::new());
    let reader = TapReader {
        free: free_in,
        free_states: states_in,
        full: full_out,
        dropped_last: dropped_last.clone(),
    };
    let tap = Tap {
        sampling,
        free,
        free_states,
        full,
        record: None,
        state: None,
        wait: 0,
        state_wait: 0,
        earlier_changes: 0,
        dropped: None,
        dropped_last,
    };
    Ok((tap, reader))
}

impl Tap {
    pub(super) fn begin_after(&mut self, changes: u64) {
        self.earlier_changes = changes;
    }

    /// Reserves a record before a turn, and saves the servo's state if one is due.
    pub(super) fn before(&mut self, servo: &Servo) {
        if self.wait > 0 {
            return;
        }
        if self.sampling.patient && self.record.is_none() && self.dropped.is_none() {
            let has_room = || !self.free.is_empty() && !self.free_states.is_empty();
            _ = Wait::at_most(PATIENCE).until(|| has_room() || !self.free.write_is_held());
        }
        self.record = self.record.take().or_else(|| self.free.try_pop());
        if self.state_wait == 0 && self.record.is_some() {
            self.state = self.state.take().or_else(|| self.free_states.try_pop());
            if let Some(state) = &mut self.state {
                servo.save(state);
            }
        }
    }

    /// Fills the record after a turn, and passes it to the reader. `intact` says whether `pixels` are still
    /// the frame's, once they have been copied.
    pub(super) fn after(
        &mut self,
        tick: &Tick,
        servo: &Servo,
        pixels: SetPixels,
        intact: impl FnOnce() -> bool,
    ) {
        if self.wait > 0 {
            self.wait -= 1;
            return;
        }
        let lacks_state = self.state_wait == 0 && self.state.is_none();
        let Some(record) = self.record.as_mut().filter(|_| !lacks_state) else { return self.drop_turn(tick) };
        if tick.fate == Fate::Measured {
            let (slopes, flux) = servo.measured();
            record.slopes.copy_from_slice(slopes);
            record.flux.copy_from_slice(flux);
            if self.sampling.pixels {
                pixels.copy_to(&mut record.pixels);
                if !intact() {
                    return self.drop_turn(tick);
                }
            }
        } else {
            record.pixels.fill(0);
            record.slopes.fill(0.0);
            record.flux.fill(0.0);
        }
        record.sent.copy_from_slice(servo.sent());
        if tick.is_staged && !record.answer.is_empty() {
            record.answer.copy_from_slice(servo.stage_answer());
        }
        record.tick = *tick;
        record.dropped = self.dropped.take();
        record.before = self.state.take();
        record.tick.changes -= self.earlier_changes;
        self.state_wait = self.state_wait.checked_sub(1).unwrap_or(self.sampling.state_every - 1);
        self.wait = self.sampling.every - 1;
        // There is room: the ring can hold every record that there is.
        if let Some(record) = self.record.take() {
            _ = self.full.try_push(record);
        }
    }

    fn drop_turn(&mut self, tick: &Tick) {
        let first =
            Dropped { first_tick: tick.number, ticks: 0, first_frame: tick.frame, last_frame: 0, trip: None };
        let dropped = self.dropped.get_or_insert(first);
        dropped.ticks += 1;
        dropped.last_frame = tick.frame;
        dropped.trip = dropped.trip.or(tick.trip.map(|trip| (tick.number, trip)));
        self.state_wait = 0;
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        if let Some(dropped) = self.dropped {
            _ = self.dropped_last.set(dropped);
        }
    }
}

impl TapReader {
    /// Waits for the next record, and calls `idle` meanwhile. Returns `None` once the tap is gone and every
    /// record has been taken.
    pub fn next(&mut self, mut idle: impl FnMut()) -> Option<Box<Record>> {
        loop {
            let attached = self.is_attached();
            match self.full.try_pop() {
                None if attached => {
                    idle();
                    std::thread::sleep(Duration::from_millis(2));
                }
                next => return next,
            }
        }
    }

    /// Whether the loop, or anyone else, still holds the tap.
    pub fn is_attached(&self) -> bool {
        self.full.write_is_held()
    }

    pub fn try_next(&mut self) -> Option<Box<Record>> {
        self.full.try_pop()
    }

    /// The turns that were dropped after the last record. They are known only once the tap is gone.
    pub fn dropped_last(&self) -> Option<Dropped> {
        self.dropped_last.get().copied()
    }

    /// Gives a record back to the loop.
    pub fn recycle(&mut self, mut record: Box<Record>) {
        if let Some(state) = record.before.take() {
            _ = self.free_states.try_push(state);
        }
        _ = self.free.try_push(record);
    }
}
