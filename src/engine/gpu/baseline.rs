//! The conventional way to use a GPU, done well, to compare with: a copy from pinned memory, a slopes
//! kernel, cuBLAS and a copy back, with one wait. It applies no limits.

use strehl_hw::FrameRing;

use super::card::Card;
use super::claim::Access;
use super::compile::compile;
use super::cublas::{Blas, Graph};
use super::cuda::{Buffer, Gpu, Kernel, LaunchGrid, Mapped, Registered, Stream};
use super::layout::pixel_type;
use super::layout_check::{Checks, ConstDevicePointer, DevicePointer, Uint4, cpp_names, shared_struct};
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

pub struct CublasBaseline {
    /// A CUDA graph for each slot of the frame ring. It is empty if graphs are not used.
    graphs: Vec<Graph>,
    blas: Blas,
    stream: Stream,
    kernel: Kernel,
    grid: LaunchGrid,
    frames: Registered,
    frame: Buffer,
    dark: Buffer,
    flat_field: Buffer,
    zero: Buffer,
    sites: Buffer,
    slopes: Buffer,
    matrix: Buffer,
    integrator: Buffer,
    command: Mapped<f32>,
    gain: f32,
    leak: f32,
}

pub(super) fn code(plan: &Plan, card: &Card) -> Result<Vec<u8>> {
    let constants = [
        ("Pixel", pixel_type(plan.sensor().geometry.format.pixel).into()),
        ("WIDTH", plan.sensor().geometry.format.width.to_string()),
        ("SITES", plan.sensor().geometry.site_count().to_string()),
        ("THRESHOLD", format!("{:e}f", plan.sensor().threshold)),
    ];
    compile("baseline.cu", &constants, Checks::default().structure::<BaselineLinks>(), card)
}

impl CublasBaseline {
    /// Makes a baseline whose integrator starts at zero.
    pub fn new(plan: &Plan, ring: &FrameRing, choice: GpuChoice, as_graph: bool) -> Result<Self> {
        let SensorPlan { estimator, flux_floor, .. } = plan.sensor();
        ensure!(
            matches!(estimator, Estimator::Gravity | Estimator::Pyramid) && *flux_floor == 0.0,
            "the cuBLAS baseline has only the plain centre of gravity and the plain pyramid"
        );
        let card = Card::find(choice)?;
        let gpu = Gpu::open(&card, Access::Sole)?;
        let stream = gpu.stream()?;
        let blas = Blas::new(&stream)?;
        let (name, blocks, threads) = match estimator {
            Estimator::Gravity => ("centroids", plan.sensor().geometry.site_count().div_ceil(8), 256),
            _ => ("pupils", 1, 1024),
        };
        let [kernel] = gpu.load(code(plan, &card)?, [name])?;
        let mut baseline = Self {
            graphs: Vec::new(),
            frames: gpu.register(ring)?,
            frame: gpu.allocate(ring.format().bytes())?,
            dark: stream.filled(&plan.sensor().dark)?,
            flat_field: stream.filled(&plan.sensor().flat_field)?,
            zero: stream.filled(&plan.zero())?,
            sites: stream.filled(plan.sensor().geometry.table())?,
            slopes: gpu.allocate(4 * plan.slopes())?,
            matrix: stream.filled(plan.matrix.values())?,
            integrator: stream.filled(&vec![0f32; plan.actuators()])?,
            command: gpu.map(plan.actuators())?,
            grid: LaunchGrid { blocks, threads, shared_bytes: 0, cooperative: false },
            gain: plan.law.gain,
            leak: plan.law.leak,
            blas,
            stream,
            kernel,
        };
        if as_graph {
            let stream = baseline.stream.clone();
            baseline.graphs = (0..ring.slots())
                .map(|slot| Graph::capture(&stream, || baseline.enqueue(slot)))
                .collect::<Result<_>>()?;
        }
        Ok(baseline)
    }

    fn enqueue(&mut self, slot: usize) -> Result<()> {
        let links = BaselineLinks {
            frame: self.frame.pointer().read_only(),
            dark: self.dark.pointer().read_only(),
            flat_field: self.flat_field.pointer().read_only(),
            zero: self.zero.pointer().read_only(),
            sites: self.sites.pointer().read_only(),
            slopes: self.slopes.pointer(),
        };
        self.stream.start_frame_upload(&self.frame, &self.frames, slot)?;
        self.stream.launch(&self.kernel, self.grid, &links)?;
        self.blas.gemv(-self.gain, &self.matrix, &self.slopes, self.leak, &self.integrator)?;
        self.stream.start_download(&self.integrator, &mut self.command)
    }

    /// Computes the command for the frame in `slot`.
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
