// The resident kernel. Block WORKERS is the relay block; every other block senses some of the sites and
// drives ROWS actuators. The sizes in capitals come from the host (src/engine/gpu/layout.rs).
#include "signals.cuh"
#include "links.cuh"
#include "exchange.cuh"
#include "sense.cuh"
#include "reconstruct.cuh"
#include "limit.cuh"
#include "law.cuh"
#include "filters.cuh"
#include "actuators.cuh"
#include "modal.cuh"
#include "report.cuh"

struct Shared {
  uint4 held[HELD_CHUNKS * ROWS * 32 + 1];
  float4 signal[BATCH_CHUNKS * CHUNK / 4];
  u32 stage[STAGE_IS_SHARED ? STAGE_WORDS : 4];
  float sums[ROWS];
  KernelSettings settings;
  StageTimes times;
  Rounds rounds;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the host has not asked for enough shared memory");

extern "C" __global__ void __launch_bounds__(THREADS, 1) control_loop(Links links) {
  if (blockIdx.x == WORKERS) return relay_doorbell(links.host, links.device, SENSORS > 1);

  extern __shared__ uint4 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const KernelSettings& settings = shared.settings;
  Tasks tasks(STAGE_IS_SHARED ? shared.stage : links.stages + u64(blockIdx.x) * STAGE_WORDS, shared.signal);
  Reconstructor reconstructor(shared.held, shared.signal);
  Actuators actuators;
  u32 tables_loaded = NONE, matrix_loaded = NONE;
  if (threadIdx.x == 0) shared.rounds = {};

  for (Doorbell last = {0}, bell; !(bell = await_bell(links.device, last)).stop(); last = bell) {
    if (bell.step() != last.step()) {  // Between two frames.
      actuators.follow(links.law, bell);
      if (bell.has(Doorbell::RELOAD_SETTINGS)) load_settings(links, shared.settings);
      // Both counts only rise, so their sum changes whenever either does.
      if (settings.swaps.tables + settings.swaps.sites != tables_loaded) {
        tables_loaded = settings.swaps.tables + settings.swaps.sites;
        tasks.forget();
        actuators.load(links.tables(settings));
      }
      if (settings.swaps.matrix != matrix_loaded || bell.job() != ModalJob::None) {
        if (!ModalJobs::do_job(links, settings, bell, actuators, shared.rounds)) return;
        if (settings.swaps.matrix != matrix_loaded) reconstructor.hold(links.matrix(settings));
        reconstructor.fill_registers(links.matrix(settings));
        matrix_loaded = settings.swaps.matrix;
      }
      actuators.load_late_bias(*links.modal.workspace, settings.modal);
      tasks.begin(links, settings);
      reconstructor.begin();
      if (bell.rows() == 0) reconstructor.warm(links.matrix(settings));
    }

    note_time(shared.times.rung);
    u32 chunks = bell.rows() == HEIGHT ? CHUNKS : __ldcg(links.sites(settings).chunks_ready + bell.rows());
    if (!tasks.advance(links, settings, bell)) return;
    if (!reconstructor.advance(links, links.matrix(settings), chunks, shared.times)) return;
    if (bell.rows() < HEIGHT) continue;

    float mean_flux = 1;
    if (DIVIDES_SUMS && !sensor0::find_mean_flux(links, settings, shared.signal, mean_flux)) return;
    reconstructor.finish(shared.sums);
    note_time(shared.times.summed);
    actuators.drive(links, settings, shared.sums, mean_flux);
    if (!announce_command(links, bell, shared.rounds)) return;
    report(links, settings, actuators, mean_flux, shared.times, bell, shared.rounds);
  }
}
