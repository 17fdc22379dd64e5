//! The two ways to play a frame source.

use std::time::Duration;

use strehl_hw::*;

use crate::conformance;

/// A source that gives `last` frames, each filled with its number plus one, and then `end`.
struct FiniteSource {
    taken: u8,
    last: u8,
    end: Result<Exposure, DeviceError>,
}

impl FrameSource for FiniteSource {
    fn device(&self) -> Device {
        Device::simulated("numbered")
    }

    fn format(&self) -> FrameFormat {
        FrameFormat { width: 1, height: 5, pixel: PixelType::U8 }
    }

    fn expose(&mut self, _: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        if self.taken == self.last {
            return self.end.clone();
        }
        self.taken += 1;
        pixels.fill(self.taken);
        Ok(Exposure::Taken)
    }
}

#[test]
fn stepped_rows_land_in_the_readout_order() {
    let delivery = Delivery { readout: Readout::BothEdges, blocks: 2 };
    let mut camera =
        SteppedCamera::new(FiniteSource { taken: 0, last: 10, end: Ok(Exposure::Ended) }, delivery).unwrap();
    let Ok(Arrival::Frame(frame)) = camera.newest() else { panic!("no frame") };
    assert_eq!(camera.progress(frame), Progress::Rows(2));
    assert_eq!(camera.ring().view(frame.slot).to_vec(), [1, 0, 0, 0, 1]);
    assert!(matches!(camera.progress(frame), Progress::Whole(_)));
    assert_eq!(camera.ring().view(frame.slot).to_vec(), [1; 5]);
}

#[test]
fn paced_frames_keep_to_the_grid_and_the_source_has_the_last_word() {
    for (expose_ahead, end) in [(false, Ok(Exposure::Ended)), (true, Err(DeviceError::new("unplugged")))] {
        let mut pacing = Pacing::every(Duration::from_millis(1));
        pacing.slots = 16;
        pacing.expose_ahead = expose_ahead;
        let mut camera =
            PacedCamera::new(FiniteSource { taken: 0, last: 10, end: end.clone() }, pacing).unwrap();
        camera.start().unwrap();
        let mut seen = Vec::new();
        let last_word = loop {
            match camera.newest() {
                Ok(Arrival::Frame(frame)) => {
                    let Progress::Whole(stamps) = camera.progress(frame) else { panic!("not whole") };
                    assert_eq!(camera.ring().view(frame.slot).to_vec(), [frame.id as u8 + 1; 5]);
                    assert!(stamps.published_ns >= stamps.due_ns);
                    seen.push((frame.id, stamps.due_ns.unwrap() % 1_000_000));
                }
                Ok(Arrival::Nothing) => {}
                other => break other,
            }
        };
        assert_eq!(seen.last(), Some(&(9, seen[0].1)));
        assert_eq!(last_word, end.map(|_| Arrival::Ended));
    }
}

#[test]
fn both_players_conform() {
    let source = || FiniteSource { taken: 0, last: u8::MAX, end: Ok(Exposure::Ended) };
    let is_sound = |pixels: &[u8]| pixels == [pixels[0]; 5];
    let delivery = Delivery { readout: Readout::BottomUp, blocks: 3 };
    conformance::camera(&mut SteppedCamera::new(source(), delivery).unwrap(), is_sound);
    conformance::camera(
        &mut PacedCamera::new(source(), Pacing::every(Duration::from_millis(10))).unwrap(),
        is_sound,
    );
}
