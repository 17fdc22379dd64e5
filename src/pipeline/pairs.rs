//! Which actuators are neighbours, and an index that lets the guard check all the pairs in a few microseconds.

use std::collections::HashMap;

use crate::error::{Result, ensure};

/// A mirror has at most this many pairs for each actuator.
pub const MOST_PAIRS_EACH: usize = 32;
/// How many pairs a [`PairRun`] can hold.
pub const RUN_LANES: usize = 16;

/// Pairs that can be compared side by side: lane `k` holds the actuators `low + k` and `high + k`. On a mirror
/// that is numbered row by row, nearly all of a run's lanes are pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PairRun {
    pub low: u16,
    pub high: u16,
    /// A bit for each lane whose actuators really are a pair.
    pub lanes: u16,
}

/// Finds pairs by their place in the mirror, and by their actuators. A pair is named by its index in the list
/// that the index was made from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PairIndex {
    pub runs: Vec<PairRun>,
    /// For each run, the pair in each of its lanes.
    pub pairs_in_runs: Vec<[u32; RUN_LANES]>,
    /// The pairs that fit into no run, because it would reach past an end of the mirror.
    pub loose: Vec<u32>,
    /// The pairs of actuator `a` are `by_actuator[starts[a]..starts[a + 1]]`.
    by_actuator: Vec<u32>,
    starts: Vec<u32>,
}

impl PairIndex {
    /// Indexes pairs whose lower actuator comes first.
    pub(super) fn new(pairs: &[[u32; 2]], actuators: usize) -> Self {
        let mut index = Self::default();
        let mut order: Vec<u32> = (0..pairs.len() as u32).collect();
        order.sort_by_key(|&pair| {
            let [low, high] = pairs[pair as usize];
            (high - low, low)
        });
        order.into_iter().for_each(|pair| index.place(pair, pairs[pair as usize], actuators));
        // The runs are put in the order of the mirror, so that a check reads each part of a command only once.
        let mut placed: Vec<_> = index.runs.drain(..).zip(index.pairs_in_runs.drain(..)).collect();
        placed.sort_by_key(|(run, _)| run.high);
        (index.runs, index.pairs_in_runs) = placed.into_iter().unzip();

        let mut members: Vec<(u32, u32)> =
            (0..).zip(pairs).flat_map(|(pair, ends)| ends.map(|end| (end, pair))).collect();
        members.sort_unstable();
        index.starts = (0..=actuators as u32)
            .map(|actuator| members.partition_point(|member| member.0 < actuator) as u32)
            .collect();
        index.by_actuator = members.into_iter().map(|(_, pair)| pair).collect();
        index
    }

    /// Adds a pair to the last run if it fits there, and otherwise begins a new run.
    fn place(&mut self, pair: u32, ends: [u32; 2], actuators: usize) {
        let [low, high] = ends.map(|end| end as usize);
        let fits = |run: &PairRun| {
            usize::from(run.high - run.low) == high - low && low < usize::from(run.low) + RUN_LANES
        };
        if !self.runs.last().is_some_and(fits) {
            let overhang = (high + RUN_LANES).saturating_sub(actuators);
            if overhang > low {
                return self.loose.push(pair);
            }
            self.runs.push(PairRun {
                low: (low - overhang) as u16,
                high: (high - overhang) as u16,
                lanes: 0,
            });
            self.pairs_in_runs.push([0; RUN_LANES]);
        }
        let last = self.runs.len() - 1;
        let lane = low - usize::from(self.runs[last].low);
        self.runs[last].lanes |= 1 << lane;
        self.pairs_in_runs[last][lane] = pair;
    }

    #[inline]
    pub fn pairs_of(&self, actuator: usize) -> &[u32] {
        &self.by_actuator[self.starts[actuator] as usize..self.starts[actuator + 1] as usize]
    }
}

/// Finds the pairs of actuators within `radius`, which defaults to 1.2 times the median distance to the
/// nearest actuator.
pub(super) fn neighbours(positions: &[[f32; 2]], radius: Option<f64>) -> Result<Vec<[u32; 2]>> {
    const SAMPLES: usize = 101;
    let distance = |a: usize, b: usize| {
        let ([ax, ay], [bx, by]) = (positions[a].map(f64::from), positions[b].map(f64::from));
        (ax - bx).hypot(ay - by)
    };
    let all = 0..positions.len();
    let radius = radius.unwrap_or_else(|| {
        let nearest =
            |a| all.clone().filter(|&b| b != a).map(|b| distance(a, b)).fold(f64::MAX / 2.0, f64::min);
        let mut pitches: Vec<_> = all.clone().step_by(all.len().div_ceil(SAMPLES)).map(nearest).collect();
        pitches.sort_by(f64::total_cmp);
        1.2 * pitches[pitches.len() / 2]
    });
    ensure!(radius > 0.0, "mirror.positions puts most actuators in the same place as another");
    let mut cells: HashMap<[i64; 2], Vec<usize>> = HashMap::new();
    let mut pairs = Vec::new();
    for a in all.clone() {
        let [x, y] = positions[a].map(|value| (f64::from(value) / radius).floor().clamp(-1e18, 1e18) as i64);
        let around = (x - 1..=x + 1).flat_map(|x| (y - 1..=y + 1).map(move |y| [x, y]));
        let near =
            around.filter_map(|cell| cells.get(&cell)).flatten().filter(|&&b| distance(a, b) <= radius);
        pairs.extend(near.map(|&b| [b as u32, a as u32]));
        ensure!(
            pairs.len() <= MOST_PAIRS_EACH * all.len(),
            "mirror.neighbour_radius ({radius}) takes in far more than neighbours"
        );
        cells.entry([x, y]).or_default().push(a);
    }
    ensure!(
        !pairs.is_empty() || all.len() == 1,
        "no two actuators are within mirror.neighbour_radius ({radius}), so mirror.neighbour would limit nothing"
    );
    Ok(pairs)
}
