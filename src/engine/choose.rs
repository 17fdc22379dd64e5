//! Builds the engine that a rig asks for.

use std::time::Duration;

use strehl_hw::{FrameRing, clock};

use super::gpu::Access;
use super::{Built, Engine, Verdict, Wait, cpu, gpu};
use crate::config::{EngineChoice, LoopConfig};
use crate::error::{About, ErrorKind, Result};
use crate::pipeline::Plan;

/// No core reads a matrix faster than this, in bytes a nanosecond, even from its nearest cache.
const FASTEST_CORE: u64 = 300;

/// Builds the engine that `loop.engine` names. `gpu` never falls back to the CPU. `auto` times both engines,
/// which give the same bits, and takes the faster, unless a modal law would keep the CPU busy for half of each period.
/// No frame is taken from the camera.
///
/// `workers` has an entry for each CPU worker, which is its core if it is to be pinned.
pub fn build(
    config: &LoopConfig,
    workers: &[Option<usize>],
    plan: &Plan,
    rings: &[FrameRing],
    access: Access,
) -> Result<Built> {
    let on_cpu = || cpu::build(plan, rings, cpu::Simd::best(), workers);
    let on_gpu = || gpu::build(plan, rings, gpu::GpuOptions { access, ..gpu::GpuOptions::on(config.gpu) });
    let mut gpu = match config.engine {
        EngineChoice::Cpu => return on_cpu(),
        EngineChoice::Gpu => {
            return on_gpu()
                .map_err(|error| error.or_kind(ErrorKind::Engine))
                .about("the GPU engine cannot run");
        }
        EngineChoice::Auto => match on_gpu() {
            Ok(gpu) => gpu,
            Err(why) if gpu::is_installed() => {
                tracing::warn!("using the CPU engine: this machine has an NVIDIA GPU, but {why}");
                return on_cpu();
            }
            Err(why) => {
                tracing::info!("using the CPU engine: {}", why.message);
                return on_cpu();
            }
        },
    };
    let rows = plan.height();
    let gpu_ns = median_step_ns(&mut *gpu.0, rows)?;
    let bytes = (plan.matrix.values().len() * plan.matrix.value_bytes()) as u64;
    if bytes / (FASTEST_CORE * workers.len().max(1) as u64) > gpu_ns {
        return Ok(gpu);
    }
    let mut cpu = on_cpu()?;
    let cpu_ns = median_step_ns(&mut *cpu.0, rows)?;
    let is_cpu_in_time = Duration::from_nanos(cpu_ns) + cpu.1.modal_work_time(plan) < config.period() / 2;
    let (name, faster) =
        if cpu_ns < gpu_ns && (plan.modal.is_none() || is_cpu_in_time) { ("CPU", cpu) } else { ("GPU", gpu) };
    let [cpu_us, gpu_us] = [cpu_ns, gpu_ns].map(|ns| ns as f64 / 1e3);
    tracing::info!(
        "using the {name} engine: a frame takes {cpu_us:.1} µs on the CPU and {gpu_us:.1} µs on the GPU"
    );
    Ok(faster)
}

fn median_step_ns(engine: &mut dyn Engine, rows: usize) -> Result<u64> {
    let mut times = [0; 41];
    for time in &mut times {
        let mut wait = Wait::at_most(Duration::from_secs(5));
        let start_ns = clock::spin_until(wait.now_ns + 100_000);
        engine.ring(0, rows);
        engine.command(&mut wait)?;
        *time = clock::now_ns() - start_ns;
        engine.measurement(&mut wait)?;
        engine.settle(Verdict::Discarded);
    }
    times.sort_unstable();
    Ok(times[times.len() / 2])
}
