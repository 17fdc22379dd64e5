//! Rings as milk's network receivers write them: without the ring bit, `cnt1` first, and `write` never raised.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use memmap2::MmapRaw;
use strehl_hw::milk::{MilkCamera, StreamWriter};
use strehl_hw::{Arrival, Camera, Frame, Progress};

use crate::milk::{WIDE, next, place, poke, race};

const BYTES: usize = WIDE.bytes();

/// Takes a receiver's three steps, one at a time. Frame `n` is filled with `n`.
struct MilkNetworkReceiver {
    file: File,
    header: MmapRaw,
}

impl MilkNetworkReceiver {
    fn create(path: &Path, slices: usize) -> Self {
        drop(StreamWriter::create(path, WIDE, slices, "2.00").unwrap());
        let file = File::options().read(true).write(true).open(path).unwrap();
        // With `imagetype` 2 there is no record for each slice.
        poke(path, 144, &2u64.to_le_bytes());
        file.set_len(fs::metadata(path).unwrap().len() - 40 * slices as u64).unwrap();
        Self { header: MmapRaw::map_raw(&file).unwrap(), file }
    }

    /// Stores a counter in one step, which a write to the file does not promise.
    #[allow(unsafe_code)]
    fn store(&self, offset: usize, value: u64) {
        // SAFETY: both counters are aligned, and lie in the mapped header.
        unsafe { AtomicU64::from_ptr(self.header.as_mut_ptr().add(offset).cast()) }.store(value, SeqCst);
    }

    fn name(&self, slice: usize) {
        self.store(272, slice as u64);
    }

    fn copy(&self, slice: usize, count: u64, bytes: usize) {
        self.file.write_all_at(&vec![count as u8; bytes], (384 + slice * BYTES) as u64).unwrap();
    }

    fn count(&self, count: u64) {
        self.store(264, count);
    }

    fn deliver(&self, slice: usize, count: u64) {
        self.name(slice);
        self.copy(slice, count, BYTES);
        self.count(count);
    }
}

fn open(path: &Path) -> MilkCamera {
    let mut camera = MilkCamera::open(path).unwrap();
    assert_eq!(camera.newest(), Ok(Arrival::Nothing));
    camera
}

fn whole_pixels(camera: &mut MilkCamera, frame: Frame) -> Option<Vec<u8>> {
    let pixels = camera.ring().view(frame.slot).to_vec();
    matches!(camera.progress(frame), Progress::Whole(_)).then_some(pixels)
}

#[test]
fn a_frame_is_taken_as_soon_as_it_is_counted_even_after_skipped_slices() {
    for slices in [4, 300] {
        let (_folder, path) = place();
        let (receiver, mut camera) = (MilkNetworkReceiver::create(&path, slices), open(&path));
        for (count, slice) in (1..).zip([0, 1, 3, 2]) {
            receiver.name(slice);
            receiver.copy(slice, count, BYTES / 2);
            assert_eq!(camera.newest(), Ok(Arrival::Nothing));
            receiver.copy(slice, count, BYTES);
            receiver.count(count);
            let frame = next(&mut camera);
            assert_eq!((frame.id, whole_pixels(&mut camera, frame)), (count, Some(vec![count as u8; BYTES])));
        }
    }
}

#[test]
fn a_slice_that_is_named_and_half_copied_is_never_handed_out() {
    let (_folder, path) = place();
    let (receiver, mut camera) = (MilkNetworkReceiver::create(&path, 4), open(&path));
    receiver.deliver(0, 1);
    receiver.name(1);
    receiver.copy(1, 2, BYTES / 2);
    assert_eq!([camera.newest(), camera.newest()], [Ok(Arrival::Nothing), Ok(Arrival::Nothing)]);
    receiver.copy(1, 2, BYTES);
    receiver.count(2);
    receiver.name(2);
    receiver.copy(2, 3, BYTES / 2);
    let frame = next(&mut camera);
    assert_eq!(whole_pixels(&mut camera, frame), Some(vec![2; BYTES]));
}

#[test]
fn a_reader_that_misses_every_copy_is_one_frame_behind_and_knows_when_its_slice_is_named_again() {
    let (_folder, path) = place();
    let (receiver, mut camera) = (MilkNetworkReceiver::create(&path, 2), open(&path));
    receiver.deliver(0, 1);
    assert_eq!(camera.newest(), Ok(Arrival::Nothing));
    for count in 2..6 {
        receiver.deliver((count as usize - 1) % 2, count);
        let frame = next(&mut camera);
        assert_eq!(
            (frame.id, whole_pixels(&mut camera, frame)),
            (count - 1, Some(vec![count as u8 - 1; BYTES]))
        );
        receiver.name(frame.slot);
        assert_eq!(camera.progress(frame), Progress::Lost);
    }
}

#[test]
fn a_frame_is_lost_once_another_is_counted_since_that_may_have_gone_to_any_slice() {
    let (_folder, path) = place();
    let (receiver, mut camera) = (MilkNetworkReceiver::create(&path, 8), open(&path));
    receiver.name(0);
    assert_eq!(camera.newest(), Ok(Arrival::Nothing));
    receiver.deliver(0, 1);
    let frame = next(&mut camera);
    receiver.name(1);
    assert!(whole_pixels(&mut camera, frame).is_some());
    receiver.deliver(0, 2);
    receiver.name(1);
    assert_eq!(camera.progress(frame), Progress::Lost);
}

#[test]
fn a_racing_receiver_never_passes_off_a_torn_frame_as_whole() {
    for slices in [2, 5] {
        let (_folder, path) = place();
        let (receiver, mut camera) = (MilkNetworkReceiver::create(&path, slices), open(&path));
        race(&mut camera, 1, |count| receiver.deliver((count as usize - 1) % slices, count));
    }
}

#[test]
fn a_cube_gives_no_frame_and_is_called_a_cube() {
    let (_folder, path) = place();
    let (receiver, mut camera) = (MilkNetworkReceiver::create(&path, 4), open(&path));
    let mut answers = (1..100).map(|count| {
        receiver.count(count);
        camera.newest()
    });
    let refusal = answers.find(|answer| *answer != Ok(Arrival::Nothing)).unwrap().unwrap_err();
    assert!(refusal.to_string().contains("is a cube"));

    receiver.name(4);
    assert!(MilkCamera::open(&path).unwrap().newest().unwrap_err().to_string().contains("is a cube"));
    // The third axis is wavelength.
    poke(&path, 146, &[3]);
    assert!(MilkCamera::open(&path).err().unwrap().to_string().contains("is a cube of 4 x 3 x 512 u16"));
}
