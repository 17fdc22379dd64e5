// The modal law's work between two frames: three products, and the filters between them. Its one result is a bias
// for each actuator. src/engine/gpu/modal.rs asks for the jobs, and src/engine/cpu/modal.rs gives the same bits.
//
// A bank of the basis holds the rows of P, then those of R, and then those of Mᵀ, each laid out as a padded vector.
//
// A pseudo open loop has one job, with one product. Its bank holds the rows of the matrix times D.
#pragma once

class ModalJobs {
 public:
  // Does the doorbell's job, if it has one. Returns false if the kernel must stop.
  __device__ static bool do_job(const Links& links, const KernelSettings& settings, Doorbell bell, Actuators& actuators,
                                Rounds& rounds) {
    ModalJob job = bell.job();
    if (job == ModalJob::None) return true;
    DeviceSignals& device = *links.device;
    if (!(OPEN_LOOP ? add_back(links, settings, rounds) : run_filters(links, settings, bell, actuators, rounds))) return false;
    if (arrive_last(device.job_done, rounds.job_done)) release_to_host(links.host->job_done, bell.step());
    return true;
  }

 private:
  static constexpr u32 SLOPE_ROW = padded(SLOPES), ACTUATOR_ROW = padded(ACTUATORS);
  static constexpr u32 ALL_WARPS = WORKERS * THREADS / 32;

  // Neighbouring numbers go to different blocks, so that a little work still spreads over the card.
  __device__ static u32 warp_number() { return threadIdx.x / 32 * WORKERS + blockIdx.x; }

  __device__ static bool run_filters(const Links& links, const KernelSettings& settings, Doorbell bell, Actuators& actuators,
                                     Rounds& rounds) {
    ModalJob job = bell.job();
    if (job != ModalJob::Load) {
      actuators.share(*links.modal.workspace);
      if (!meet(*links.device, rounds)) return false;
      measure(links.modal, settings, job);
    }
    if (job == ModalJob::Measure) return true;
    if (job == ModalJob::Advance && !meet(*links.device, rounds)) return false;
    filter(links.modal, settings, bell);
    if (!meet(*links.device, rounds)) return false;
    u32 modes = settings.modal.modes;
    const float* to_commands = in_force(links.modal.basis_banks, settings.swaps.basis) + u64(modes) * (ACTUATOR_ROW + SLOPE_ROW);
    make_bias(links.modal, to_commands, links.modal.workspace->wanted, padded(modes));
    return true;
  }

  // The host has worked out the delayed command.
  __device__ static bool add_back(const Links& links, const KernelSettings& settings, Rounds& rounds) {
    float* delayed = links.modal.workspace->integrator;
    for (u32 i = warp_number() * 32 + threadIdx.x % 32; i < ACTUATORS; i += ALL_WARPS * 32)
      delayed[by_lanes(i)] = __ldcv(links.modal.amounts + i);
    if (!meet(*links.device, rounds)) return false;
    make_bias(links.modal, in_force(links.modal.basis_banks, settings.swaps.basis), delayed, ACTUATOR_ROW);
    return true;
  }

  // A warp multiplies a row by a vector, with its sums in the order of the control matrix's.
  __device__ static float dot(const float* row, const float* vector, u32 length) {
    constexpr u32 TILE = 8;
    const float4* values = reinterpret_cast<const float4*>(row) + threadIdx.x % 32;
    const float4* items = reinterpret_cast<const float4*>(vector) + threadIdx.x % 32;
    float sum = 0;
#pragma unroll 1
    for (u32 first = 0, count = length / 128; first < count; first += TILE) {
      float4 m[TILE], v[TILE];
#pragma unroll
      for (u32 k = 0; k < TILE; k++) m[k] = __ldcs(values + 32 * min(first + k, count - 1));
#pragma unroll
      for (u32 k = 0; k < TILE; k++) v[k] = items[32 * min(first + k, count - 1)];
#pragma unroll
      for (u32 k = 0; k < TILE; k++)
        if (first + k < count) sum = add_products(sum, m[k], v[k]);
    }
    return sum_lanes(sum);
  }

  // Finds P c. After a frame it finds R s too, and otherwise the host wants the result.
  __device__ static void measure(const ModalLinks& links, const KernelSettings& settings, ModalJob job) {
    ModalWorkspace& workspace = *links.workspace;
    u32 modes = settings.modal.modes;
    const float* from_commands = in_force(links.basis_banks, settings.swaps.basis);
    const float* from_slopes = from_commands + u64(modes) * ACTUATOR_ROW;
    float* amounts = job == ModalJob::Advance ? workspace.amounts : links.amounts;
    for (u32 i = warp_number(); i < (job == ModalJob::Advance ? 2 * modes : modes); i += ALL_WARPS) {
      bool of_slopes = i >= modes;
      u32 mode = i % modes, length = of_slopes ? SLOPE_ROW : ACTUATOR_ROW;
      float sum = dot((of_slopes ? from_slopes : from_commands) + u64(mode) * length,
                      of_slopes ? workspace.slopes : workspace.integrator, length);
      if (threadIdx.x % 32 == 0) (of_slopes ? workspace.seen : amounts)[mode] = sum;
    }
  }

  // A thread takes each mode. Those of a warp are neighbours, so that they cross the bus together.
  __device__ static void filter(const ModalLinks& links, const KernelSettings& settings, Doorbell bell) {
    u32 modes = settings.modal.modes;
    for (u32 mode = warp_number() * 32 + threadIdx.x % 32; mode < padded(modes); mode += ALL_WARPS * 32) {
      float wanted = 0;
      if (mode < modes) {
        ModeFilter filter(links, settings, mode, bell.cursor());
        bell.job() == ModalJob::Load ? filter.load() : filter.advance();
        wanted = filter.look_ahead();
      }
      links.workspace->wanted[by_lanes(mode)] = wanted;
    }
  }

  // Each block makes the bias of its own actuators.
  __device__ static void make_bias(const ModalLinks& links, const float* matrix, const float* vector, u32 length) {
    u32 end = min((blockIdx.x + 1) * ROWS, ACTUATORS);
    for (u32 actuator = blockIdx.x * ROWS + threadIdx.x / 32; actuator < end; actuator += THREADS / 32) {
      float bias = dot(matrix + u64(actuator) * length, vector, length);
      if (threadIdx.x % 32 == 0) links.workspace->bias[actuator] = bias;
      if (threadIdx.x % 32 == 0 && !isfinite(bias)) *links.overflowed = 1;
    }
  }
};
