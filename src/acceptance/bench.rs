//! Times the engines alone, from a frame in host memory to its command in host memory.
//!
//! One pinned thread acts as both camera and loop, at the rig's rate: it writes a frame, waits until the
//! frame is due, and times the step. A few steps of each row are then checked against the f64 reference.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use strehl_hw::{Arrival, Camera, Delivery, Landing, Progress, SteppedCamera, clock};
use strehl_sim::Movie;

use super::host::Host;
use crate::config::{Config, EngineChoice, Precision};
use crate::engine::reference::{self, first_mismatch};
use crate::engine::{Built, Engine, LawInputs, LawState, Sources, Verdict, Wait, Warmer, cpu, gpu};
use crate::error::{Error, Result, ensure};
use crate::pipeline::{Limits, MirrorPlan, Plan, common_rows};
use crate::realtime::{Cores, allowed_cores, confine, pin};
use crate::rig::{add_laws, movies, nominal_formats, seeded_plan};
use crate::telemetry::{Durations, Percentiles};

/// The readout time of the streamed methods as a share of the period, unless the rig gives its own.
const READOUT_SHARE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Cpu,
    CpuF16,
    /// The streamed methods work during the readout, and are timed from the last row.
    CpuStreamed,
    Gpu,
    GpuF16,
    GpuStreamed,
    /// A pinned copy, a slopes kernel, cuBLAS and a copy back.
    Cublas,
    /// The same steps as `Cublas`, launched as one CUDA graph.
    CublasGraph,
}

impl Method {
    pub const ALL: [Self; 8] = [
        Self::Cpu,
        Self::CpuF16,
        Self::CpuStreamed,
        Self::Gpu,
        Self::GpuF16,
        Self::GpuStreamed,
        Self::Cublas,
        Self::CublasGraph,
    ];

    fn needs_gpu(self) -> bool {
        !matches!(self, Self::Cpu | Self::CpuF16 | Self::CpuStreamed)
    }
}

impl Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Serialize)]
pub struct BenchRow {
    /// The name of the preset, or of the rig's file.
    pub preset: String,
    pub method: Method,
    pub detail: String,
    /// Where each frame was left for the method to read.
    pub landing: Landing,
    pub frames: u64,
    pub latency_us: Percentiles,
    /// The median times of the slopes, product and output stages, by the engine's own clock.
    pub stages_us: Option<[f64; 3]>,
    /// With a modal law or a pseudo open loop, the median time from the verdict until the engine is ready for the next frame.
    pub after_send_us: Option<f64>,
    pub verified: bool,
}

#[derive(Serialize)]
pub struct Advice {
    pub preset: String,
    pub engine: Method,
    pub meets_deadline: bool,
}

impl Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let but = if self.meets_deadline { "" } else { ", though even its p99 misses the deadline" };
        write!(f, "for {}, use --engine {}{but}", self.preset, self.engine)
    }
}

#[derive(Serialize)]
pub struct Benchmark {
    pub rows: Vec<BenchRow>,
    pub recommended: Vec<Advice>,
    /// What could not be timed, and why.
    pub skipped: Vec<String>,
    pub host: Host,
}

/// Paces a series of timed steps on this thread, which it pins until it is dropped.
pub(super) struct Pacer {
    period_ns: u64,
    /// The number of frames to time. The default is 4,000, or as many as fit in three seconds.
    frames: Option<u64>,
    cores_before_pinning: Vec<usize>,
}

impl Pacer {
    pub fn new(config: &Config, core: Option<usize>, frames: Option<u64>) -> Self {
        let cores_before_pinning = allowed_cores();
        if let Some(core) = core {
            pin(core);
        }
        Self { period_ns: config.r#loop.period().as_nanos() as u64, frames, cores_before_pinning }
    }

    /// Calls `step` once a period, with the time at which it is due and its number. The steps of the warm-up
    /// have no number.
    pub fn run(&self, mut step: impl FnMut(u64, Option<u64>) -> Result<()>) -> Result<()> {
        let mut due_ns = clock::now_ns();
        let mut run_step = |number| {
            due_ns = (due_ns + self.period_ns).max(clock::now_ns());
            step(due_ns, number)
        };
        let within = |start_ns: u64, seconds: f64| (clock::now_ns() - start_ns) as f64 / 1e9 < seconds;
        let start_ns = clock::now_ns();
        (0..200).take_while(|_| within(start_ns, 0.3)).try_for_each(|_| run_step(None))?;
        let start_ns = clock::now_ns();
        let is_wanted = |&number: &u64| self.frames.is_some() || number < 10 || within(start_ns, 3.0);
        (0..self.frames.unwrap_or(4000)).take_while(is_wanted).try_for_each(|number| run_step(Some(number)))
    }
}

impl Drop for Pacer {
    fn drop(&mut self) {
        confine(&self.cores_before_pinning);
    }
}

impl Benchmark {
    /// Times each method on each rig. If `methods` is empty, it times those of the usual methods that the
    /// rig's `loop.engine` and this machine allow.
    pub fn run(
        rigs: &[(String, Config)],
        methods: &[Method],
        frames: Option<u64>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Self> {
        let usual = [
            Method::Cpu,
            Method::Gpu,
            Method::GpuF16,
            Method::GpuStreamed,
            Method::Cublas,
            Method::CublasGraph,
        ];
        let (asked, methods) = (!methods.is_empty(), if methods.is_empty() { &usual } else { methods });
        let host = Host::find(rigs.first().map(|(_, config)| config.r#loop.gpu));
        let mut benchmark = Self { rows: Vec::new(), recommended: Vec::new(), skipped: Vec::new(), host };
        for (number, (name, config)) in rigs.iter().enumerate() {
            let plan = seeded_plan(config, &nominal_formats(config)?)?;
            let (frames_shown, engine) = (movies(config, &plan)?, config.r#loop.engine);
            for (done, &method) in (number * methods.len()..).zip(methods) {
                progress(done as u64, (rigs.len() * methods.len()) as u64);
                if !asked && engine == if method.needs_gpu() { EngineChoice::Cpu } else { EngineChoice::Gpu }
                {
                    continue;
                }
                let optional = !asked
                    && method.needs_gpu()
                    && (engine == EngineChoice::Auto
                        || matches!(method, Method::Cublas | Method::CublasGraph));
                match time(name, config, &plan, &frames_shown, method, frames) {
                    Ok(row) => benchmark.rows.push(row),
                    Err(error) if optional && benchmark.skipped.contains(&error.message) => {}
                    Err(error) if optional => benchmark.skipped.push(error.message),
                    Err(error) => return Err(error.about(method)),
                }
            }
            let engines = benchmark.rows.iter().filter(|row| {
                row.preset == *name && row.verified && matches!(row.method, Method::Cpu | Method::Gpu)
            });
            let best = engines.min_by(|a, b| a.latency_us.p50.total_cmp(&b.latency_us.p50));
            let meets_deadline = best.is_some_and(|row| row.latency_us.p99 <= config.r#loop.deadline_us);
            benchmark.recommended.extend(best.map(|row| Advice {
                preset: name.clone(),
                engine: row.method,
                meets_deadline,
            }));
        }
        progress(1, 1);
        Ok(benchmark)
    }
}

enum TimedMethod {
    Engine(Box<dyn Engine>),
    Baseline(Box<gpu::CublasBaseline>),
}

/// A step that is kept so that it can be checked against the reference when the timing is over.
struct KeptStep {
    frame: u64,
    before: LawState,
    slopes: Vec<f32>,
    command: Vec<f32>,
}

fn time(
    name: &str,
    config: &Config,
    plan: &Plan,
    movies: &[Movie],
    method: Method,
    frames: Option<u64>,
) -> Result<BenchRow> {
    if method.needs_gpu() {
        gpu::Card::find(config.r#loop.gpu)?;
    }
    let mut plan = plan.clone();
    let precision =
        if matches!(method, Method::CpuF16 | Method::GpuF16) { Precision::F16 } else { Precision::F32 };
    if plan.matrix.precision() != precision {
        plan.matrix = Arc::new(plan.matrix.with_precision(precision)?);
    }
    add_laws(config, &mut plan)?;
    let (flat, heights) = (plan.flat(), [plan.formats()[0].height, plan.height()]);
    let (camera, period_us) = (config.camera_at(0), 1e6 / config.r#loop.rate_hz);
    let blocks = if matches!(method, Method::CpuStreamed | Method::GpuStreamed) {
        camera.readout_blocks.min(heights[0])
    } else {
        1
    };
    let block_ns = (1e3 * if camera.readout_us > 0.0 { camera.readout_us } else { READOUT_SHARE * period_us })
        as u64
        / blocks as u64;
    let mut cameras = Vec::new();
    for (movie, own) in movies.iter().zip(config.all_cameras()) {
        let delivery = Delivery { readout: own.readout, blocks: if cameras.is_empty() { blocks } else { 1 } };
        cameras.push(SteppedCamera::new(movie.clone(), delivery)?.landing(own.landing));
    }
    let rings: Vec<_> = cameras.iter().map(|camera| camera.ring().clone()).collect();
    let cores = Cores::choose(config)?;

    let timed_engine = |(mut engine, _): Built| {
        engine.set_inputs(&LawInputs::at(&flat, true));
        TimedMethod::Engine(engine)
    };
    let mut timed = match method {
        Method::Cpu | Method::CpuF16 | Method::CpuStreamed => {
            timed_engine(cpu::build(&plan, &rings, cpu::Simd::best(), &cores.workers)?)
        }
        Method::Gpu | Method::GpuF16 | Method::GpuStreamed => {
            timed_engine(gpu::build(&plan, &rings, gpu::GpuOptions::on(config.r#loop.gpu))?)
        }
        Method::Cublas | Method::CublasGraph => {
            ensure!(plan.modal.is_none(), "the cuBLAS baselines have no modal law");
            // The baselines are one integrator without limits, so their plan has nothing more.
            plan.mirrors =
                [MirrorPlan::first(Limits::load(&Default::default(), plan.actuators(), None)?.into())].into();
            (plan.open_loop, plan.offloads) = Default::default();
            TimedMethod::Baseline(Box::new(gpu::CublasBaseline::new(
                &plan,
                &rings,
                config.r#loop.gpu,
                method == Method::CublasGraph,
            )?))
        }
    };

    // The loop waits in the same way.
    let mut warmer =
        if let TimedMethod::Engine(engine) = &timed { engine.warmer() } else { Warmer::default() };
    let mut wait_until = |due_ns| loop {
        let now_ns = clock::now_ns();
        if now_ns >= due_ns {
            break now_ns;
        }
        warmer.warm();
    };
    let mut state = LawState::at(&flat);
    let (mut latency, mut stages, mut samples) =
        (Durations::default(), <[Durations; 3]>::default(), Vec::new());
    let mut after_send = Durations::default();
    Pacer::new(config, cores.r#loop, frames).run(|due_ns, number| {
        let newest = |camera: &mut SteppedCamera<Movie>| match camera.newest()? {
            Arrival::Frame(frame) => Ok(frame),
            _ => Err(Error::new("the movie has ended")),
        };
        // Every camera's rows are announced at the pace of the first one's.
        let (camera, others) = cameras.split_first_mut().expect("a rig has a camera");
        let mut sources = Sources::default();
        for (other, slot) in others.iter_mut().zip(&mut sources.slots[1..]) {
            let frame = newest(other)?;
            other.progress(frame);
            *slot = frame.slot as u8;
        }
        if let TimedMethod::Engine(engine) = &mut timed {
            engine.set_sources(sources);
        }
        let frame = newest(camera)?;
        let mut rows_due_ns = due_ns.saturating_sub((blocks as u64 - 1) * block_ns).max(clock::now_ns());
        while let Progress::Rows(rows) = camera.progress(frame) {
            wait_until(rows_due_ns);
            if let TimedMethod::Engine(engine) = &mut timed {
                engine.ring(frame.slot, common_rows(rows, heights[0], heights[1]).min(heights[1] - 1));
            }
            rows_due_ns += block_ns;
        }
        // An engine that is behind with the earlier rows is late for the last ones too.
        let now_ns = wait_until(rows_due_ns);
        let start_ns = if blocks > 1 { rows_due_ns } else { now_ns };
        let mut wait = Wait::since(now_ns, Duration::from_secs(10));
        let command = match &mut timed {
            TimedMethod::Engine(engine) => {
                engine.ring(frame.slot, heights[1]);
                engine.command(&mut wait)?
            }
            TimedMethod::Baseline(baseline) => baseline.step(frame.slot)?,
        };
        let took_ns = clock::now_ns() - start_ns;
        if number.is_some() {
            latency.add(took_ns);
        }
        let sample = matches!(number, Some(0 | 9 | 999)).then(|| (state.clone(), command.to_vec()));
        state.sent.copy_from_slice(command);
        state.integrator.copy_from_slice(command);
        match &mut timed {
            TimedMethod::Engine(engine) => {
                let measured = engine.measurement(&mut wait)?;
                if number.is_some() {
                    for (stage, ns) in stages.iter_mut().zip(measured.stages_ns) {
                        stage.add(ns.into());
                    }
                }
                if let Some((_, command)) = sample {
                    let slopes = measured.slopes.into();
                    samples.push(KeptStep {
                        frame: frame.id,
                        before: engine.state().clone(),
                        slopes,
                        command,
                    });
                }
                let verdict_ns = clock::now_ns();
                engine.settle(Verdict::AsComputed);
                engine.await_state(&mut wait)?;
                engine.prepare(Duration::from_secs(10));
                after_send.add(clock::now_ns() - verdict_ns);
            }
            TimedMethod::Baseline(baseline) => {
                if let Some((before, command)) = sample {
                    samples.push(KeptStep { frame: frame.id, before, slopes: baseline.slopes()?, command });
                }
            }
        }
        Ok(())
    })?;
    let detail = match timed {
        TimedMethod::Engine(engine) => engine.describe().detail,
        TimedMethod::Baseline(_) if config.control.delay_frames.is_some() => {
            "no limits, and no pseudo open loop".into()
        }
        TimedMethod::Baseline(_) => "no limits".into(),
    };

    ensure!(!samples.is_empty(), "no frame was timed");
    let inputs = LawInputs::at(&flat, true);
    let is_right = |KeptStep { frame, before, slopes, command }: &KeptStep| {
        let pixels: Vec<_> = movies.iter().map(|movie| movie.frame(*frame as usize)).collect();
        let expected = reference::step(&plan, (&pixels.concat(), 0), before, &inputs, slopes);
        first_mismatch(&expected.slopes, slopes).or(first_mismatch(&expected.command, command)).is_none()
    };
    let stages_us = Some(stages.map(|stage| stage.quantile_us(0.5))).filter(|stages| *stages != [0.0; 3]);
    Ok(BenchRow {
        preset: name.into(),
        method,
        detail,
        landing: camera.landing,
        frames: latency.count(),
        latency_us: latency.percentiles(),
        stages_us,
        after_send_us: (plan.modal.is_some() || plan.open_loop.is_some())
            .then(|| after_send.quantile_us(0.5)),
        verified: samples.iter().all(is_right),
    })
}
