//! Shack-Hartmann frames whose truth is known, and frames with no lattice.

use std::f64::consts::TAU;

use crate::calibrate::image::painter::Painter;
use crate::calibrate::image::{Image, Point};
use crate::calibrate::spots::{Spots, Symmetry};

#[derive(Clone, Debug)]
pub struct Scene {
    pub symmetry: Symmetry,
    pub pitch_px: f64,
    pub rotation_deg: f64,
    /// The pupil's diameter, in pitches.
    pub across: f64,
    /// The frame's width and height, in diameters.
    pub frame: [f64; 2],
    pub obscuration: f64,
    /// The width of a cross of spiders, in pitches.
    pub spider: f64,
    pub sigma_px: f64,
    pub is_speckled: bool,
    /// The scatter of each spot's place, in pitches, and of its flux.
    pub scatter: [f64; 2],
    /// This field and the next three are in units of a spot's peak.
    pub noise: f64,
    pub background: f64,
    pub slope: f64,
    pub full_well: f64,
    /// The share of the pixels that is hot. As many again are NaN, and there are cosmic rays.
    pub defects: f64,
}

pub const PEAK: f64 = 1000.0;

impl Scene {
    pub const PLAIN: Self = Self {
        symmetry: Symmetry::Square,
        pitch_px: 10.4,
        rotation_deg: 3.0,
        across: 10.0,
        frame: [1.3, 1.2],
        obscuration: 0.0,
        spider: 0.0,
        sigma_px: 1.2,
        is_speckled: false,
        scatter: [0.0; 2],
        noise: 0.005,
        background: 0.0,
        slope: 0.0,
        full_well: 100.0,
        defects: 0.0,
    };

    pub fn random(seed: u64, most_side_px: f64) -> Self {
        let mut dice = Painter::new(!seed);
        let pitch_px = dice.scale(3.3..most_side_px / 6.0);
        let across = dice.scale(4.6..most_side_px / 1.2 / pitch_px);
        let is_large = f64::from(across > 9.0);
        let sigma_px = dice.scale(0.35..(0.24 * pitch_px)).max(pitch_px / 40.0);
        Self {
            symmetry: if seed.is_multiple_of(3) { Symmetry::Hexagonal } else { Symmetry::Square },
            pitch_px,
            rotation_deg: dice.uniform(-90.0..90.0) * if seed % 4 == 1 { 0.01 } else { 1.0 },
            across,
            frame: [dice.uniform(1.0..1.5), dice.uniform(1.1..1.3) - 0.4 * is_large],
            obscuration: is_large * dice.sometimes(0.1..0.4),
            spider: is_large * dice.sometimes(0.2..1.2),
            sigma_px,
            is_speckled: sigma_px > 3.0 && seed.is_multiple_of(2),
            scatter: [dice.sometimes(0.0..0.04), dice.sometimes(0.0..0.25)],
            noise: dice.scale(0.001..0.06) * sigma_px.min(1.5).powi(2).min(1.5),
            background: dice.uniform(-1.0..3.0),
            slope: dice.sometimes(0.0..1.0),
            full_well: if seed % 5 == 2 { dice.uniform(0.4..0.9) } else { 100.0 },
            defects: dice.sometimes(0.0..0.003),
        }
    }

    /// Returns the frame, and the nodes that are lit.
    pub fn paint(&self, seed: u64) -> (Image, Vec<Point>) {
        let mut painter = Painter::new(seed);
        let [width, height] = self.frame.map(|side| (side * self.across * self.pitch_px).round());
        painter.blank(width as usize, height as usize);
        let step = Point::from_polar(self.pitch_px, self.rotation_deg.to_radians());
        let turn = Point::cis(self.symmetry.turn_deg().to_radians());
        let phase = Point::new(painter.uniform(0.0..1.0), painter.uniform(0.0..1.0));
        let (reach, mut nodes) = (self.across as i32 + 1, Vec::new());
        for (i, j) in (-reach..=reach).flat_map(|j| (-reach..=reach).map(move |i| (i, j))) {
            let node = phase + f64::from(i) + turn * f64::from(j);
            let is_shaded = node.re.abs().min(node.im.abs()) < self.spider / 2.0;
            if is_shaded || !(self.obscuration..1.0).contains(&(2.0 * node.norm() / self.across)) {
                continue;
            }
            let node = Point::new(width, height) / 2.0 + node * step;
            let place = node + painter.gaussian() * self.scatter[0] * self.pitch_px;
            let peak = PEAK * (1.0 + self.scatter[1] * painter.uniform(-1.0..1.0));
            if self.is_speckled {
                for turn in 0..8 {
                    let away = Point::from_polar(painter.uniform(0.7..1.4), TAU * f64::from(turn) / 8.0);
                    painter.spot(place + away * self.sigma_px, self.sigma_px / 3.0, peak);
                }
            }
            painter.spot(place, self.sigma_px, peak);
            nodes.push(node);
        }
        painter.frame.pixels.iter_mut().for_each(|value| *value = value.min((self.full_well * PEAK) as f32));
        painter.add(|place| {
            PEAK * (self.background + self.slope * (place.re / width - place.im / height) / 2.0)
        });
        painter.noise(self.noise * PEAK);
        painter.hot_pixels(self.defects, 4.0 * PEAK..60.0 * PEAK);
        for _ in 0..(self.defects * width * height) as usize {
            let place = painter.anywhere();
            painter.set(place, f64::NAN);
        }
        (0..(self.defects * 2000.0) as usize).for_each(|_| painter.cosmic_ray(20.0 * PEAK));
        (Image::new(width as usize, height as usize, painter.frame.pixels), nodes)
    }

    /// What is wrong with a result, if anything.
    pub fn fault(&self, frame: &Image, nodes: &[Point], found: &Spots) -> Option<String> {
        let (lattice, count) = (&found.lattice, nodes.len() as f64);
        // The tolerance is the error that the scatter, the noise and the pixels leave in a fit to this many
        // spots.
        let error_px = self.scatter[0] * self.pitch_px + 0.1 + self.sigma_px * (self.noise + 0.04);
        let play_px = 0.003 * self.pitch_px + 8.0 * error_px / count;
        let turn_deg = self.symmetry.reduce(lattice.rotation_deg() - self.rotation_deg);
        let centres: Vec<_> = found.windows.iter().map(|&window| middle(window)).collect();
        let has_one_near = |places: &[Point], place: &Point| {
            places.iter().any(|other| (other - place).norm() < 0.9 + 0.12 * self.pitch_px)
        };
        let margin = Point::new(0.5, 0.5) * self.pitch_px;
        let whole =
            nodes.iter().filter(|&node| frame.contains(node - margin) && frame.contains(node + margin));
        let missed = whole.filter(|node| !has_one_near(&centres, node)).count();
        let empty = centres.iter().filter(|centre| !has_one_near(nodes, centre)).count();
        let is_inside = |&[x0, y0, width, height]: &[u32; 4]| {
            (x0 + width) as usize <= frame.width && (y0 + height) as usize <= frame.height
        };
        let is_right = lattice.symmetry == self.symmetry
            && (lattice.pitch_px() - self.pitch_px).abs() < play_px
            && turn_deg.to_radians().abs() * self.pitch_px < play_px
            && (missed + empty) as f64 <= 0.02 * count + f64::from(self.defects > 0.0)
            && found.windows.iter().all(is_inside);
        let (symmetry, pitch_px) = (lattice.symmetry, lattice.pitch_px());
        (!is_right).then(|| {
            format!("{symmetry:?}, {pitch_px:.3} px, {turn_deg:.2} deg off; of {count}, {missed} missed and {empty} empty")
        })
    }
}

pub fn middle(window: [u32; 4]) -> Point {
    let [x0, y0, width, height] = window.map(f64::from);
    Point::new(x0 + (width - 1.0) / 2.0, y0 + (height - 1.0) / 2.0)
}

pub const DECOYS: u64 = 9;

/// Paints a frame that has no lattice. The seed's remainder by [`DECOYS`] chooses the kind.
pub fn decoy(seed: u64, most_side_px: f64) -> Image {
    let mut painter = Painter::new(seed);
    let [width, height] = [(); 2].map(|()| painter.uniform(0.2 * most_side_px..most_side_px));
    painter.blank(width as usize, height as usize);
    let wave = Point::from_polar(TAU / painter.scale(3.0..30.0), painter.sometimes(0.0..TAU));
    let phase = move |place: Point| (place * wave).re;
    match seed % DECOYS {
        0 => {}
        1 => painter.add(|place| 40.0 * phase(place) / width),
        2 => painter.hot_pixels(0.0003 * (1 + seed % 50) as f64, 30.0..60_000.0),
        3 => painter.add(|place| PEAK * phase(place).sin()),
        4 => painter.add(|place| PEAK * f64::from(phase(place).sin() > 0.5)),
        5 | 6 => {
            let (sigma_px, faintest) = (painter.uniform(0.7..3.0), [0.99, 0.02][seed as usize % 2]);
            for _ in 0..painter.scale(5.0..width * height / 30.0) as usize {
                let (place, peak) = (painter.anywhere(), painter.scale(faintest..1.0));
                painter.spot(place, sigma_px, peak * PEAK);
            }
        }
        7 => {
            let (middle, side) = (Point::new(width, height) / 2.0, width.min(height));
            let (hole, spider_px) = (painter.sometimes(0.1..0.4), painter.sometimes(0.5..3.0));
            for corner in [(-1.0, -1.0), (1.0, -1.0), (-1.0, 1.0), (1.0, 1.0)] {
                let centre = middle + Point::new(corner.0, corner.1) * side / 4.0;
                painter.pupil(centre, hole * side / 5.0..side / 5.0, spider_px, PEAK);
            }
        }
        // A colour filter, on a flat field.
        _ => painter.add(|place| 100.0 * (place.re % 2.0 + place.im % 2.0)),
    }
    let noise = painter.sometimes(0.1..20.0);
    painter.noise(noise);
    Image::from_fn(width as usize, height as usize, |x, y| (painter.frame.at(x, y) + 100.0).round())
}
