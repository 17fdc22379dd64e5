//! The milk camera and mirror. Offsets in a stream are ImageStreamIO's: 264 is `cnt0`, 288 `write`, 384 the pixels.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use strehl_hw::milk::{Channel, MilkCamera, MilkMirror, StreamWriter};
use strehl_hw::*;
use tempfile::TempDir;

use crate::conformance::{self, eventually, whole_frame};

const FORMAT: FrameFormat = FrameFormat { width: 5, height: 3, pixel: PixelType::U16 };
const CHANNEL: FrameFormat = FrameFormat { width: 3, height: 2, pixel: PixelType::F32 };

pub fn place() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = milk::path(folder.path(), "stream").unwrap();
    (folder, path)
}

fn create(path: &Path, format: FrameFormat, slices: usize) -> StreamWriter {
    StreamWriter::create(path, format, slices, "2.00").unwrap()
}

pub fn poke(path: &Path, offset: u64, bytes: &[u8]) {
    File::options().write(true).open(path).unwrap().write_all_at(bytes, offset).unwrap();
}

fn cells(path: &Path) -> Vec<f32> {
    fs::read(path).unwrap()[384..384 + 24]
        .as_chunks()
        .0
        .iter()
        .map(|word| f32::from_le_bytes(*word))
        .collect()
}

pub fn next(camera: &mut MilkCamera) -> Frame {
    let Ok(Arrival::Frame(frame)) = camera.newest() else { panic!("no frame") };
    frame
}

fn awaited_error(camera: &mut MilkCamera, words: &str) {
    eventually(|| camera.newest().err().filter(|error| error.to_string().contains(words)));
}

#[test]
fn images_and_rings_of_every_pixel_type_conform() {
    let pixels = [PixelType::U8, PixelType::U16, PixelType::I16, PixelType::F32];
    for (pixel, slices) in pixels.into_iter().flat_map(|pixel| [1, 2, 5, 300].map(|slices| (pixel, slices))) {
        let ((_folder, path), format) = (place(), FrameFormat { pixel, ..FORMAT });
        let (mut writer, mut camera) = (create(&path, format, slices), MilkCamera::open(&path).unwrap());
        assert_eq!((camera.ring().format(), camera.copies()), (format, slices == 300));
        let is_sound = |pixels: &[u8]| pixels.iter().all(|&byte| byte == pixels[0]);
        conformance::offered_camera(&mut camera, is_sound, |number| {
            writer.publish(&vec![number as u8; format.bytes()])
        });
    }
}

#[test]
fn only_new_and_finished_frames_are_taken_and_one_that_is_touched_is_torn() {
    let (_folder, path) = place();
    let mut writer = create(&path, FORMAT, 1);
    writer.publish(&[1; 30]);
    let mut camera = MilkCamera::open(&path).unwrap();
    assert_eq!(camera.newest(), Ok(Arrival::Nothing));
    (0..3).for_each(|_| writer.publish(&[2; 30]));
    // This imitates a writer that died in the middle of a frame.
    poke(&path, 288, &[1]);
    assert_eq!(camera.newest(), Ok(Arrival::Nothing));
    writer.publish(&[3; 30]);
    let frame = next(&mut camera);
    assert!(frame.id == 5 && matches!(camera.progress(frame), Progress::Whole(_)));
    poke(&path, 288, &[1]);
    assert_eq!(camera.progress(frame), Progress::Lost);
    writer.publish(&[4; 30]);
    assert_eq!(camera.progress(frame), Progress::Lost);
}

#[test]
fn a_frame_in_a_ring_lasts_until_its_slice_is_the_next_to_be_written() {
    let (_folder, path) = place();
    let (mut writer, mut camera) = (create(&path, FORMAT, 4), MilkCamera::open(&path).unwrap());
    writer.publish(&[1; 30]);
    let frame = next(&mut camera);
    assert_eq!(frame, Frame { id: 1, slot: 0 });
    let lost = [2, 3, 4].map(|byte| {
        writer.publish(&[byte; 30]);
        camera.progress(frame) == Progress::Lost
    });
    assert_eq!(lost, [false, false, true]);
}

/// The frames of [`race`].
pub const WIDE: FrameFormat = FrameFormat { width: 512, ..FORMAT };

/// Reads while a thread calls `publish` with each count, which must fill a frame with the count's low byte.
/// Each frame that passes as whole must be of one count, `lead` above its id at most.
///
/// The writer races in bursts, and after each one slows down until a frame has come whole. So the test fails
/// if none ever does, and does not depend on how the threads are scheduled.
pub fn race(camera: &mut MilkCamera, lead: u8, mut publish: impl FnMut(u64) + Send) {
    const BURSTS: u64 = 20;
    let (last_whole, deadline) = (AtomicU64::new(0), Instant::now() + Duration::from_secs(60));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut count = 0;
            for _ in 0..BURSTS {
                let burst_end = count + 5000;
                while last_whole.load(Relaxed) < burst_end {
                    count += 1;
                    publish(count);
                    if count >= burst_end {
                        assert!(Instant::now() < deadline, "no frame after {burst_end} came whole");
                        std::thread::sleep(Duration::from_micros(200));
                    }
                }
            }
        });
        while !writer.is_finished() {
            let Arrival::Frame(frame) = camera.newest().unwrap() else { continue };
            let pixels = camera.ring().view(frame.slot).to_vec();
            if matches!(camera.progress(frame), Progress::Whole(_)) {
                assert!(pixels.iter().all(|&byte| byte == pixels[0]), "{frame:?} is torn");
                assert!(pixels[0].wrapping_sub(frame.id as u8) <= lead, "{frame:?} holds {}", pixels[0]);
                last_whole.store(frame.id, Relaxed);
            }
        }
    });
}

#[test]
fn a_racing_writer_never_passes_off_a_torn_frame_as_whole() {
    for (slices, lead) in [(1, 0), (3, 1)] {
        let (_folder, path) = place();
        let (mut writer, mut camera) = (create(&path, WIDE, slices), MilkCamera::open(&path).unwrap());
        race(&mut camera, lead, |count| writer.publish(&[count as u8; WIDE.bytes()]));
    }
}

#[test]
fn a_stream_that_is_made_anew_is_followed_at_the_same_address_unless_its_size_differs() {
    let (_folder, path) = place();
    let (mut writer, mut camera) = (create(&path, FORMAT, 1), MilkCamera::open(&path).unwrap());
    let ring = camera.ring().clone();
    (0..9).for_each(|_| writer.publish(&[1; 30]));
    let old = next(&mut camera);
    fs::remove_file(&path).unwrap();
    awaited_error(&mut camera, "was removed");
    drop(create(&path, FrameFormat { width: 6, ..FORMAT }, 1));
    awaited_error(&mut camera, "3 x 6 u16, where it was 3 x 5 u16");

    let mut writer = create(&path, FORMAT, 1);
    eventually(|| camera.newest().ok());
    writer.publish(&[2; 30]);
    let (new, _) = whole_frame(&mut camera);
    assert_eq!(
        (new.id, ring.view(new.slot).to_vec(), camera.progress(old)),
        (10, vec![2; 30], Progress::Lost)
    );
    assert!(ring.generation() > 0 && camera.counters()[0].get() == 1);
}

#[test]
fn a_file_that_is_cut_short_is_an_error_and_not_a_crash() {
    let (_folder, path) = place();
    let (mut writer, mut camera) = (create(&path, CHANNEL, 1), MilkCamera::open(&path).unwrap());
    let (mut mirror, empty) = (MilkMirror::open(&path, None).unwrap(), fs::read(&path).unwrap());
    writer.publish(&[1; 24]);
    let frame = next(&mut camera);
    File::create(&path).unwrap();
    assert_eq!(camera.progress(frame), Progress::Lost);
    assert!(camera.newest().is_err() && mirror.send(&[0.0; 6]).is_err());

    fs::write(&path, empty).unwrap();
    eventually(|| camera.newest().ok());
    poke(&path, 384, &[7; 24]);
    poke(&path, 264, &[1]);
    assert_eq!(whole_frame(&mut camera).1, [7; 24]);
}

#[test]
fn the_mirror_conforms_and_writes_only_the_cells_of_its_map() {
    let (_folder, path) = place();
    create(&path, CHANNEL, 1).publish(bytemuck::cast_slice(&[9f32; 6]));
    let map = Channel { width: 3, height: 2, cells: vec![4, 0, 5] };
    let (mut mirror, mut shape) = (MilkMirror::open(&path, Some(map.clone())).unwrap(), [0.0; 3]);
    assert_eq!((mirror.read_back(&mut shape), shape), (Ok(true), [9.0; 3]));
    conformance::mirror(Box::new(mirror), 0.0, || map.cells.iter().map(|&cell| cells(&path)[cell]).collect());
    assert_eq!(cells(&path)[1..4], [9.0; 3]);
    conformance::mirror(Box::new(MilkMirror::open(&path, None).unwrap()), 0.0, || cells(&path));
    assert_eq!(milk::Layout::read(&path).unwrap().1, 1 + 3 + 3);

    let turned = MilkMirror::open(&path, Some(Channel { width: 2, height: 3, ..map })).err().unwrap();
    assert!(turned.to_string().contains("2 x 3 f32, but the actuator map is 3 x 2"));
}

#[test]
fn a_channel_that_is_made_anew_takes_commands_only_if_it_has_the_old_shape() {
    let (_folder, path) = place();
    drop(create(&path, CHANNEL, 1));
    let mut mirror = MilkMirror::open(&path, None).unwrap();
    mirror.send(&[0.5; 6]).unwrap();
    let mut writer = create(&path, CHANNEL, 1);
    let refusal = eventually(|| mirror.send(&[0.5; 6]).err());
    assert!(refusal.to_string().contains("no longer holds the shape") && cells(&path) == [0.0; 6]);
    writer.publish(bytemuck::cast_slice(&[0.5f32; 6]));
    eventually(|| mirror.send(&[0.25; 6]).ok());
    assert_eq!(cells(&path), [0.25; 6]);
}

#[test]
fn a_channel_that_another_writer_has_changed_takes_no_command() {
    let (_folder, path) = place();
    let (mut other, mut mirror) = (create(&path, CHANNEL, 1), MilkMirror::open(&path, None).unwrap());
    mirror.send(&[0.5; 6]).unwrap();
    other.publish(&[0; 24]);
    assert!(
        mirror.send(&[0.5; 6]).unwrap_err().to_string().contains("another process")
            && cells(&path) == [0.0; 6]
    );
}

#[test]
fn only_a_stream_that_strehl_made_and_has_left_is_replaced() {
    let (_folder, path) = place();
    let refusal = || StreamWriter::create(&path, FORMAT, 1, "2.00").err().unwrap().to_string();
    let writer = create(&path, FORMAT, 1);
    assert!(refusal().contains("another strehl"));
    drop(writer);
    poke(&path, 416, b"EXPTIME");
    let before = fs::read(&path).unwrap();
    assert!(refusal().contains("did not make it") && fs::read(&path).unwrap() == before);
}
