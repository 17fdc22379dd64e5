// The kernel's argument, and the records that it shares with the host. src/engine/gpu/links.rs declares the same
// structures, and has their types and offsets asserted when this compiles.
#pragma once

constexpr u32 NONE = ~0u;
constexpr u32 MOST_PARTS = 8;

// How often each pair of banks has been swapped. The low bit is the bank in force.
struct Swaps {
  u32 tables, sites, matrix, basis, filters;
};

// `modes` is zero without a modal law. `taps` and `sections` are those of the longest filter.
struct ModalSettings {
  u32 modes, taps, sections, whole_delay;
  float delay_fraction, control_leak;
};

// What the host sets between two frames.
struct KernelSettings {
  float threshold[MOST_PARTS], flux_floor[MOST_PARTS];  // of each sensor
  float gain[MOST_PARTS], leak[MOST_PARTS];             // of each mirror
  u32 tasks;
  Swaps swaps;
  ModalSettings modal;
};

// When the doorbell was seen, the first slopes had arrived, the sums were made and the command was out, by
// the GPU's clock.
struct StageTimes {
  u64 rung, sensed, summed, done;
};

// A bank of tables starts with these. Each sensor's SensorTables follow.
struct alignas(16) Tables {
  float weight[ACTUATORS], bias[ACTUATORS], min[ACTUATORS], max[ACTUATORS], slew[ACTUATORS];
};

// All that changes when the sites move.
struct SiteTables {
  u32 chunks_ready[HEIGHT + 1];    // for each count of rows landed
  u32 items[SLOPES + ALL_SITES];  // where the exchange has each slope, and then each site's flux
  u32 tasks[MOST_TASKS][MOST_TASK_WORDS];
};

// Each array has a value for each actuator.
struct LawLinks {
  const float *base, *push, *integrator, *sent;  // read only when the doorbell says so
  float* next_integrator;
};

struct ModalWorkspace;

struct ModalLinks {
  // These point to mapped host memory.
  float* memory;    // the filters' memory, as the host lays it out
  float* amounts;   // the answer to ModalJob::Measure, or the delayed command of a pseudo open loop
  u32* overflowed;  // set if a bias is not finite
  // These point to device memory.
  ModalWorkspace* workspace;
  const float* basis_banks[2];
  const float* filter_banks[2];
};

template <typename T>
__device__ inline const T* in_force(const T* const (&banks)[2], u32 swaps) {
  return swaps & 1 ? banks[1] : banks[0];
}

struct Links {
  // These point to mapped host memory.
  HostSignals* host;
  const unsigned char* frames[MOST_PARTS];  // of each camera
  const KernelSettings* settings;
  LawLinks law;
  float* command;
  float* measured;  // the slopes, then each site's flux
  StageTimes* times;
  // These point to device memory.
  DeviceSignals* device;
  u32* exchange;
  u32* stages;
  const Tables* table_banks[2];
  const SiteTables* site_banks[2];
  const uint4* matrix_banks[2];
  ModalLinks modal;

  __device__ const Tables& tables(const KernelSettings& now) const { return *in_force(table_banks, now.swaps.tables); }
  __device__ const SiteTables& sites(const KernelSettings& now) const { return *in_force(site_banks, now.swaps.sites); }
  __device__ const uint4* matrix(const KernelSettings& now) const { return in_force(matrix_banks, now.swaps.matrix); }
};

__device__ inline void load_settings(const Links& links, KernelSettings& settings) {
  if (threadIdx.x < sizeof(KernelSettings) / 4)
    reinterpret_cast<u32*>(&settings)[threadIdx.x] = __ldcv(reinterpret_cast<const u32*>(links.settings) + threadIdx.x);
  __syncthreads();
}

__device__ inline void note_time(u64& time) {
  if (blockIdx.x == 0 && threadIdx.x == 0) time = now_ns();
}
