// The kernel's argument, and the records that it shares with the host. src/engine/gpu/links.rs declares the same
// structures, and has their types and offsets asserted when this compiles.
#pragma once

constexpr u32 NONE = ~0u;
constexpr u32 PER_PIECE = 16 / sizeof(Pixel);  // frames are read in pieces of 16 bytes
constexpr u32 MAP_PIXELS = (PIXELS + 15) / 16 * 16;

// What the host sets between two frames. `tables` and `matrix` count swaps; the low bit is the bank.
struct KernelSettings {
  float threshold, gain, leak;
  u32 tables, matrix;
};

// When the doorbell was seen, the first slopes had arrived, the sums were made and the command was out, by
// the GPU's clock.
struct StageTimes {
  u64 rung, sensed, summed, done;
};

struct alignas(16) Tables {
  float dark[MAP_PIXELS], flat_field[MAP_PIXELS];
  float pixel_weight[WEIGHTED ? MAP_PIXELS : 4];
  float zero[PER_SITE * SITES];  // reference + offset, by column
  float weight[ACTUATORS], bias[ACTUATORS], min[ACTUATORS], max[ACTUATORS], slew[ACTUATORS];
};

// Each array has a value for each actuator.
struct LawLinks {
  const float *base, *integrator, *sent;  // read only when the doorbell says so
  float* next_integrator;
};

struct Links {
  // These point to mapped host memory.
  HostSignals* host;
  const unsigned char* frames;
  const KernelSettings* settings;
  LawLinks law;
  float* command;
  float* measured;  // the slopes, then each site's flux
  StageTimes* times;
  // These point to device memory.
  DeviceSignals* device;
  u32* exchange;
  u32* stages;
  const u32* tasks;  // TASKS + 1 offsets, then the tasks
  const u32* chunks_ready;
  const u32* ranks;
  const Tables* table_banks[2];
  const uint4* matrix_banks[2];

  __device__ const Tables& tables(u32 swaps) const { return *(swaps & 1 ? table_banks[1] : table_banks[0]); }
  __device__ const uint4* matrix(u32 swaps) const { return swaps & 1 ? matrix_banks[1] : matrix_banks[0]; }
};

__device__ inline void load_settings(const Links& links, KernelSettings& settings) {
  if (threadIdx.x < sizeof(KernelSettings) / 4)
    reinterpret_cast<u32*>(&settings)[threadIdx.x] = __ldcv(reinterpret_cast<const u32*>(links.settings) + threadIdx.x);
  __syncthreads();
}

__device__ inline void note_time(u64& time) {
  if (blockIdx.x == 0 && threadIdx.x == 0) time = now_ns();
}
