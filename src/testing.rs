//! What the unit tests share: seeded rigs, a camera that is fed by hand, and a counting allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use proptest::test_runner::{Config as Cases, RngSeed};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;
use strehl_hw::*;

use crate::config::{MirrorConfig, PciAddress, Precision, Slave, Values};
use crate::engine::gpu::{Card, Version};
use crate::lock::lock;
use crate::pipeline::modal::{ModalBasis, ModalLaw, ModeFilter, Section};
use crate::pipeline::{Estimator, Geometry, Law, Limits, Matrix, Plan, SensorPlan, Sites, Weighting};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Cases {
    Cases { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::default() }
}

pub fn random(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

/// Held by a test that uses the GPU, since a process has one resident kernel at most.
pub fn sole_use_of_gpu() -> MutexGuard<'static, ()> {
    static GPU: Mutex<()> = Mutex::new(());
    lock(&GPU)
}

/// A card with an identity that no other has, in this process or another.
pub fn made_up_card() -> Card {
    static MADE: AtomicU64 = AtomicU64::new(0);
    Card {
        name: "H100".into(),
        number: 0,
        uuid: u128::from(std::process::id()) << 64 | u128::from(MADE.fetch_add(1, Ordering::Relaxed)),
        pci_address: PciAddress { domain: 0, bus: 0x41, device: 0 },
        capability: 90,
        multiprocessors: 132,
        shared_bytes: 227 << 10,
        bytes_per_us: 3_350_000,
        l2_bytes: 6 << 20,
        watchdog: false,
        cooperative: true,
        cuda_version: Version { major: 12, minor: 4 },
    }
}

/// A rig whose sizes divide by nothing in particular. Sixteen seeds in a row cover every pixel type
/// with both sensors and both precisions.
#[derive(Clone, Copy, Debug)]
pub struct RandomRig {
    pub seed: u64,
    pub width: usize,
    pub height: usize,
    pub pixel: PixelType,
    pub pyramid: bool,
    /// Weights and a cut for windows, the pixels themselves in place of a pyramid, and a flux floor.
    pub faint: bool,
    pub precision: Precision,
    pub readout: Readout,
    pub sites: usize,
    pub largest_window: usize,
    pub actuators: usize,
    /// About a fifth of the actuators are slaved, and a tenth are dead.
    pub followers: bool,
}

impl RandomRig {
    pub fn new(seed: u64) -> Self {
        let mut random = random(seed);
        Self {
            seed,
            width: random.random_range(1..90),
            height: random.random_range(1..90),
            pixel: [PixelType::U16, PixelType::U8, PixelType::I16, PixelType::F32][seed as usize % 4],
            pyramid: seed / 4 % 2 == 1,
            faint: false,
            precision: if seed / 8 % 2 == 1 { Precision::F16 } else { Precision::F32 },
            readout: [Readout::TopDown, Readout::BottomUp, Readout::BothEdges][seed as usize % 3],
            sites: random.random_range(1..700),
            largest_window: random.random_range(1..20),
            actuators: random.random_range(1..300),
            followers: false,
        }
    }

    pub fn format(&self) -> FrameFormat {
        FrameFormat { width: self.width, height: self.height, pixel: self.pixel }
    }

    pub fn mirror(&self) -> MirrorConfig {
        let mut random = random(self.seed);
        let mut list = |low, high| {
            Some(Values::List((0..self.actuators).map(|_| random.random_range(low..high)).collect()))
        };
        let mut mirror = MirrorConfig {
            flat: list(0.4, 0.6),
            min: list(0.0, 0.3),
            max: list(0.7, 1.0),
            slew: Some(0.2),
            ..Default::default()
        };
        if self.followers {
            let mut shuffled: Vec<_> = (0..self.actuators).collect();
            shuffled.shuffle(&mut random);
            let (dead, alive) = shuffled.split_at(self.actuators / 10);
            let (slaved, driven) = alive.split_at(self.actuators / 5);
            let slave = |&actuator| {
                let count = random.random_range(1..=3);
                Slave { actuator, masters: driven.choose_multiple(&mut random, count).copied().collect() }
            };
            mirror.slaves = slaved.iter().map(slave).collect();
            mirror.dead = dead.into();
        }
        mirror
    }

    fn slopes(&self) -> usize {
        if self.faint && self.pyramid { self.sites } else { 2 * self.sites }
    }

    fn sensor(&self, table: Vec<[u32; 4]>) -> SensorPlan {
        let (format, mut random) = (self.format(), random(self.seed + 1));
        let geometry = match (self.pyramid, self.faint) {
            (true, true) => {
                Geometry::of_pixels(format, self.readout, table.iter().map(|point| point[0] as usize))
            }
            (true, false) => Geometry::new(format, self.readout, Sites::Pupils(table)),
            (false, _) => Geometry::new(format, self.readout, Sites::Windows(table)),
        };
        let mut sensor = SensorPlan::plain(geometry.unwrap());
        if self.faint {
            sensor.flux_floor = if self.pixel == PixelType::U8 { 300.0 } else { 20_000.0 };
        }
        if self.faint && !self.pyramid {
            let weights = (0..format.pixels()).map(|_| random.random_range(-0.2..2.0f32).max(0.0)).collect();
            let peak_fraction = [0.3, 0.0, 0.9][self.seed as usize % 3];
            sensor.estimator = Estimator::WeightedGravity(
                Weighting { weights, peak_fraction, brightest_pixels: None }.into(),
            );
        }
        sensor
    }

    pub fn matrix(&self, seed: u64) -> Arc<Matrix> {
        let (mut random, slopes) = (random(seed), self.slopes());
        let values =
            (0..slopes * self.actuators).map(|_| random.random_range(-0.3..0.3) / (slopes as f32).sqrt());
        Arc::new(Matrix::new(values.collect(), slopes, self.precision).unwrap())
    }

    pub fn plan(&self) -> Plan {
        let (mut random, format) = (random(self.seed), self.format());
        let site = |_| {
            let mut span = |side: usize| {
                let length = random.random_range(1..=side.min(self.largest_window));
                (random.random_range(0..=side - length) as u32, length as u32)
            };
            let ((x, width), (y, height)) = (span(self.width), span(self.height));
            if self.pyramid {
                [(); 4].map(|()| random.random_range(0..format.pixels() as u32))
            } else {
                [x, y, width, height]
            }
        };
        let table = (0..self.sites).map(site).collect();
        let mut values =
            |len, low, high| (0..len).map(|_| random.random_range(low..high)).collect::<Arc<[f32]>>();
        let sensor = SensorPlan {
            dark: values(format.pixels(), 5.0, 15.0),
            flat_field: values(format.pixels(), 0.8, 1.2),
            threshold: 7.5,
            reference: values(self.slopes(), -0.2, 0.2),
            offset: values(self.slopes(), -0.1, 0.1),
            ..self.sensor(table)
        };
        let limits = Limits::load(&self.mirror(), self.actuators, None).unwrap();
        Plan::single(sensor, self.matrix(self.seed), Law { gain: 0.5, leak: 0.9 }, limits.into())
    }

    /// Noise over the pixel type's range, with a band of rows that has no light.
    pub fn frame(&self, random: &mut impl Rng) -> Vec<u8> {
        let dark_rows = random.random_range(0..self.height)..random.random_range(0..self.height);
        let mut bytes = Vec::with_capacity(self.format().bytes());
        for index in 0..self.format().pixels() {
            let bits = if dark_rows.contains(&(index / self.width)) { 0 } else { random.random::<u16>() };
            match self.pixel {
                PixelType::U8 => bytes.push(bits as u8),
                PixelType::U16 | PixelType::I16 => bytes.extend(bits.to_ne_bytes()),
                PixelType::F32 => bytes.extend((f32::from(bits as i16) / 7.0).to_ne_bytes()),
            }
        }
        bytes
    }
}

/// Variations on a plan.
impl Plan {
    pub fn with_law(&self, gain: f32, leak: f32) -> Self {
        Self { law: Law { gain, leak }, ..self.clone() }
    }

    pub fn with_gain(&self, gain: f32) -> Self {
        self.with_law(gain, self.law.leak)
    }

    pub fn with_sensor(&self, sensor: SensorPlan) -> Self {
        Self { sensors: [sensor].into(), ..self.clone() }
    }

    /// This plan with a modal law of these filters. Its modes are orthonormal cosines, and its delay is 2.3.
    pub fn with_modal_law(&self, filters: Vec<ModeFilter>) -> Self {
        let mut plan = self.clone();
        plan.measured = crate::pipeline::Measured::seeded(filters.len(), self, 1).unwrap();
        let basis = ModalBasis::of_plan(&plan, filters.len()).unwrap();
        Self { modal: Some(ModalLaw::of(basis.into(), filters, Some(2.3), &plan).unwrap().into()), ..plan }
    }

    /// The same, with filters of every length.
    pub fn with_random_modal_law(&self, modes: usize, seed: u64) -> Self {
        let mut random = random(seed);
        let filter = |mode: usize| {
            let mut section = |_| Section {
                b: [(); 3].map(|()| random.random_range(-0.5..0.5)),
                a: Section::poles(random.random_range(0.1..0.4), random.random_range(0.0..0.7)),
            };
            ModeFilter {
                sections: (0..[0, 2, 16, 1][(mode + seed as usize) % 4]).map(&mut section).collect(),
                taps: (0..[64, 1, 5][mode % 3])
                    .map(|age| random.random_range(-0.5..0.5) / (1 + age) as f32)
                    .collect(),
                pseudo_open_loop: [0.7, 0.0, 1.0][mode % 3],
                limit: [0.002, 1e30][mode % 2],
                ..ModeFilter::integrator(random.random_range(0.0..0.5), random.random_range(0.0..0.5))
            }
        };
        self.with_modal_law((0..modes).map(filter).collect())
    }

    pub fn with_limits(&self, limits: Arc<Limits>) -> Self {
        Self::single(self.sensor().clone(), self.matrix.clone(), self.law, limits)
    }
}

/// A frame source that shows whatever it was last given.
pub struct Slide(pub FrameFormat, pub Vec<u8>);

impl FrameSource for Slide {
    fn device(&self) -> Device {
        Device::simulated("slide")
    }

    fn format(&self) -> FrameFormat {
        self.0
    }

    fn expose(&mut self, _: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        pixels.copy_from_slice(&self.1);
        Ok(Exposure::Taken)
    }
}

pub fn projector(rig: &RandomRig, blocks: usize) -> SteppedCamera<Slide> {
    let slide = Slide(rig.format(), rig.frame(&mut random(0)));
    SteppedCamera::new(slide, Delivery { readout: rig.readout, blocks }).unwrap()
}

pub fn show(camera: &mut SteppedCamera<Slide>, pixels: &[u8]) -> Frame {
    camera.source().1.copy_from_slice(pixels);
    let Ok(Arrival::Frame(frame)) = camera.newest() else { unreachable!("a slide is always there") };
    frame
}

thread_local! {
    static HEAP_CALLS: Cell<u64> = const { Cell::new(0) };
}

/// How often this thread has allocated or freed.
pub fn heap_calls() -> u64 {
    HEAP_CALLS.get()
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[allow(unsafe_code)]
// SAFETY: it hands every call on to the system's allocator, and its counter allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_CALLS.set(HEAP_CALLS.get() + 1);
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_CALLS.set(HEAP_CALLS.get() + 1);
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

impl SensorPlan {
    /// A first sensor on this geometry, with the plain estimator and no calibration.
    pub fn plain(geometry: Geometry) -> Self {
        let (pixels, slopes) = (geometry.format.pixels(), geometry.slopes());
        Self {
            dark: vec![0.0; pixels].into(),
            flat_field: vec![1.0; pixels].into(),
            threshold: 0.0,
            estimator: Estimator::plain(geometry.kind()),
            flux_floor: 0.0,
            reference: vec![0.0; slopes].into(),
            offset: vec![0.0; slopes].into(),
            columns: 0..slopes,
            sites: 0..geometry.site_count(),
            camera: 0,
            is_optional: false,
            every: 1,
            geometry: geometry.into(),
        }
    }
}

/// A pattern of grains, a few pixels wide, that can be sampled anywhere. Its mean is 1.
pub struct Texture(Vec<[f64; 4]>);

impl Texture {
    pub fn new(seed: u64, contrast: f64) -> Self {
        const WAVES: usize = 40;
        let (mut random, height) = (random(seed), contrast * (2.0 / WAVES as f64).sqrt());
        let wave = |_| {
            let [angle, phase] = [(); 2].map(|()| random.random_range(0.0..std::f64::consts::TAU));
            let pace = random.random_range(0.4..1.2);
            [pace * angle.cos(), pace * angle.sin(), phase, height]
        };
        Self((0..WAVES).map(wave).collect())
    }

    pub fn at(&self, x: f64, y: f64) -> f64 {
        1.0 + self
            .0
            .iter()
            .map(|[along, down, phase, height]| height * (along * x + down * y + phase).cos())
            .sum::<f64>()
    }
}

/// A folder that stands in for `/`, with these files in it.
pub fn system_files(files: impl IntoIterator<Item = (String, String)>) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text + "\n").unwrap();
    }
    root
}
