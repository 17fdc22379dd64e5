//! Finds the windows of an extended source, whose frame repeats one image of the field stop for each lenslet.
//!
//! The frame's likeness to itself gives the lattice. Folded onto one cell of that, the frame then shows where the images
//! meet: as a dark gap if there is one, and else as the seam at which the light changes most.

use strehl_linalg::forward_fft;

use super::lattice::{Node, block};
use super::windows::pixels;
use super::{FEWEST_SPOTS, Lattice, Levels, SpotHints, Spots, Symmetry, Window};
use crate::calibrate::image::{Image, Point, median, quantile};
use crate::error::{Error, Result, ensure};

const LEAST_PITCH_PX: f64 = 6.0;
/// The lattice is measured in the middle of a larger frame than this.
const MOST_SIDE: usize = 1024;
/// Neighbouring images must be at least so alike, where 1 is the frame's likeness to itself unmoved.
const LEAST_LIKENESS: f64 = 0.2;
/// The light must change so many times as much at a seam as anywhere else, in the sum of squares.
const LEAST_SEAM_RATIO: f64 = 2.5;
/// The samples of a folded profile in each pixel.
const STEPS_PER_PX: usize = 4;

pub struct Fields {
    pub spots: Spots,
    /// Whether the images are broad fields that lie apart.
    pub is_unmistakable: bool,
}

/// The autocorrelation of a frame's fine detail. It is 1 in its middle, which is the shift of zero.
struct Likeness {
    image: Image,
    middle: Point,
}

fn transform(values: &mut Vec<Point>, side: usize) {
    let fft = forward_fft(side);
    for _ in 0..2 {
        fft.process(values);
        *values = (0..side * side).map(|index| values[index % side * side + index / side]).collect();
    }
}

impl Likeness {
    fn of(frame: &Image) -> Self {
        let [width, height] = [frame.width, frame.height].map(|side| side.min(MOST_SIDE));
        let middle = Image::from_fn(width, height, |x, y| {
            frame.at(x + (frame.width - width) / 2, y + (frame.height - height) / 2)
        });
        let (fine, coarse, reach) = (middle.blurred(0.8), middle.blurred(1.6), width.max(height) / 2);
        let side = (3 * reach + 1).next_multiple_of(32);
        let details = fine.pixels.iter().zip(&coarse.pixels).map(|(fine, coarse)| fine - coarse);
        // The pupil's rim has far more contrast than a scene, and is held to the scene's.
        let half = quantile(coarse.sample(), 0.02).midpoint(quantile(coarse.sample(), 0.98));
        let most = median(
            details
                .clone()
                .zip(&coarse.pixels)
                .filter(|&(_, &light)| light > half)
                .map(|(detail, _)| detail.abs()),
        );
        let mut values = vec![Point::ZERO; side * side];
        for (index, detail) in details.enumerate() {
            values[index / width * side + index % width].re = detail.clamp(-most, most).into();
        }
        transform(&mut values, side);
        values.iter_mut().for_each(|value| *value = value.norm_sqr().into());
        // The power is real and even, so a forward transform takes it back too.
        transform(&mut values, side);
        let wrapped = |at: usize| (at + side - reach) % side;
        let pixel =
            |x, y| (values[wrapped(y) * side + wrapped(x)].re / values[0].re.max(f64::MIN_POSITIVE)) as f32;
        Self {
            image: Image::from_fn(2 * reach + 1, 2 * reach + 1, pixel),
            middle: Point::new(reach as f64, reach as f64),
        }
    }

    /// The shift of each local maximum.
    fn peaks(&self) -> Vec<Point> {
        let peak = |index: usize| {
            let (x, y) = (index % self.image.width, index / self.image.width);
            let (top, around) = (f64::from(self.image.at(x, y)), self.image.around(x, y).map(f64::from));
            let step = |low: f64, high: f64| (high - low) / (2.0 * (2.0 * top - low - high));
            let place =
                Point::new(x as f64 + step(around[0], around[1]), y as f64 + step(around[2], around[3]));
            (top > 0.1 && around.iter().all(|&other| other < top)).then(|| place - self.middle)
        };
        (0..self.image.pixels.len()).filter_map(peak).collect()
    }

    /// The lattice of shifts under which the frame is most like itself, with a node at zero.
    fn lattice(&self, hints: &SpotHints) -> Option<Lattice> {
        let peaks = self.peaks();
        let suits = |step: &&Point| step.norm() >= LEAST_PITCH_PX && hints.allow_pitch(step.norm());
        let likeness = |shift: Point| self.image.between(self.middle + shift);
        // A grain that repeats within each image does so along one direction at most.
        let rate = |symmetry: Symmetry, step: Point| {
            let lattice = Lattice::regular(symmetry, Point::ZERO, step);
            let neighbours = symmetry.neighbours([0, 0]).map(|node| likeness(lattice.place(node)));
            (lattice, neighbours.fold(f64::INFINITY, f64::min))
        };
        let symmetries =
            hints.symmetry.map_or(vec![Symmetry::Square, Symmetry::Hexagonal], |only| vec![only]);
        let rated = peaks
            .iter()
            .filter(suits)
            .flat_map(|&step| symmetries.iter().map(move |&symmetry| rate(symmetry, step)));
        let rated: Vec<_> = rated.filter(|(lattice, _)| hints.allow_rotation(lattice)).collect();
        let best = rated.iter().map(|&(_, likeness)| likeness).fold(0.0, f64::max);
        let good = rated.into_iter().filter(|&(_, likeness)| likeness >= LEAST_LIKENESS.max(0.7 * best));
        let (mut lattice, _) = good.min_by(|a, b| a.0.pitch_px().total_cmp(&b.0.pitch_px()))?;
        // Each fit is good enough to find the nodes twice as far out.
        for reach in [1, 2, 4, 8, 16] {
            let on_nodes = peaks.iter().map(|&shift| (lattice.nearest(shift), shift));
            let is_near = |&(node, shift): &(Node, Point)| {
                node[0].abs().max(node[1].abs()) <= reach && (lattice.place(node) - shift).norm() < 1.5
            };
            lattice = lattice.fitted(on_nodes.filter(is_near).collect::<Vec<_>>().into_iter());
        }
        Some(lattice)
    }
}

/// The nodes of a lattice that lie in the frame, row by row.
fn nodes_in(frame: &Image, lattice: &Lattice) -> Vec<Node> {
    let middle = Point::new(frame.width as f64, frame.height as f64) / 2.0;
    let reach = (1.2 * middle.norm() / lattice.pitch_px()) as i32 + 2;
    block(lattice.nearest(middle), reach).filter(|&node| frame.contains(lattice.place(node))).collect()
}

/// Where along one axis the images lie from the nodes.
struct Span {
    middle_px: f64,
    /// Their width, if a gap parts them and they are no mere spots.
    field_px: Option<f64>,
}

/// Folds the frame along the direction `along`, over a band of this width about each place.
fn span(
    frame: &Image,
    places: &[Point],
    along: Point,
    [period_px, band_px]: [f64; 2],
    background: f64,
) -> Result<Span> {
    let steps = (period_px * STEPS_PER_PX as f64).round() as usize;
    let step_px = period_px / steps as f64;
    let line = |place: &Point, at_px: f64| -> f64 {
        let asides = (0..band_px as usize).map(|aside| Point::new(at_px, aside as f64 + 0.5 - band_px / 2.0));
        asides.map(|aside| frame.between(place + along * aside) - background).sum()
    };
    let fold = |measure: &dyn Fn(&Point, f64) -> f64| -> Vec<f64> {
        (0..steps)
            .map(|step| places.iter().map(|place| measure(place, step as f64 * step_px)).sum())
            .collect()
    };
    let highest = |values: &[f64], sign: f64| {
        (0..steps).max_by(|&a, &b| (sign * values[a]).total_cmp(&(sign * values[b]))).unwrap_or(0)
    };
    let light = fold(&line);
    let (top, gap) = (quantile(light.iter().copied(), 0.9), highest(&light, -1.0));
    if light[gap] < top / 2.0 {
        // An image reaches from one darkest line to the next, across any sunspot.
        let ends = |share: f64| {
            let mut bright = (gap..gap + steps).filter(|step| light[step % steps] >= share * top);
            let first = bright.next().unwrap_or(gap);
            [first as f64 - 0.5, bright.next_back().unwrap_or(first) as f64 + 0.5].map(|step| step * step_px)
        };
        let ([from_px, to_px], [inner_from_px, inner_to_px]) = (ends(0.5), ends(0.8));
        let width_px = to_px - from_px;
        // A spot is narrow and has no flat top. It needs the dark around it too.
        let is_field = width_px > 0.6 * period_px
            || width_px >= LEAST_PITCH_PX && inner_to_px - inner_from_px > 0.67 * width_px;
        return Ok(Span { middle_px: from_px.midpoint(to_px), field_px: is_field.then_some(width_px) });
    }
    let changes = fold(&|place, at_px| (line(place, at_px + 0.5) - line(place, at_px - 0.5)).powi(2));
    let seam = highest(&changes, 1.0);
    let elsewhere = (2 * STEPS_PER_PX..=steps - 2 * STEPS_PER_PX).map(|step| changes[(seam + step) % steps]);
    ensure!(
        changes[seam] > LEAST_SEAM_RATIO * elsewhere.fold(0.0, f64::max),
        "its images repeat every {period_px:.1} pixels, but it does not show where they meet";
        "let the frame hold the pupil's rim, close the field stop a little, or give sensor.subapertures yourself"
    );
    Ok(Span { middle_px: seam as f64 * step_px + period_px / 2.0, field_px: None })
}

/// Moves a lattice's nodes to the middles of the images. Returns their width too, if gaps show it.
fn centred(frame: &Image, lattice: &Lattice, background: f64) -> Result<(Lattice, Option<f64>)> {
    let (nodes, pitch_px) = (nodes_in(frame, lattice), lattice.pitch_px());
    let places: Vec<_> =
        nodes.iter().step_by(nodes.len().div_ceil(500) | 1).map(|&node| lattice.place(node)).collect();
    // The rows come first, since a hexagonal lattice shows its columns only within one row.
    let (along, row_px) = (Point::cis(lattice.rotation_deg().to_radians()), lattice.cell_area() / pitch_px);
    let down = span(frame, &places, along * Point::I, [row_px, pitch_px], background)?;
    let in_rows: Vec<_> = places.iter().map(|place| place + along * Point::I * down.middle_px).collect();
    let across = span(frame, &in_rows, along, [pitch_px, 0.8 * down.field_px.unwrap_or(row_px)], background)?;
    let field_px = across.field_px.zip(down.field_px).map(|(a, b)| a.min(b));
    Ok((lattice.moved(along * Point::new(across.middle_px, down.middle_px)), field_px))
}

/// The side of the largest upright square, up to `most_px`, whose corners have light. A stop may be round, or turned.
fn lit_square_px(frame: &Image, lattice: &Lattice, most_px: usize, background: f64) -> usize {
    let places: Vec<_> = nodes_in(frame, lattice).into_iter().map(|node| lattice.place(node)).collect();
    let corners = |side_px: usize| -> f64 {
        let steps = [1.0, -1.0].map(|x| [1.0, -1.0].map(|y| Point::new(x, y) * (side_px - 1) as f64 / 2.0));
        places
            .iter()
            .flat_map(|place| {
                steps.as_flattened().iter().map(move |step| frame.between(place + step) - background)
            })
            .sum()
    };
    let level = (1..=most_px).map(corners).fold(0.0, f64::max);
    // A larger square's corners may reach the light of the next images.
    (most_px * 3 / 5..=most_px)
        .take_while(|&side_px| corners(side_px.max(1)) > level / 2.0)
        .last()
        .unwrap_or(most_px)
        .max(2)
}

/// Fits a lattice to the edges of the bright images, which are so wide. The scene in them may lie anywhere.
fn fitted_to_edges(frame: &Image, lattice: &Lattice, field_px: f64) -> Lattice {
    let half = f64::from(quantile(frame.sample(), 0.02).midpoint(quantile(frame.sample(), 0.98)));
    let offset = |place: Point, along: Point| {
        let line = |at: f64| {
            (-2..=2)
                .map(|aside| {
                    frame.between(place + along * Point::new(at, 0.15 * field_px * f64::from(aside)))
                })
                .sum::<f64>()
        };
        let edges = |px: f64| {
            [-1.0, 1.0].map(|side| {
                line(px + side * (field_px - 1.0) / 2.0) - line(px + side * (field_px + 1.0) / 2.0)
            })
        };
        let rated =
            (-12..=12).map(|step| f64::from(step) / 8.0).map(|px| (px, edges(px).iter().sum::<f64>()));
        along * rated.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0.0, |(px, _)| px)
    };
    let along = Point::cis(lattice.rotation_deg().to_radians());
    let corner = Point::new(field_px, field_px) / 2.0;
    let places = nodes_in(frame, lattice).into_iter().map(|node| (node, lattice.place(node)));
    let whole = places.filter(|&(_, place)| {
        frame.between(place) > half && frame.contains(place - corner) && frame.contains(place + corner)
    });
    let found: Vec<_> = whole
        .map(|(node, place)| (node, place + offset(place, along) + offset(place, along * Point::I)))
        .collect();
    if found.len() < FEWEST_SPOTS { *lattice } else { lattice.fitted(found.into_iter()) }
}

pub fn find(raw: &Image, hints: &SpotHints) -> Result<Fields> {
    let frame = &raw.despiked();
    let lattice = Likeness::of(frame).lattice(hints).ok_or_else(|| {
        Error::new("it shows no image that repeats on a lattice")
            .help(format!("the pitch must be {LEAST_PITCH_PX} pixels or more: check the light and the focus, or give --pitch"))
    })?;
    let background = f64::from(quantile(frame.sample(), 0.02));
    let (lattice, field_px) = match centred(frame, &lattice, background)? {
        (lattice, Some(field_px)) => centred(frame, &fitted_to_edges(frame, &lattice, field_px), background)?,
        without_gaps => without_gaps,
    };
    let widest_px = (lattice.clearance_px() + 0.15) as usize;
    let within =
        |field_px: f64| lit_square_px(frame, &lattice, widest_px.min((field_px + 0.3) as usize), background);
    let window_px = hints.window_px.unwrap_or(field_px.map_or(widest_px, within));
    let window = |node: &Node| -> Option<Window> {
        let corner = lattice.place(*node) - Point::new(0.5, 0.5) * (window_px - 1) as f64;
        let start = |at: f64, length: usize| {
            u32::try_from(at.round() as i64).ok().filter(|&at| at as usize + window_px <= length)
        };
        Some([
            start(corner.re, frame.width)?,
            start(corner.im, frame.height)?,
            window_px as u32,
            window_px as u32,
        ])
    };
    let light = |window: &Window| pixels(frame, window).sum::<f64>() / window_px.pow(2) as f64 - background;
    let (whole, cut): (Vec<_>, Vec<_>) =
        nodes_in(frame, &lattice).into_iter().partition(|node| window(node).is_some());
    let cells: Vec<_> =
        whole.iter().filter_map(|node| window(node).map(|window| (*node, window, light(&window)))).collect();
    let bright = quantile(cells.iter().map(|cell| cell.2), 0.98);
    let level = median(cells.iter().map(|cell| cell.2).filter(|&light| light > bright / 2.0));
    let least = hints.least_flux.unwrap_or(super::LEAST_FLUX) * level;

    let lit = cells.iter().filter(|cell| cell.2 >= least).map(|cell| cell.0).collect();
    let chosen = super::edited(&lattice, &lit, frame, hints)?;
    ensure!(chosen.iter().all(|node| window(node).is_some()), "--add names a window that the frame cuts");
    let (kept, others): (Vec<_>, Vec<_>) = cells.into_iter().partition(|cell| chosen.contains(&cell.0));
    ensure!(
        kept.len() >= FEWEST_SPOTS,
        "it has only {} whole images, and needs {FEWEST_SPOTS}", kept.len();
        "lower --min-flux or --window"
    );
    let dim = others.iter().filter(|cell| cell.2 > least / 4.0).map(|cell| lattice.place(cell.0));
    let at_edge = cut
        .iter()
        .map(|&node| lattice.place(node))
        .filter(|&place| frame.between(place) - background > least);
    let spots = Spots {
        lattice,
        residual_px: 0.0,
        windows: kept.iter().map(|cell| cell.1).collect(),
        window_px,
        overlap: window_px > widest_px,
        added: kept.iter().filter(|cell| !lit.contains(&cell.0)).map(|cell| cell.1).collect(),
        left_out: dim.chain(at_edge).collect(),
        measured: kept.iter().map(|cell| (lattice.place(cell.0), cell.2 / level, 0.0)).collect(),
        // A threshold would cut into the scene, and a constant background does not move a correlation.
        levels: Levels { background, peak: level, threshold: 0.0, flooded: 0 },
        noise: hints.noise.unwrap_or_else(|| frame.noise().into()),
        is_extended: true,
    };
    Ok(Fields { spots, is_unmistakable: field_px.is_some() })
}
