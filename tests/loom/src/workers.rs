//! The loop thread and two workers, through two steps with a swap of the plan between them.
//!
//! Three spinning threads have no end of executions, so the search has bounds: see [`SearchBounds`]. Every
//! execution runs both steps to their end and checks them. Outside the bounds it only follows one fair
//! schedule.

#[path = "../../../src/engine/cpu/workers/exchange.rs"]
mod exchange;

use std::cell::Cell;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use exchange::{Arithmetic, Exchange, SharedGroup, Worker};
use loom::sync::{Mutex, MutexGuard};

use crate::weaken::{
    AtomicU32, AtomicU64, BROKEN, OrderedLine, assert_each_is_needed, ordered_lines, violation,
};

const LANES: usize = 1;
const GROUPS: usize = 2;
const WORKERS: usize = 2;
const STEPS: u64 = 2;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

/// The model's plan is one factor, by which a worker multiplies every signal.
type Gain = f32;

fn gain(step: u64) -> Gain {
    [1.0, 1000.0][step as usize - 1]
}

/// Each step and each group has a digit of its own, so a sum shows what went into it.
fn pixel(step: u64, group: usize) -> u32 {
    (step as u32 * 3 + group as u32) * 10u32.pow(group as u32)
}

/// The pixel of each group in each slot. Step 1 uses slot 1, and step 2 uses slot 0.
type ModelPixels = [[AtomicU32; GROUPS]; 2];

/// A worker with one row, whose total is the sum of the signals times the gain, plus the worker's index.
struct ModelArithmetic<'a> {
    pixels: &'a ModelPixels,
    worker: usize,
    signal: Vec<[f32; LANES]>,
    totals: Vec<f32>,
    steps_done: u64,
}

impl Arithmetic<Gain> for ModelArithmetic<'_> {
    fn sense(&mut self, _: &Gain, slot: usize, group: usize, into: &SharedGroup) {
        let pixel = self.pixels[slot][group].load(Relaxed) as f32;
        into.store(&[pixel], &[-pixel]);
    }

    fn signal(&mut self, group: usize) -> &mut [f32] {
        &mut self.signal[group]
    }

    fn multiply(&mut self, gain: &Gain, groups: usize) -> u64 {
        self.totals
            .fill(gain * self.signal[..groups].as_flattened().iter().sum::<f32>() + self.worker as f32);
        // The number of the step serves as the time.
        self.steps_done + 1
    }

    fn totals(&self) -> &[f32] {
        &self.totals
    }

    fn clear(&mut self) {
        self.steps_done += 1;
    }
}

/// The bounds within which loom tries every schedule and every stale load.
#[derive(Clone, Copy)]
struct SearchBounds {
    first_step: u64,
    last_step: u64,
    /// How often a thread may be interrupted. A switch at the end of a spin does not count.
    preemptions: usize,
    /// The search ends after this many spins of all the threads together.
    spins: usize,
}

const BOTH_STEPS: SearchBounds = SearchBounds { first_step: 1, last_step: 2, preemptions: 1, spins: 8 };
const FIRST_STEP: SearchBounds = SearchBounds { first_step: 1, last_step: 1, preemptions: 2, spins: 4 };
const SECOND_STEP: SearchBounds = SearchBounds { first_step: 2, last_step: 2, preemptions: 3, spins: 5 };

thread_local! {
    /// `None` while loom is not searching.
    static SPINS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

fn stop_searching() {
    if SPINS_LEFT.take().is_some() {
        loom::stop_exploring();
    }
}

/// Lets the other threads run.
fn spin() {
    match SPINS_LEFT.get() {
        Some(0) | None => stop_searching(),
        Some(left) => SPINS_LEFT.set(Some(left - 1)),
    }
    loom::thread::yield_now();
}

fn work(exchange: &Exchange<Gain>, pixels: &ModelPixels, index: usize) {
    let mut worker = Worker::new(exchange, index);
    let (signal, totals) = (vec![[0.0; LANES]; exchange.groups()], vec![0.0; exchange.rows(index)]);
    let mut arithmetic = ModelArithmetic { pixels, worker: index, signal, totals, steps_done: 0 };
    loop {
        worker.poll(&mut arithmetic);
        if arithmetic.steps_done == STEPS {
            return;
        }
        spin();
    }
}

/// Runs one step as the loop thread does, with a doorbell for each count of groups in `blocks`.
fn run_step(exchange: &Exchange<Gain>, pixels: &ModelPixels, step: u64, blocks: &[usize]) {
    let (slot, mut landed) = (step as usize % 2, 0);
    for &groups in blocks {
        (landed..groups).for_each(|group| pixels[slot][group].store(pixel(step, group), Relaxed));
        exchange.ring(step, slot, groups);
        landed = groups;
    }
    let mut totals = [0.0; WORKERS];
    let Ok(sensed_ns) = exchange.collect::<Infallible>(step, &mut totals, |is_done| {
        while !is_done() {
            spin();
        }
        Ok(())
    });
    assert!(
        exchange.steps_finished() == step * WORKERS as u64,
        "{BROKEN}: step {step} is not counted as finished"
    );
    exchange.visit_totals(|totals| assert_eq!(totals.len(), 1));
    let expected: [f32; GROUPS] = std::array::from_fn(|group| pixel(step, group) as f32);
    let sum = gain(step) * expected.iter().sum::<f32>();
    assert!(
        totals == [sum, sum + 1.0],
        "{BROKEN}: step {step} has the totals {totals:?}, and its sum is {sum}"
    );
    assert!(sensed_ns == step, "{BROKEN}: step {step} has the time of another");

    let (mut signal, mut flux) = ([0.0; GROUPS], [0.0; GROUPS]);
    exchange.gather(signal.chunks_mut(LANES).zip(flux.chunks_mut(LANES)));
    assert!(
        (signal, flux) == (expected, expected.map(|pixel| -pixel)),
        "{BROKEN}: step {step} has stale groups"
    );
}

/// The first frame lands a group at a time. Then the plan is swapped, and the second frame comes whole.
fn two_steps(search: SearchBounds) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(search.preemptions);
    builder.check(move || {
        SPINS_LEFT.set(Some(search.spins));
        if search.first_step == 2 {
            stop_searching();
        }
        let exchange = Arc::new(Exchange::new(&gain(1), GROUPS, vec![0..1, 1..2]));
        let pixels = Arc::new(ModelPixels::default());
        for index in 0..exchange.workers() {
            let (exchange, pixels) = (exchange.clone(), pixels.clone());
            loom::thread::spawn(move || work(&exchange, &pixels, index));
        }
        run_step(&exchange, &pixels, 1, &[1, GROUPS]);
        if search.last_step == 1 {
            stop_searching();
        }
        if search.first_step == 2 {
            SPINS_LEFT.set(Some(search.spins));
            loom::explore();
        }
        exchange.stage(gain(2));
        exchange.swap();
        run_step(&exchange, &pixels, 2, &[GROUPS]);
    });
}

/// The protocol's ordered lines: those that use the count of swaps, and the others.
fn swap_lines_and_others() -> (Vec<OrderedLine>, Vec<OrderedLine>) {
    let lines = ordered_lines(include_str!("../../../src/engine/cpu/workers/exchange.rs"));
    lines.into_iter().partition(|(_, text)| text.contains("swaps.0."))
}

#[test]
fn each_step_has_the_totals_of_its_own_frame_and_plan() {
    two_steps(BOTH_STEPS);
}

#[test]
fn a_frame_that_lands_in_blocks_is_summed_whole() {
    two_steps(FIRST_STEP);
}

#[test]
fn a_swapped_plan_is_in_force_from_the_next_step() {
    two_steps(SECOND_STEP);
}

#[test]
fn every_ordering_of_the_doorbell_and_the_marks_is_needed() {
    let (_, lines) = swap_lines_and_others();
    assert_eq!(lines.len(), 6);
    assert_each_is_needed(&lines, || two_steps(BOTH_STEPS));
    assert_each_is_needed(&lines, || two_steps(SECOND_STEP));
}

/// The bank's lock orders the plan itself, and the doorbell orders the count before the step that needs it.
/// The stager is the loop thread here. In the engine it hears of each swap before it stages the next plan.
#[test]
fn the_orderings_of_the_swap_count_are_stronger_than_they_need_to_be() {
    let lines: Vec<u32> = swap_lines_and_others().0.iter().map(|&(line, _)| line).collect();
    assert_eq!(lines.len(), 4);
    assert_eq!(violation(&lines, || two_steps(SECOND_STEP)), None);
}
