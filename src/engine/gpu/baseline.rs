//! The conventional way to use a GPU, done well, to compare with: a copy from pinned memory, a slopes
//! kernel, cuBLAS and a copy back, with one wait. It applies no limits.

use strehl_hw::FrameRing;

use super::card::Card;
use super::claim::Access;
use super::compile::compile;
use super::cublas::{Blas, Graph};
use super::cuda::{Buffer, Gpu, Kernel, LaunchGrid, Mapped, Registered, Stream};
use super::layout_check::{Checks, ConstDevicePointer, DevicePointer, Uint4, cpp_names, shared_struct};
use super::sensors::pixel_type;
use crate::config::GpuChoice;
use crate::error::{Result, ensure};
use crate::pipeline::{Estimator, Plan, SensorPlan};

/// A pixel of the type that the kernel is compiled for.
#[derive(Clone, Copy)]
pub enum Pixel {}
cpp_names!(Pixel = "Pixel");

shared_struct! {
    /// The argument of the kernels in kernels/baseline.cu.
    BaselineLinks {
        frame: ConstDevicePointer<Pixel>,
        dark: ConstDevicePointer<f32>,
        flat_field: ConstDevicePointer<f32>,
        zero: ConstDevicePointer<f32>,
        sites: ConstDevicePointer<Uint4>,
        slopes: DevicePointer<f32>,
    }
}

/// One sensor's kernel and arrays.
struct SensorPart {
    camera: usize,
    first_slope: usize,
    kernel: Kernel,
    grid: LaunchGrid,
    dark: Buffer,
    flat_field: Buffer,
    zero: Buffer,
    sites: Buffer,
}

pub struct CublasBaseline {
    /// A CUDA graph for each slot of the frame rings. It is empty if graphs are not used.
    graphs: Vec<Graph>,
    blas: Blas,
    stream: Stream,
    /// Each camera's ring, and the copy of its frame on the card.
    cameras: Vec<(Registered, Buffer)>,
    sensors: Vec<SensorPart>,
    slopes: Buffer,
    matrix: Buffer,
    integrator: Buffer,
    command: Mapped<f32>,
    gain: f32,
    leak: f32,
}

pub(super) fn code(sensor: &SensorPlan, card: &Card) -> Result<Vec<u8>> {
    let constants = [
        ("Pixel", pixel_type(sensor.geometry.format.pixel).into()),
        ("WIDTH", sensor.geometry.format.width.to_string()),
        ("SITES", sensor.geometry.site_count().to_string()),
        ("THRESHOLD", format!("{:e}f", sensor.threshold)),
    ];
    compile("baseline.cu", &constants, Checks::default().structure::<BaselineLinks>(), card)
}

impl SensorPart {
    fn new(sensor: &SensorPlan, card: &Card, gpu: &Gpu, stream: &Stream) -> Result<Self> {
        ensure!(
            matches!(sensor.estimator, Estimator::Gravity | Estimator::Pyramid) && sensor.flux_floor == 0.0,
            "the cuBLAS baseline has only the plain centre of gravity and the plain pyramid"
        );
        let (name, blocks, threads) = match sensor.estimator {
            Estimator::Gravity => ("centroids", sensor.sites.len().div_ceil(8), 256),
            _ => ("pupils", 1, 1024),
        };
        let [kernel] = gpu.load(code(sensor, card)?, [name])?;
        Ok(Self {
            camera: sensor.camera,
            first_slope: sensor.columns.start,
            kernel,
            grid: LaunchGrid { blocks, threads, shared_bytes: 0, cooperative: false },
            dark: stream.filled(&sensor.dark)?,
            flat_field: stream.filled(&sensor.flat_field)?,
            zero: stream.filled(&sensor.zero().collect::<Vec<_>>())?,
            sites: stream.filled(sensor.geometry.table())?,
        })
    }
}

impl CublasBaseline {
    /// Makes a baseline whose integrator starts at zero. Every mirror has the plan's gain and leak.
    pub fn new(plan: &Plan, rings: &[FrameRing], choice: GpuChoice, as_graph: bool) -> Result<Self> {
        let card = Card::find(choice)?;
        let gpu = Gpu::open(&card, Access::Sole)?;
        let stream = gpu.stream()?;
        let mut baseline = Self {
            graphs: Vec::new(),
            sensors: plan
                .sensors
                .iter()
                .map(|sensor| SensorPart::new(sensor, &card, &gpu, &stream))
                .collect::<Result<_>>()?,
            cameras: rings
                .iter()
                .map(|ring| Ok((gpu.register(ring)?, gpu.allocate(ring.format().bytes())?)))
                .collect::<Result<_>>()?,
            slopes: gpu.allocate(4 * plan.slopes())?,
            matrix: stream.filled(plan.matrix.values())?,
            integrator: stream.filled(&vec![0f32; plan.actuators()])?,
            command: gpu.map(plan.actuators())?,
            gain: plan.law.gain,
            leak: plan.law.leak,
            blas: Blas::new(&stream)?,
            stream,
        };
        if as_graph {
            let stream = baseline.stream.clone();
            baseline.graphs = (0..rings[0].slots())
                .map(|slot| Graph::capture(&stream, || baseline.enqueue(slot)))
                .collect::<Result<_>>()?;
        }
        Ok(baseline)
    }

    fn enqueue(&mut self, slot: usize) -> Result<()> {
        self.cameras
            .iter()
            .try_for_each(|(ring, frame)| self.stream.start_frame_upload(frame, ring, slot))?;
        for sensor in &self.sensors {
            let links = BaselineLinks {
                frame: self.cameras[sensor.camera].1.pointer().read_only(),
                dark: sensor.dark.pointer().read_only(),
                flat_field: sensor.flat_field.pointer().read_only(),
                zero: sensor.zero.pointer().read_only(),
                sites: sensor.sites.pointer().read_only(),
                slopes: DevicePointer::new(self.slopes.address + 4 * sensor.first_slope as u64),
            };
            self.stream.launch(&sensor.kernel, sensor.grid, &links)?;
        }
        self.blas.gemv(-self.gain, &self.matrix, &self.slopes, self.leak, &self.integrator)?;
        self.stream.start_download(&self.integrator, &mut self.command)
    }

    /// Computes the command for the frames that every camera has in `slot`.
    pub fn step(&mut self, slot: usize) -> Result<&[f32]> {
        match self.graphs.get(slot) {
            Some(graph) => graph.launch()?,
            None => self.enqueue(slot)?,
        }
        self.stream.synchronize()?;
        Ok(self.command.get())
    }

    /// The slopes of the last step.
    pub fn slopes(&self) -> Result<Vec<f32>> {
        let mut slopes = vec![0.0; self.slopes.bytes / 4];
        self.stream.download(&self.slopes, &mut slopes)?;
        Ok(slopes)
    }
}
