//! A camera's thread and the loop thread, on the sequence locks of a frame ring. The search has no bounds.
//!
//! The real pixels are reached by volatile copies, which loom cannot follow. Here each row is one relaxed
//! atomic, which is ordered by nothing but the locks, as the real rows are.

#[path = "../../../hw/src/feed/locks.rs"]
mod locks;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use locks::SlotLock;

use crate::frame::{Frame, Progress, Stamps};
use crate::weaken::{AtomicU64, BROKEN, assert_each_is_needed, fence, ordered_lines};

const HEIGHT: usize = 2;

struct ModelRing {
    locks: Vec<SlotLock>,
    pixels: Vec<[AtomicU64; HEIGHT]>,
}

/// What the frame `id` has in `row`. No two are alike, and none is zero.
fn pixel(id: u64, row: usize) -> u64 {
    10 * (id + 1) + row as u64
}

fn stamps(id: u64, rows: usize) -> Stamps {
    Stamps { published_ns: Some(pixel(id, rows)), due_ns: None }
}

impl ModelRing {
    /// Makes a ring, and starts a thread that writes it.
    fn start(slots: usize, camera: fn(&Self)) -> Arc<Self> {
        let ring = Arc::new(Self {
            locks: (0..slots).map(|_| SlotLock::default()).collect(),
            pixels: (0..slots).map(|_| Default::default()).collect(),
        });
        let writer = ring.clone();
        loom::thread::spawn(move || camera(&writer));
        ring
    }

    /// Writes a frame, and publishes it each time that its rows reach one of the counts in `blocks`.
    fn write(&self, id: u64, blocks: &[usize]) {
        let slot = id as usize % self.locks.len();
        self.locks[slot].withdraw();
        let mut landed = 0;
        for &rows in blocks {
            (landed..rows).for_each(|row| self.pixels[slot][row].store(pixel(id, row), Relaxed));
            self.locks[slot].publish(id, rows, stamps(id, rows));
            landed = rows;
        }
    }

    fn newest(&self, first_id: u64) -> Option<Frame> {
        locks::newest(&self.locks, first_id, HEIGHT)
    }

    fn progress(&self, frame: Frame) -> Progress {
        self.locks[frame.slot].progress(frame.id, HEIGHT)
    }

    /// Copies the first `rows` rows of a frame, and says whether they are what the camera wrote for it.
    fn reads_own_pixels(&self, frame: Frame, rows: usize) -> bool {
        (0..rows).all(|row| self.pixels[frame.slot][row].load(Relaxed) == pixel(frame.id, row))
    }
}

/// The camera overwrites the only slot while the reader copies it. If the reader takes a frame for whole,
/// `check` is told whether its pixels were the frame's own, and whether its stamps were.
fn lapping_writer(check: fn(bool, bool)) {
    loom::model(move || {
        let ring = ModelRing::start(1, |ring| (0..2).for_each(|id| ring.write(id, &[HEIGHT])));
        let Some(frame) = ring.newest(0) else { return };
        let has_own_pixels = ring.reads_own_pixels(frame, HEIGHT);
        if let Progress::Whole(seen) = ring.progress(frame) {
            check(has_own_pixels, seen == stamps(frame.id, HEIGHT));
        }
    });
}

fn lapped_pixels() {
    lapping_writer(|has_own_pixels, _| assert!(has_own_pixels, "{BROKEN}: a torn frame was taken for whole"));
}

fn lapped_stamps() {
    lapping_writer(|_, has_own_stamps| assert!(has_own_stamps, "{BROKEN}: a frame has another's stamps"));
}

/// The reader follows a frame that lands row by row.
fn landing_rows() {
    loom::model(|| {
        let ring = ModelRing::start(1, |ring| ring.write(0, &[1, HEIGHT]));
        let Some(frame) = ring.newest(0) else { return };
        let rows = match ring.progress(frame) {
            Progress::Rows(rows) => rows,
            Progress::Whole(seen) => {
                assert!(seen == stamps(0, HEIGHT), "{BROKEN}: the stamps are not those of the last row");
                HEIGHT
            }
            Progress::Lost => panic!("{BROKEN}: a frame that nothing overwrote was lost"),
        };
        assert!(ring.reads_own_pixels(frame, rows), "{BROKEN}: a row was announced before it could be seen");
    });
}

/// A frame comes whole, and the next one begins to land.
///
/// If the first frame came row by row too, the reader could still pass it over: the camera would have to
/// finish it and begin the next between two loads of the second scan. That skips a frame, and tears none.
fn whole_then_landing() {
    loom::model(|| {
        let ring = ModelRing::start(2, |ring| {
            ring.write(0, &[HEIGHT]);
            ring.write(1, &[1]);
        });
        let Some(first) = ring.newest(0) else { return };
        assert!(first == Frame { id: 0, slot: 0 }, "{BROKEN}: a frame that is landing hid a whole one");
        let next = ring.newest(first.id + 1);
        assert!(next.is_none_or(|next| next == Frame { id: 1, slot: 1 }), "{BROKEN}: a frame came twice");
    });
}

#[test]
fn a_frame_that_is_taken_for_whole_is_never_torn() {
    lapped_pixels();
}

#[test]
fn a_frame_that_is_taken_for_whole_has_its_own_stamps() {
    lapped_stamps();
}

#[test]
fn rows_that_are_announced_can_be_seen() {
    landing_rows();
}

#[test]
fn a_whole_frame_comes_before_the_next_one_that_is_landing() {
    whole_then_landing();
}

#[test]
fn a_frame_that_a_reader_has_not_found_changes_the_digest_that_it_read_before() {
    loom::model(|| {
        let ring = ModelRing::start(2, |ring| ring.write(0, &[HEIGHT]));
        let seen = locks::digest(&ring.locks);
        if ring.newest(0).is_none() {
            while locks::digest(&ring.locks) == seen {
                loom::thread::yield_now();
            }
            assert!(ring.newest(0).is_some(), "{BROKEN}: the digest changed before the frame could be found");
        }
    });
}

#[test]
fn every_ordering_is_needed() {
    let lines = ordered_lines(include_str!("../../../hw/src/feed/locks.rs"));
    let &[withdraw, publish, progress_load, progress_fence, scan] = &lines[..] else {
        panic!("say which model needs each of these lines: {lines:#?}");
    };
    assert_each_is_needed(&[withdraw, publish, progress_fence, scan], lapped_pixels);
    assert_each_is_needed(&[withdraw, progress_fence], lapped_stamps);
    assert_each_is_needed(&[publish, progress_load], landing_rows);
    assert_each_is_needed(&[scan], whole_then_landing);
}
