//! Finds a Shack-Hartmann frame's lattice, a window for each lit spot, and a threshold.

mod extended;
mod lattice;
mod patch;
mod peaks;
mod quad;
mod report;
mod search;
mod selection;
mod windows;

use std::collections::{BTreeMap, BTreeSet};

use lattice::Node;
pub use lattice::{Lattice, Symmetry};
use patch::Patch;
use peaks::{Octaves, Peak};
use search::{FEWEST_SPOTS, LEAST_PITCH_PX, LatticeCandidate, search};
use selection::{SPIKE_CONTRAST, SpotSelection};
pub use windows::{Levels, Window};

use super::image::{Image, Point, median};
use super::pupils;
use crate::error::{Error, Result, ensure};
use crate::sorting::Sort;

/// A spot is lit if it has this share of the median spot's flux, unless a hint says otherwise.
pub const LEAST_FLUX: f64 = 0.2;

/// What the user knows about the spots, and the windows to add or drop by hand.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpotHints {
    /// The lattice's pitch, which must be right to 15%.
    pub pitch_px: Option<f64>,
    /// The lattice's rotation, which must be right to 5 degrees.
    pub rotation_deg: Option<f64>,
    pub symmetry: Option<Symmetry>,
    pub window_px: Option<usize>,
    pub least_flux: Option<f64>,
    /// The noise of one frame, where the image is a mean of several.
    pub noise: Option<f64>,
    /// The nodes nearest to these places get a window, lit or not.
    pub add: Vec<Point>,
    /// The nodes nearest to these places get no window.
    pub drop: Vec<Point>,
}

impl SpotHints {
    fn allow_pitch(&self, pitch_px: f64) -> bool {
        self.pitch_px.is_none_or(|hint| (pitch_px / hint - 1.0).abs() < 0.15)
    }

    fn allow_rotation(&self, lattice: &Lattice) -> bool {
        self.rotation_deg
            .is_none_or(|hint| lattice.symmetry.reduce(lattice.rotation_deg() - hint).abs() < 5.0)
    }
}

#[derive(Clone, Debug)]
pub struct Spots {
    pub lattice: Lattice,
    /// The RMS distance of the spots from the lattice.
    pub residual_px: f64,
    /// The windows, row by row of the lattice from low y, and within a row from low x.
    pub windows: Vec<Window>,
    /// The side of a window that the frame does not cut.
    pub window_px: usize,
    pub overlap: bool,
    /// The windows that were added by hand.
    pub added: Vec<Window>,
    /// Spots with no window: too dim, too near the frame's edge, or dropped.
    pub left_out: Vec<Point>,
    /// Each lit spot's place, its flux as a share of the median's, and its distance from the lattice.
    pub measured: Vec<(Point, f64, f64)>,
    pub levels: Levels,
    pub noise: f64,
    /// Whether the windows hold images of an extended source.
    pub is_extended: bool,
}

/// Finds the spots in `frame`, from which the dark must already have been subtracted if there is one.
pub fn find(frame: &Image, hints: &SpotHints) -> Result<Spots> {
    let spots = find_spots(frame, hints);
    // The grains of a scene pass for spots, but their light fills the windows.
    let may_be_fields =
        spots.as_ref().map_or(*hints == SpotHints { noise: hints.noise, ..Default::default() }, |spots| {
            spots.fill_windows(frame)
        });
    let fields = may_be_fields
        .then(|| find_any_fields(frame, hints).ok().filter(|found| found.is_unmistakable))
        .flatten();
    fields.map_or(spots, |found| Ok(found.spots))
}

fn find_any_fields(frame: &Image, hints: &SpotHints) -> Result<extended::Fields> {
    check(frame, hints)?;
    extended::find(frame, hints)
}

fn find_spots(frame: &Image, hints: &SpotHints) -> Result<Spots> {
    check(frame, hints)?;
    if hints.pitch_px == Some(quad::PITCH_PX) {
        return quad::find(frame, hints).ok_or_else(|| {
            Error::new("it shows no quad cells")
                .help("the frame must hold the pupil's rim, which tells where the cells begin")
        });
    }
    let (octaves, candidate) = match find_lattice(frame, hints) {
        Ok(found) => found,
        Err(error) => {
            let has_no_hint = hints.pitch_px.is_none()
                && hints.window_px.is_none()
                && hints.rotation_deg.is_none()
                && hints.symmetry.is_none();
            let may_be_cells = has_no_hint && pupils::locate(&frame.despiked(), None).is_none();
            return may_be_cells.then(|| quad::find(frame, hints)).flatten().ok_or(error);
        }
    };
    let (raw, frame) = (frame, octaves.frame());
    let SpotSelection { lit, dim, radius_px } =
        selection::select(&octaves, &candidate, hints.least_flux.unwrap_or(LEAST_FLUX));
    let nodes = edited(&lit.lattice, &lit.spots.keys().copied().collect(), frame, hints)?;
    let cut = |side: usize| -> BTreeMap<Node, Window> {
        let window = |&node: &Node| {
            Some((node, windows::window(windows::centre(&lit, node), side, radius_px, frame)?))
        };
        nodes.iter().filter_map(window).collect()
    };
    // A pitch of a whole number of pixels may be measured slightly short, so a small allowance is tried.
    let [rounded_down, with_allowance] =
        [0.0, 0.15].map(|allowance_px| ((lit.lattice.clearance_px() + allowance_px) as usize).max(2));
    let window_px = hints.window_px.unwrap_or(if windows::any_overlap(&lit, &cut(with_allowance)) {
        rounded_down
    } else {
        with_allowance
    });
    let windows = cut(window_px);
    ensure!(
        !windows.is_empty(),
        "no spot is left to have a window";
        "lower --min-flux or --window, or drop fewer"
    );
    for place in &hints.add {
        ensure!(
            windows.contains_key(&lit.lattice.nearest(*place)),
            "--add {},{}: the window there is dropped too, or the frame cuts its spot",
            place.re,
            place.im
        );
    }

    let mut in_rows: Vec<_> = windows.iter().collect();
    in_rows.order_by_key(|&(&[i, j], _)| (j, i));
    let (of_spots, added): (Vec<_>, Vec<_>) =
        in_rows.iter().partition(|(node, _)| lit.spots.contains_key(*node));
    let table = |rows: &[(&Node, &Window)]| -> Vec<Window> { rows.iter().map(|row| *row.1).collect() };
    let left_out = lit.spots.keys().chain(&dim).filter(|node| !windows.contains_key(*node));
    let frame_noise = frame.noise();
    let is_between_spots = |&place: &Point| {
        let node = lit.lattice.nearest(place);
        windows.contains_key(&node)
            && (place - windows::centre(&lit, node)).norm() > 0.5 * lit.lattice.pitch_px()
    };
    let noise = hints
        .noise
        .unwrap_or_else(|| raw.noise_seen_in(frame_noise, raw.places().filter(is_between_spots)).into());
    let typical = lit.typical_strength();
    let measure = |(&node, peak): (&Node, &Peak)| {
        let place = lit.lattice.place(node);
        (place, peak.strength / typical, (peak.place - place).norm())
    };
    Ok(Spots {
        measured: lit.spots.iter().map(measure).collect(),
        lattice: lit.lattice,
        residual_px: lit.residual_px(),
        windows: table(&in_rows),
        window_px,
        overlap: windows::any_overlap(&lit, &windows),
        added: table(&added),
        left_out: left_out.map(|&node| windows::centre(&lit, node)).collect(),
        levels: Levels::measure(frame, &table(&of_spots), frame_noise.into(), noise),
        noise,
        is_extended: false,
    })
}

/// Finds the windows of a sensor that correlates. They all have one size.
pub fn find_fields(frame: &Image, hints: &SpotHints) -> Result<Spots> {
    Ok(find_any_fields(frame, hints)?.spots)
}

fn check(frame: &Image, hints: &SpotHints) -> Result<()> {
    let side = frame.width.min(frame.height);
    ensure!(side >= 8, "a frame of {} x {} is too small to hold a lattice", frame.height, frame.width);
    ensure!(
        hints
            .pitch_px
            .is_none_or(|pitch_px| pitch_px == quad::PITCH_PX
                || (LEAST_PITCH_PX..=side as f64 / 2.0).contains(&pitch_px)),
        "--pitch must be 2, for quad cells, or from {LEAST_PITCH_PX} to {} pixels in this frame",
        side / 2
    );
    ensure!(hints.rotation_deg.is_none_or(f64::is_finite), "--rotation must be a number of degrees");
    ensure!(
        hints.window_px.is_none_or(|window_px| (2..=side).contains(&window_px)),
        "--window must be from 2 to {side} pixels in this frame"
    );
    ensure!(
        hints.least_flux.is_none_or(|share| (0.0..=1.0).contains(&share)),
        "--min-flux must be from 0 to 1"
    );
    Ok(())
}

/// Returns the frame without its spikes, and the lattice that was found in it.
fn find_lattice(frame: &Image, hints: &SpotHints) -> Result<(Octaves, LatticeCandidate)> {
    let clean = Octaves::new(frame.despiked());
    // Spiders cut four pupils into sixteen blobs, and a mirror's actuators can print through them.
    ensure!(
        hints.pitch_px.is_some() || pupils::locate(clean.frame(), None).is_none(),
        "it has no lattice of spots, but the four pupils of a pyramid"; "use `strehl calibrate pupils`"
    );
    let spikes: Vec<_> =
        (0..frame.pixels.len()).filter(|&at| frame.pixels[at] > clean.frame().pixels[at]).collect();
    let in_clean = search(&clean, hints);
    // Spots under a pixel wide are taken for spikes. If there are enough of those, they get a search too.
    let (count, weight) = in_clean.as_ref().map_or((0, 0.0), |seen| (seen.patch.spots.len(), seen.weight()));
    let in_raw = (5 * spikes.len() > count).then(|| search(&Octaves::new(frame.clone()), hints)).flatten();
    let is_better =
        |seen: &LatticeCandidate| seen.weight() > 1.2 * weight || seen.patch.spots.len() > 2 * count;
    let candidate = in_raw.filter(is_better).or(in_clean).ok_or_else(|| {
        let is_hinted = hints.pitch_px.is_some() || hints.rotation_deg.is_some() || hints.symmetry.is_some();
        let (which, advice) = match is_hinted {
            true => (" that agrees with the hints", "try without --pitch, --rotation and --lattice"),
            false => {
                ("", "check the light and the exposure, give a dark, average more frames, or give --pitch")
            }
        };
        Error::new(format!("it has no lattice of spots{which}")).help(format!(
            "it takes {FEWEST_SPOTS} spots or more, at least {LEAST_PITCH_PX} pixels apart: {advice}"
        ))
    })?;
    let restored = with_sharp_spots(frame, clean.frame(), &spikes, &candidate.patch);
    Ok((restored.map_or(clean, Octaves::new), candidate))
}

/// If more spikes lie on the nodes than chance explains, they are sharp spots. This returns the frame with
/// them put back, except for those that are far brighter than the rest.
fn with_sharp_spots(frame: &Image, clean: &Image, spikes: &[usize], patch: &Patch) -> Option<Image> {
    let lattice = &patch.lattice;
    let radius_px = (1.2 + 2.0 * patch.residual_px()).min(0.35 * lattice.pitch_px());
    let place = |index: usize| Point::new((index % frame.width) as f64, (index / frame.width) as f64);
    let is_on_node =
        |&index: &usize| (lattice.place(lattice.nearest(place(index))) - place(index)).norm() < radius_px;
    let most =
        SPIKE_CONTRAST * median(patch.spots.values().map(|peak| selection::contrast(frame, peak.place, 1.0)));
    let is_modest = |&index: &usize| f64::from(frame.pixels[index] - clean.pixels[index]) < most;
    let (on_nodes, between): (Vec<_>, Vec<_>) =
        spikes.iter().copied().filter(is_modest).partition(is_on_node);
    let share = std::f64::consts::PI * radius_px * radius_px / lattice.cell_area();
    let by_chance = between.len() as f64 * share / (1.0 - share);
    (on_nodes.len() as f64 > by_chance + 3.0 * by_chance.sqrt()).then(|| {
        let mut restored = clean.clone();
        on_nodes.iter().for_each(|&index| restored.pixels[index] = frame.pixels[index]);
        restored
    })
}

fn edited(
    lattice: &Lattice,
    lit: &BTreeSet<Node>,
    frame: &Image,
    hints: &SpotHints,
) -> Result<BTreeSet<Node>> {
    let node = |flag: &str, place: &Point| -> Result<Node> {
        ensure!(
            frame.contains(*place),
            "{flag} {},{} is outside the frame, which is {} wide and {} high",
            place.re,
            place.im,
            frame.width,
            frame.height
        );
        Ok(lattice.nearest(*place))
    };
    let mut nodes = lit.clone();
    for place in &hints.add {
        nodes.insert(node("--add", place)?);
    }
    let before = nodes.clone();
    for place in &hints.drop {
        let node = node("--drop", place)?;
        ensure!(
            before.contains(&node),
            "--drop {},{}: no window is there", place.re, place.im; "give the column, then the row, from zero"
        );
        nodes.remove(&node);
    }
    Ok(nodes)
}

#[cfg(test)]
mod tests;
