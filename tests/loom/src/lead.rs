//! The loop's two threads, handing the lead to each other through a few steps.
//!
//! The standby has no patience, so it tries to take over at every look. Each thread looks only a few times, which
//! stands for a stall that begins at any point outside a step and never ends. Within that, the search has no bounds.

#[path = "../../../src/realtime/standby/lead.rs"]
mod protocol;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use protocol::{Awaited, Contender, Lead, Look};

use crate::weaken::{AtomicU64, BROKEN};

const STEPS: u64 = 3;

/// Stands for the loop's state. Loom fails the model if two threads reach the mirror with nothing to order them.
struct ModelLoop {
    mirror: UnsafeCell<()>,
    /// The thread that took each step, and whether it was told that it had taken over.
    steps: Vec<(usize, bool)>,
}

/// The watch reads `STEPS`, and each step waits for it to differ from the count of steps so far.
fn look(contender: &mut Contender<ModelLoop>, thread: usize, now_ns: u64) -> Look {
    contender.look(
        now_ns,
        |_| STEPS,
        |state, is_takeover| {
            state.mirror.with_mut(|_| ());
            state.steps.push((thread, is_takeover));
            let seen = state.steps.len() as u64;
            (seen < STEPS).then_some(Awaited { watch: 0, seen, until_ns: u64::MAX })
        },
    )
}

fn new_lead() -> Lead<ModelLoop> {
    let lead = Lead::new(ModelLoop { mirror: UnsafeCell::new(()), steps: Vec::new() });
    lead.prepare(|state| state.mirror.with_mut(|_| ()));
    lead
}

/// Both threads look a few times at once. Then one of them stalls for ever, and the other must finish the loop.
fn race_and_then_leave_to(survivor: usize) {
    loom::model(move || {
        let lead = Arc::new(new_lead());
        let race = |lead: &Lead<ModelLoop>, thread| {
            let mut contender = Contender::new(lead, thread, 0);
            (0..2).for_each(|_| _ = look(&mut contender, thread, 0));
        };
        let standby = loom::thread::spawn({
            let lead = lead.clone();
            move || race(&lead, 1)
        });
        race(&lead, 0);
        standby.join().unwrap();

        let mut contender = Contender::new(&lead, survivor, 0);
        let has_ended = (0..=STEPS).any(|_| look(&mut contender, survivor, 0) == Look::Ended);
        assert!(has_ended, "{BROKEN}: the thread that was left did not finish the loop");
        let steps = Arc::into_inner(lead).and_then(Lead::finish).unwrap().steps;
        assert!(steps.len() as u64 == STEPS, "{BROKEN}: a step was lost or repeated: {steps:?}");
        let leaders = [0].into_iter().chain(steps.iter().map(|step| step.0));
        let is_told_right =
            leaders.zip(&steps).all(|(leader, &(thread, is_takeover))| is_takeover == (leader != thread));
        assert!(is_told_right, "{BROKEN}: a takeover was miscounted: {steps:?}");
    });
}

#[test]
fn each_step_is_taken_once_by_one_thread_whichever_of_them_stalls() {
    race_and_then_leave_to(0);
    race_and_then_leave_to(1);
}

#[test]
fn the_standby_takes_over_only_work_that_has_itself_waited_and_then_keeps_the_lead() {
    loom::model(|| {
        let lead = new_lead();
        let mut contenders = [0, 1].map(|thread| Contender::new(&lead, thread, 30));
        assert_eq!(lead.leader(), 0);
        let looks = [(1, 0), (1, 29), (0, 29), (1, 30), (1, 59), (1, 60), (0, 61), (1, 62), (0, 63)];
        let seen = looks.map(|(thread, now_ns)| look(&mut contenders[thread], thread, now_ns));
        use Look::{Ended, StoodBy, Worked};
        assert_eq!(seen, [StoodBy, StoodBy, Worked, StoodBy, StoodBy, Worked, StoodBy, Worked, Ended]);
    });
}
