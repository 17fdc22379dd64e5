// Turns pixels into slopes. The host divides the sites into tasks (src/engine/gpu/tasks.rs), and block b
// takes tasks b, b + WORKERS, and so on. A task reads just the 16-byte pieces of the frame that it uses,
// calibrates them, and hands them to the stage that the host has named as Estimator.
#pragma once

#include "task.cuh"
#include "estimators/brightest.cuh"
#include "estimators/gravity.cuh"
#include "estimators/correlation.cuh"
#include "estimators/pyramid.cuh"
#include "estimators/pixels.cuh"

// The doorbell was acquired, so an ordinary load will do, and is faster than a volatile one. It is
// spelt out so that the compiler cannot take the frame for a constant.
__device__ inline uint4 read_piece(const unsigned char* frame, u32 piece) {
  uint4 v;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(frame + 16 * u64(piece))
               : "memory");
  return v;
}

class Sensor {
 public:
  __device__ explicit Sensor(u32* memory) : stage(*reinterpret_cast<Stage*>(memory)) {}

  __device__ void forget_task() { loaded = NONE; }

  __device__ void begin(const Links& links, const KernelSettings& settings) { load(links, settings, blockIdx.x); }

  // Does each of this block's tasks whose rows have landed.
  __device__ void advance(const Links& links, const KernelSettings& settings, Doorbell bell) {
    while (next < settings.tasks && stage.task().rows_needed <= bell.rows()) {
      calibrate(links.frames + u64(bell.slot()) * SLOT_BYTES, links.tables(settings), settings.threshold);
      Estimator::estimate(links, settings, stage);
      load(links, settings, next + WORKERS);
    }
  }

 private:
  Stage& stage;
  u32 next = 0, loaded = NONE;

  // Fetches a task's description before its pixels are due. A block with one task keeps it.
  __device__ void load(const Links& links, const KernelSettings& settings, u32 number) {
    next = number;
    if (number >= settings.tasks || number == loaded) return;
    loaded = number;
    __syncthreads();
    const u32* words = links.sites(settings).tasks[number];
    for (u32 i = threadIdx.x; i < MOST_TASK_WORDS; i += THREADS) stage.task_words[i] = __ldcg(words + i);
    __syncthreads();
    Estimator::prepare(links.tables(settings), stage);
  }

  __device__ void calibrate(const unsigned char* frame, const Tables& tables, float threshold) {
    for (u32 i = threadIdx.x; i < stage.task().pieces; i += THREADS) {
      u32 piece = stage.task().piece()[i];
      union {
        uint4 bytes;
        Pixel raw[PER_PIECE];
      } in = {read_piece(frame, piece)};
      float4 dark[PER_PIECE / 4], flat[PER_PIECE / 4];
#pragma unroll
      for (u32 k = 0; k < PER_PIECE / 4; k++) {
        dark[k] = __ldcg(reinterpret_cast<const float4*>(tables.dark + piece * PER_PIECE) + k);
        flat[k] = __ldcg(reinterpret_cast<const float4*>(tables.flat_field + piece * PER_PIECE) + k);
      }
      auto pixel = [&](u32 k, float dark, float flat) { return fmaxf((float(in.raw[k]) - dark) * flat - threshold, 0.f); };
#pragma unroll
      for (u32 k = 0; k < PER_PIECE / 4; k++)
        stage.pixel[i * (PER_PIECE / 4) + k] = {pixel(4 * k, dark[k].x, flat[k].x), pixel(4 * k + 1, dark[k].y, flat[k].y),
                                                pixel(4 * k + 2, dark[k].z, flat[k].z), pixel(4 * k + 3, dark[k].w, flat[k].w)};
    }
    __syncthreads();
  }
};

// Sets `mean` to m, which the signal is divided by, or to zero if there is no light. Returns false if the
// kernel must stop.
__device__ inline bool find_mean_flux(const Links& links, float flux_floor, float4* signal, float& mean) {
  float sum = 0;
  for (u32 from = 0; from < FLUX_CHUNKS; from += BATCH_CHUNKS) {
    u32 to = min(from + BATCH_CHUNKS, FLUX_CHUNKS);
    __syncthreads();
    if (!collect(links, CHUNKS + from, CHUNKS + to, signal)) return false;
    for (u32 i = threadIdx.x % 32; i < (to - from) * (CHUNK / 4); i += 32)
      sum += signal[i].x, sum += signal[i].y, sum += signal[i].z, sum += signal[i].w;
  }
  mean = sum_lanes(sum) / float(FLUX_SHARES);
  if (!isfinite(mean) || mean < flux_floor) mean = 0;
  return true;
}
