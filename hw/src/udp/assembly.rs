//! Decides what becomes of each packet. A frame or a command is made only of packets that come whole,
//! once and in order, from one sender; every other packet is counted.

use std::net::{IpAddr, SocketAddr};

use super::packet::{PacketFlaw, Part, Payload};
use crate::Counter;

/// After this long without a packet that could be used, the sender may have restarted or moved.
const QUIET_NS: u64 = 250_000_000;
/// An id that is further ahead than this is taken to be wrong.
const LONGEST_GAP: u32 = 1 << 16;

#[derive(Clone, Debug)]
pub(super) struct PacketCounters {
    /// Rows or actuators that never came, counted in the frames or commands of which some packet did come.
    lost: Counter,
    repeated: Counter,
    reordered: Counter,
    short: Counter,
    foreign: Counter,
    /// Frames or commands that were given up, or of which no packet came at all.
    incomplete: Counter,
}

impl PacketCounters {
    fn new(of: Payload) -> Self {
        let [lost, incomplete] = match of {
            Payload::Frame(_) => ["lost_rows", "incomplete_frames"],
            Payload::Command { .. } => ["lost_values", "incomplete_commands"],
        };
        let names =
            [lost, "repeated_packets", "reordered_packets", "short_packets", "foreign_packets", incomplete];
        let [lost, repeated, reordered, short, foreign, incomplete] = names.map(Counter::new);
        Self { lost, repeated, reordered, short, foreign, incomplete }
    }

    pub(super) fn all(&self) -> Vec<Counter> {
        let Self { lost, repeated, reordered, short, foreign, incomplete } = self.clone();
        vec![incomplete, lost, repeated, reordered, short, foreign]
    }
}

/// What to do about a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PacketDecision {
    /// Whether the frame that was landing will now never be whole.
    pub abandons: bool,
    /// If the packet is the next part of a frame, this is the frame's id, which does not wrap, and the part.
    pub takes: Option<(u64, Part)>,
}

/// The frame or command that is being put together.
#[derive(Clone, Copy)]
struct PartialPayload {
    sender: SocketAddr,
    wire_id: u32,
    id: u64,
    /// How many items, rows or actuators, have come in order.
    landed: usize,
    spoilt: bool,
}

pub(super) struct Assembly {
    of: Payload,
    only_from: Option<IpAddr>,
    current: Option<PartialPayload>,
    /// Which items of the current id have come, in order or not.
    seen: Vec<bool>,
    taken_ns: u64,
    pub counts: PacketCounters,
}

impl Assembly {
    pub(super) fn new(of: Payload, only_from: Option<IpAddr>) -> Self {
        Self {
            of,
            only_from,
            current: None,
            seen: vec![false; of.items().0],
            taken_ns: 0,
            counts: PacketCounters::new(of),
        }
    }

    /// Decides what to do with a packet of `length` bytes that begins with `start`.
    pub(super) fn decide(
        &mut self,
        start: &[u8],
        length: usize,
        sender: SocketAddr,
        now_ns: u64,
    ) -> PacketDecision {
        let parsed = Part::parse(start, length, self.of);
        // Commands count from zero, so a controller that has just started is known at once.
        let is_opening =
            matches!((self.of, parsed), (Payload::Command { .. }, Ok(Part { id: 0, first: 0, .. })));
        let is_new = self.current.is_some_and(|current| current.sender != sender);
        let quiet = now_ns - self.taken_ns > QUIET_NS || is_opening && is_new;
        let is_barred =
            self.only_from.is_some_and(|address| address.to_canonical() != sender.ip().to_canonical());
        let parsed = if is_barred || is_new && !quiet { Err(PacketFlaw::Foreign) } else { parsed };
        let checked =
            parsed.map_err(
                |flaw| if flaw == PacketFlaw::Short { &self.counts.short } else { &self.counts.foreign },
            );
        match checked {
            Ok(part) => self.place(part, sender, quiet, now_ns),
            Err(counter) => refuse(counter),
        }
    }

    fn place(&mut self, part: Part, sender: SocketAddr, quiet: bool, now_ns: u64) -> PacketDecision {
        let mut abandons = false;
        let mut current = match self.current {
            Some(current) if (current.sender, current.wire_id) == (sender, part.id) => current,
            Some(old) => {
                let ahead = part.id.wrapping_sub(old.wire_id);
                let follows = old.sender == sender && ahead <= LONGEST_GAP;
                let restarts = quiet && part.first == 0;
                if !follows && !restarts {
                    let behind = old.sender == sender && ahead.wrapping_neg() <= LONGEST_GAP;
                    return refuse(if behind { &self.counts.reordered } else { &self.counts.foreign });
                }
                let step = if follows { u64::from(ahead) } else { 1 };
                abandons = !old.spoilt && old.landed < self.seen.len();
                self.counts.incomplete.add(step - 1 + u64::from(abandons));
                self.counts.lost.add(self.seen.iter().filter(|&&seen| !seen).count() as u64);
                self.seen.fill(false);
                PartialPayload { sender, wire_id: part.id, id: old.id + step, landed: 0, spoilt: false }
            }
            // Listening began in the middle of a frame, which is no fault of the sender's.
            None if part.first > 0 => return PacketDecision::default(),
            None => PartialPayload { sender, wire_id: part.id, id: 0, landed: 0, spoilt: false },
        };
        let (items, later) = self.seen[part.first..].split_at_mut(part.count);
        let mut takes = None;
        if items.contains(&true) {
            self.counts.repeated.add(1);
        } else {
            items.fill(true);
            if current.spoilt {
                self.counts.reordered.add(later.contains(&true).into());
            } else if part.first == current.landed {
                takes = Some((current.id, part));
                self.taken_ns = now_ns;
                current.landed += part.count;
            } else {
                self.counts.incomplete.add(1);
                current.spoilt = true;
                abandons |= current.landed > 0;
            }
        }
        self.current = Some(current);
        PacketDecision { abandons, takes }
    }
}

fn refuse(counter: &Counter) -> PacketDecision {
    counter.add(1);
    PacketDecision::default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::packet::HEADER_BYTES;
    use super::*;
    use crate::{FrameFormat, PixelType};

    const FRAME: Payload = Payload::Frame(FrameFormat { width: 1, height: 3, pixel: PixelType::U8 });

    /// Sends rows, as (wire id, row, port, milliseconds). Gives the ids of the frames made, and the counts.
    fn receive(rows: &[(u32, usize, u16, u64)]) -> (Vec<u64>, Vec<u64>) {
        let (mut assembly, mut made, mut landing) = (Assembly::new(FRAME, None), Vec::new(), Vec::new());
        for &(id, first, port, ms) in rows {
            let (header, sender) =
                (Part { id, first, count: 1 }.header(FRAME), ([127, 0, 0, 1], port).into());
            let PacketDecision { abandons, takes } =
                assembly.decide(&header, HEADER_BYTES + 1, sender, ms * 1_000_000);
            assert!(!abandons || !landing.is_empty());
            landing.retain(|_| !abandons);
            let Some((frame, part)) = takes else { continue };
            assert_eq!(part.first, landing.len());
            landing.push((frame, id, port));
            if landing.len() == 3 {
                assert_eq!(std::mem::take(&mut landing), [(frame, id, port); 3]);
                made.push(frame);
            }
        }
        assert!(made.is_sorted_by(|a, b| a < b));
        (made, assembly.counts.all().iter().map(Counter::get).collect())
    }

    fn frame(id: u32, rows: &[usize], ms: u64) -> Vec<(u32, usize, u16, u64)> {
        rows.iter().map(|&row| (id, row, 1, ms)).collect()
    }

    #[test]
    fn each_kind_of_damage_is_counted_and_makes_no_frame() {
        // The counts are: incomplete, lost, repeated, reordered, short, foreign.
        let cases: [(&[usize], &[u64], [u64; 6]); 6] = [
            (&[0, 1, 2], &[0, 1, 2], [0; 6]),
            (&[0, 2], &[0, 2], [1, 1, 0, 0, 0, 0]),
            (&[0, 1], &[0, 2], [1, 1, 0, 0, 0, 0]),
            (&[], &[0, 2], [1, 0, 0, 0, 0, 0]),
            (&[0, 2, 1], &[0, 2], [1, 0, 0, 1, 0, 0]),
            (&[0, 0, 1, 2, 0, 1, 2], &[0, 1, 2], [0, 0, 4, 0, 0, 0]),
        ];
        for (rows, made, counts) in cases {
            let packets =
                [frame(u32::MAX, &[0, 1, 2], 0), frame(0, rows, 1), frame(1, &[0, 1, 2], 2)].concat();
            assert_eq!(receive(&packets), (made.to_vec(), counts.to_vec()), "{rows:?}");
        }
    }

    #[test]
    fn an_old_id_a_wild_id_or_another_sender_is_heard_only_after_a_silence() {
        let other = |ms| (0..3).map(|row| (51, row, 2, ms)).collect();
        let early =
            [frame(50, &[0, 1, 2], 0), frame(49, &[0, 1, 2], 1), frame(1 << 30, &[0, 1, 2], 2), other(3)];
        assert_eq!(receive(&early.concat()), (vec![0], vec![0, 0, 0, 3, 0, 6]));
        let late = [frame(50, &[0, 1, 2], 0), frame(0, &[0, 1, 2], 300), other(600)];
        assert_eq!(receive(&late.concat()), (vec![0, 1, 2], vec![0; 6]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// `receive` asserts that each frame is three rows of one id and sender, in order.
        #[test]
        fn no_muddle_of_packets_makes_a_mixed_frame(
            faults in prop::collection::vec((0usize..30, 0u32..12, 0usize..3, 1u16..3, 0u8..3), 0..8),
        ) {
            let mut rows: Vec<_> = (0..10).flat_map(|id| frame(id, &[0, 1, 2], 0)).collect();
            for &(place, id, row, port, kind) in &faults {
                let place = place % rows.len();
                match kind {
                    0 => _ = rows.remove(place),
                    1 => rows.insert(place, (id, row, port, 0)),
                    _ => rows[place..].iter_mut().for_each(|row| row.3 += 300),
                }
            }
            (1..rows.len()).for_each(|index| rows[index].3 = rows[index].3.max(rows[index - 1].3));
            let made = receive(&rows).0.len();
            prop_assert!(made == 10 || !faults.is_empty());
        }
    }
}
