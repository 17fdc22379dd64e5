//! Our streams against other people's: files that the C library wrote, and the `risio` crate.
#![allow(unsafe_code)]

use std::fs;
use std::path::{Path, PathBuf};

use risio::prelude::*;
use strehl_hw::milk::{MilkCamera, MilkMirror, StreamWriter};
use strehl_hw::*;

use crate::conformance::whole_frame;
use crate::milk::poke;

const FORMAT: FrameFormat = FrameFormat { width: 5, height: 3, pixel: PixelType::U16 };

fn fixture(folder: &Path, name: &str) -> PathBuf {
    let shared = milk::path("../../shared/data/streams".as_ref(), name).unwrap();
    let copy = milk::path(folder, name).unwrap();
    fs::write(&copy, fs::read(shared).unwrap()).unwrap();
    copy
}

fn pattern<T>(width: usize, pixel: impl Fn(u16, u16) -> T) -> Vec<T> {
    (0..3 * width).map(|index| pixel((index % width) as u16, (index / width) as u16)).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn the_c_librarys_streams_give_their_newest_frames() {
    let folder = tempfile::tempdir().unwrap();
    let cases: [(_, u8, Vec<u8>); 3] = [
        ("fx_u16_2d", 3, bytemuck::cast_slice(&pattern(5, |x, y| 33_000 + 100 * y + x)).into()),
        ("fx_u16_3d_circ", 5, bytemuck::cast_slice(&pattern(5, |x, y| 5000 + 100 * y + x)).into()),
        (
            "fx_f32_2d",
            13,
            bytemuck::cast_slice(&pattern(7, |x, y| 13.0 - 10.0 * f32::from(y) + 0.25 * f32::from(x))).into(),
        ),
    ];
    for (name, count, expected) in cases {
        // The count is wound back and forth, so that the last frame is new.
        let path = fixture(folder.path(), name);
        poke(&path, 264, &[count - 1]);
        let mut camera = MilkCamera::open(&path).unwrap();
        poke(&path, 264, &[count]);
        let (frame, pixels) = whole_frame(&mut camera);
        assert_eq!((frame.id, pixels), (count.into(), expected), "{name}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn our_ring_is_the_c_librarys_but_for_its_times_its_ids_and_our_keyword() {
    let folder = tempfile::tempdir().unwrap();
    let path = fixture(folder.path(), "fx_u16_3d_circ");
    let theirs = fs::read(&path).unwrap();
    fs::remove_file(&path).unwrap();
    let mut writer = StreamWriter::create(&path, FORMAT, 3, "2.00").unwrap();
    (1..=5).for_each(|n| writer.publish(bytemuck::cast_slice(&pattern(5, |x, y| 1000 * n + 100 * y + x))));
    let mut ours = fs::read(&path).unwrap();
    ours.drain(480..480 + 128);
    // These bytes may differ: the times and the creator, the inode, the count of keywords, the log's
    // semaphore, the writers' ids, and more times.
    let free = [152..220, 232..240, 290..291, 800..832, 872..912, 1632..1728];
    let differing = (0..theirs.len())
        .filter(|place| ours[*place] != theirs[*place] && !free.iter().any(|range| range.contains(place)));
    assert_eq!((ours.len(), differing.collect::<Vec<_>>()), (theirs.len(), vec![]));
}

#[test]
#[ignore = "needs ../shared"]
fn a_command_goes_into_a_channels_history_as_the_c_library_would_put_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = fixture(folder.path(), "fx_f32_2d");
    MilkMirror::open(&path, None).unwrap().send(&[0.5; 21]).unwrap();
    let bytes = fs::read(&path).unwrap();
    // The offsets are those of cnt0, CBindex, CBcycle, and a semaphore that was full already.
    assert_eq!([264, 296, 304, 472].map(|offset| bytes[offset]), [14, 0, 7, 10]);
    assert_eq!(&bytes[1720..1720 + 84], bytemuck::cast_slice::<f32, u8>(&[0.5; 21]));
}

/// A stream in the one folder that `risio` knows, under a name of this test's own.
struct RisioStream(String, PathBuf);

impl RisioStream {
    fn new(what: &str) -> Self {
        let name = format!("strehl_test_{}_{what}", std::process::id());
        Self(name.clone(), milk::path("/dev/shm".as_ref(), &name).unwrap())
    }
}

impl Drop for RisioStream {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.1);
    }
}

#[test]
fn risio_is_woken_by_our_images_and_rings_and_reads_their_pixels() {
    for slices in [1, 3] {
        let stream = RisioStream::new(&format!("ours{slices}"));
        let mut writer = StreamWriter::create(&stream.1, FORMAT, slices, "2.00").unwrap();
        let mut image = ShmImage::<u16>::open(&stream.0).unwrap();
        for number in 0..20 {
            writer.publish(bytemuck::cast_slice(&[number as u16; 15]));
            // SAFETY: nothing else uses the stream meanwhile.
            let slice = unsafe {
                image.sem_wait(number % 10);
                image.array()[number % slices * 15..][..15].to_vec()
            };
            assert_eq!(slice, [number as u16; 15]);
        }
    }
}

#[test]
fn a_stream_that_risio_made_is_a_mirror_and_a_camera() {
    let stream = RisioStream::new("theirs");
    let mut image = ShmImage::<f32>::create_new(&stream.0, &[3, 2]).unwrap();
    let (mut mirror, mut camera) =
        (MilkMirror::open(&stream.1, None).unwrap(), MilkCamera::open(&stream.1).unwrap());
    mirror.send(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    // SAFETY: nothing else uses the stream meanwhile.
    unsafe {
        image.sem_wait(0);
        assert_eq!(image.array(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
        image.modify(|(_, value)| *value *= 2.0).unwrap();
    }
    assert_eq!(
        whole_frame(&mut camera).1,
        bytemuck::cast_slice::<f32, u8>(&[2.0, 4.0, 6.0, 8.0, 10.0, 12.0])
    );
}
