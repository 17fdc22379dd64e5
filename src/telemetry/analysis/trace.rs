//! The residual against time, in a bounded number of points.

const MOST_BINS: u64 = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Bin {
    frames: u64,
    sum: f64,
    highest: f64,
}

/// The residual in bins of equal length in time. When the bins run out, each pair is merged into one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trace {
    /// A bin is 2 to this power frame periods long.
    doublings: u32,
    bins: Vec<Bin>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TracePoint {
    /// The start of the bin, counted from the first measured frame.
    pub time_s: f64,
    pub frames: u64,
    /// The rms over the bin's frames and slopes. It is NaN if the bin has no frames.
    pub rms: f64,
    /// The rms of the bin's worst frame.
    pub peak: f64,
}

impl Bin {
    fn join(self, other: Self) -> Self {
        Self {
            frames: self.frames + other.frames,
            sum: self.sum + other.sum,
            highest: self.highest.max(other.highest),
        }
    }
}

impl Trace {
    /// Adds the mean squared slope of the frame that came `periods` frame periods after the first.
    pub fn add(&mut self, periods: u64, mean_square: f64) {
        while periods >> self.doublings >= MOST_BINS {
            self.coarsen();
        }
        let bin = (periods >> self.doublings) as usize;
        self.bins.resize(self.bins.len().max(bin + 1), Bin::default());
        self.bins[bin] = self.bins[bin].join(Bin { frames: 1, sum: mean_square, highest: mean_square });
    }

    fn coarsen(&mut self) {
        self.bins =
            self.bins.chunks(2).map(|two| two.iter().copied().fold(Bin::default(), Bin::join)).collect();
        self.doublings += 1;
    }

    pub fn points(&self, rate_hz: f64) -> impl Iterator<Item = TracePoint> {
        self.bins.iter().zip(0u64..).map(move |(&Bin { frames, sum, highest }, bin)| TracePoint {
            time_s: (bin << self.doublings) as f64 / rate_hz,
            frames,
            rms: (sum / frames as f64).sqrt(),
            peak: if frames == 0 { f64::NAN } else { highest.sqrt() },
        })
    }
}

/// Returns, for each time, the least, the median and the greatest rms of the traces that have frames at that
/// time.
pub fn spread<'a>(traces: impl Iterator<Item = &'a Trace> + Clone, rate_hz: f64) -> Vec<(f64, [f64; 3])> {
    let doublings = traces.clone().map(|trace| trace.doublings).max().unwrap_or(0);
    let mut bins: Vec<(f64, Vec<f64>)> = Vec::new();
    for mut trace in traces.cloned() {
        (trace.doublings..doublings).for_each(|_| trace.coarsen());
        for (bin, point) in trace.points(rate_hz).enumerate() {
            bins.resize(bins.len().max(bin + 1), (point.time_s, Vec::new()));
            if point.frames > 0 {
                bins[bin].1.push(point.rms);
            }
        }
    }
    let ranked = |(time_s, mut values): (f64, Vec<f64>)| {
        values.sort_by(f64::total_cmp);
        let ranks = [0, values.len() / 2, values.len().saturating_sub(1)];
        (time_s, ranks.map(|rank| values.get(rank).copied().unwrap_or(f64::NAN)))
    };
    bins.into_iter().map(ranked).collect()
}
