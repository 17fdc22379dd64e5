//! Loom's atomics, wrapped so that a test can weaken the ordering on chosen lines of a protocol.

use std::cell::RefCell;
use std::panic::{Location, catch_unwind};
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::sync::atomic;

/// A model's assertions contain this word, which tells them from a failure of loom itself.
pub const BROKEN: &str = "broken";

thread_local! {
    /// The lines whose orderings are weakened. Loom runs all of a model's threads on the test's own thread.
    static WEAKENED: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
}

/// The ordering that the caller's line really gets. The line alone names it, because a model includes one
/// protocol and uses only `Relaxed` itself.
#[track_caller]
fn granted(asked: Ordering) -> Ordering {
    let line = Location::caller().line();
    if WEAKENED.with_borrow(|lines| lines.contains(&line)) { Relaxed } else { asked }
}

#[track_caller]
pub fn fence(ordering: Ordering) {
    if granted(ordering) != Relaxed {
        atomic::fence(ordering);
    }
}

macro_rules! weakenable {
    ($atomic:ident, $value:ty) => {
        #[derive(Default)]
        pub struct $atomic(atomic::$atomic);

        impl $atomic {
            #[track_caller]
            pub fn load(&self, ordering: Ordering) -> $value {
                self.0.load(granted(ordering))
            }

            #[track_caller]
            pub fn store(&self, value: $value, ordering: Ordering) {
                self.0.store(value, granted(ordering));
            }
        }
    };
}
weakenable!(AtomicU32, u32);
weakenable!(AtomicU64, u64);

impl AtomicU64 {
    #[track_caller]
    pub fn fetch_add(&self, value: u64, ordering: Ordering) -> u64 {
        self.0.fetch_add(value, granted(ordering))
    }
}

/// The number and the text of a line that uses an ordering stronger than `Relaxed`.
pub type OrderedLine = (u32, &'static str);

pub fn ordered_lines(source: &'static str) -> Vec<OrderedLine> {
    let is_code = |text: &str| !text.starts_with("//") && !text.starts_with("use ");
    let is_ordered =
        |text: &str| ["Acquire", "Release", "AcqRel", "SeqCst"].iter().any(|name| text.contains(name));
    (1..).zip(source.lines().map(str::trim)).filter(|(_, text)| is_code(text) && is_ordered(text)).collect()
}

/// Runs a model with these lines weakened. Returns the assertion that failed, if one did.
pub fn violation(lines: &[u32], model: fn()) -> Option<String> {
    WEAKENED.set(lines.to_vec());
    let outcome = catch_unwind(model);
    WEAKENED.take();
    let message = *outcome.err()?.downcast::<String>().expect("the model failed without a message");
    assert!(message.contains(BROKEN), "loom could not run the model: {message}");
    Some(message)
}

/// Weakens each of `lines` alone, and asserts that the model then fails.
pub fn assert_each_is_needed(lines: &[OrderedLine], model: fn()) {
    for &(line, text) in lines {
        match violation(&[line], model) {
            Some(message) => println!("weakening line {line}, `{text}`, gives: {message}"),
            None => panic!("the model still holds when line {line} is weakened: {text}"),
        }
    }
}
