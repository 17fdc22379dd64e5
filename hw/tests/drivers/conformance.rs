//! What every camera and every mirror must do.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};

use strehl_hw::{Arrival, Camera, Frame, Mirror, Progress, clock};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

/// The system's allocator, with a count of its allocations.
struct CountingAllocator;

// SAFETY: every call goes to the system's allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Does `work` as the loop thread would, and checks that it allocates nothing.
pub fn in_real_time<T>(work: impl FnOnce() -> T) -> T {
    let (before, result) = (ALLOCATIONS.get(), work());
    assert_eq!(ALLOCATIONS.get(), before, "a call that the loop thread makes allocated");
    result
}

/// Asks until there is an answer. Half a minute without one is a hang.
pub fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        match ask() {
            Some(answer) => return answer,
            None => assert!(started.elapsed() < Duration::from_secs(30), "it never happened"),
        }
        std::thread::sleep(Duration::from_micros(50));
    }
}

/// The next frame that comes whole, with a copy of its pixels.
pub fn whole_frame(camera: &mut dyn Camera) -> (Frame, Vec<u8>) {
    eventually(|| {
        let Arrival::Frame(frame) = in_real_time(|| camera.newest()).unwrap() else { return None };
        let mut landed = 0;
        eventually(|| match in_real_time(|| camera.progress(frame)) {
            Progress::Rows(rows) => {
                assert!((landed..camera.ring().format().height).contains(&rows));
                landed = rows;
                None
            }
            _ => Some(()),
        });
        let pixels = camera.ring().view(frame.slot).to_vec();
        let Progress::Whole(stamps) = camera.progress(frame) else { return None };
        assert!(stamps.published_ns.is_none_or(|published_ns| published_ns <= clock::now_ns()));
        Some((frame, pixels))
    })
}

/// Runs the suite on a camera, while a thread calls `offer` with 0, 1, 2 and so on.
pub fn offered_camera(
    camera: &mut dyn Camera,
    is_sound: impl Fn(&[u8]) -> bool + Send,
    mut offer: impl FnMut(u32),
) {
    std::thread::scope(|scope| {
        let suite = scope.spawn(|| self::camera(camera, is_sound));
        for number in (0..).take_while(|_| !suite.is_finished()) {
            offer(number);
            std::thread::sleep(Duration::from_micros(300));
        }
    });
}

/// Runs the suite on a camera that has not been started. Its frames must keep coming and differ from
/// one to the next. `is_sound` says whether pixels are all of one frame.
pub fn camera(camera: &mut dyn Camera, is_sound: impl Fn(&[u8]) -> bool) {
    assert!(!camera.device().name.is_empty());
    let (format, slots) = (camera.ring().format(), camera.ring().slots());
    camera.start().unwrap();
    let (first, first_pixels) = whole_frame(camera);
    let (mut last, mut changed) = (first, false);
    for _ in 0..3 * slots + 20 {
        let (frame, pixels) = whole_frame(camera);
        assert!(frame.id > last.id && frame.slot < slots, "{frame:?} came after {last:?}");
        assert!(pixels.len() == format.bytes() && is_sound(&pixels), "{frame:?} is not what was sent");
        // An old frame is either still there, or known to be lost.
        let kept = camera.ring().view(last.slot).to_vec();
        assert!(camera.progress(last) == Progress::Lost || is_sound(&kept));
        last = frame;
        changed |= pixels != first_pixels;
    }
    assert!(changed, "every frame was the same");
    assert_eq!(camera.progress(first), Progress::Lost);
}

/// Runs the suite on a mirror that takes commands from 0 to 1. `shape` gives the last command that
/// reached the device, in the units of a command and to within `tolerance`.
pub fn mirror(mut mirror: Box<dyn Mirror>, tolerance: f32, mut shape: impl FnMut() -> Vec<f32>) {
    let actuators = mirror.actuators();
    assert!(actuators > 1 && !mirror.device().name.is_empty());
    let is_near = |ours: &[f32], theirs: &[f32]| {
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() <= tolerance)
    };
    let mut command = Vec::new();
    for turn in 1..4 {
        command =
            (0..actuators).map(|index| 0.1 * turn as f32 + 0.5 * index as f32 / actuators as f32).collect();
        in_real_time(|| mirror.send(&command)).unwrap();
        assert!(is_near(&command, &shape()), "command {turn} did not arrive");
    }
    let mut read = vec![0.0; actuators];
    assert!(!mirror.read_back(&mut read).unwrap() || is_near(&command, &read));

    let spoilt = |value: f32| (0..actuators).map(|index| if index == 1 { value } else { 0.9 }).collect();
    for bad in [vec![0.9; actuators - 1], vec![0.9; actuators + 1], spoilt(f32::NAN), spoilt(f32::INFINITY)] {
        assert!(mirror.send(&bad).is_err(), "a bad command was taken");
    }
    drop(mirror);
    assert!(is_near(&command, &shape()), "a bad command, or the release, moved the mirror");
}
