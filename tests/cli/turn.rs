//! A test's turn on the machine. A loop that keeps a clock spins, so its test runs alone.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    /// The turn that this thread's test has. The test must not lock `MACHINE` a second time: a reader waits for a
    /// queued writer, which waits for that same reader's first lock.
    static CURRENT: RefCell<Weak<Hold>> = const { RefCell::new(Weak::new()) };
}

enum Hold {
    Shared { _guard: RwLockReadGuard<'static, ()> },
    Alone { _guard: RwLockWriteGuard<'static, ()> },
}

/// A test may ask for a turn many times. It has one, which ends when the last of these is dropped.
pub struct Turn(Rc<Hold>);

impl Turn {
    /// Runs beside other tests that share the machine.
    pub fn shared() -> Self {
        Self::current_or(|| Hold::Shared { _guard: MACHINE.read().unwrap_or_else(PoisonError::into_inner) })
    }

    /// Waits until no other test has a turn.
    pub fn alone() -> Self {
        let turn = Self::current_or(|| Hold::Alone {
            _guard: MACHINE.write().unwrap_or_else(PoisonError::into_inner),
        });
        assert!(
            matches!(*turn.0, Hold::Alone { .. }),
            "a test that shares the machine cannot also have it alone"
        );
        turn
    }

    fn current_or(take: impl FnOnce() -> Hold) -> Self {
        let hold = CURRENT.with_borrow(Weak::upgrade).unwrap_or_else(|| Rc::new(take()));
        CURRENT.set(Rc::downgrade(&hold));
        Self(hold)
    }
}

#[test]
fn a_second_turn_does_not_wait_behind_a_test_that_waits_for_the_first() {
    let first = Turn::shared();
    let waiting = std::thread::spawn(|| drop(Turn::alone()));
    // The lock refuses new readers once a writer has queued.
    while MACHINE.try_read().is_ok() {
        std::thread::yield_now();
    }
    let second = Turn::shared();
    assert!(Rc::ptr_eq(&first.0, &second.0) && !waiting.is_finished());
    drop((first, second));
    waiting.join().unwrap();
}

#[test]
#[should_panic(expected = "cannot also have it alone")]
fn a_test_that_would_wait_for_itself_fails() {
    let _shared = Turn::shared();
    Turn::alone();
}
