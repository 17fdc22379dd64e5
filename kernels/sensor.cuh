// One sensor's way from its pixels to its signal. The host repeats this file for each sensor, in a namespace that has
// that sensor's constants, and names one of the estimators as Estimator (src/engine/gpu/sensors.rs).
#pragma once

#include "stage.cuh"
#include "estimators/brightest.cuh"
#include "estimators/gravity.cuh"
#include "estimators/correlation.cuh"
#include "estimators/pyramid.cuh"
#include "estimators/pixels.cuh"

// Reads just the 16-byte pieces of the frame that the stage's task uses.
__device__ inline void calibrate(Stage& stage, const unsigned char* frame, const SensorTables& tables, float threshold) {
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

// Sets `mean` to m, which the signal is divided by, or to zero if there is no light. `signal` is room for a batch of
// the exchange. Returns false if the kernel must stop.
__device__ inline bool find_mean_flux(const Links& links, const KernelSettings& settings, float4* signal, float& mean) {
  constexpr u32 FIRST = FLUX_START / CHUNK, END = FIRST + (SITES + CHUNK - 1) / CHUNK;
  float sum = 0;
  for (u32 from = FIRST; from < END; from += BATCH_CHUNKS) {
    u32 to = min(from + BATCH_CHUNKS, END);
    __syncthreads();
    if (!collect(links, from, to, signal)) return false;
    for (u32 i = threadIdx.x % 32; i < (to - from) * (CHUNK / 4); i += 32)
      sum += signal[i].x, sum += signal[i].y, sum += signal[i].z, sum += signal[i].w;
  }
  mean = sum_lanes(sum) / float(FLUX_SHARES);
  if (!isfinite(mean) || mean < settings.flux_floor[SENSOR]) mean = 0;
  return true;
}

// Does what the task in `memory` needs before its pixels are due.
template <typename Estimator>
__device__ inline void prepare(const Links& links, const KernelSettings& settings, u32* memory) {
  Estimator::prepare(tables_of(links, settings), *reinterpret_cast<Stage*>(memory));
}

// Does the task in `memory`. Returns false if the kernel must stop.
template <typename Estimator>
__device__ inline bool sense(const Links& links, const KernelSettings& settings, Doorbell bell, u32* memory, float4* signal) {
  Stage& stage = *reinterpret_cast<Stage*>(memory);
  u32 slot = CAMERA == 0 ? bell.slot() : __ldcg(&links.device->slots.word) >> 8 * CAMERA & 255;
  Outlet outlet = {links, settings, stage, SENSORS > 1 && __ldcg(&links.device->left_out.word) >> SENSOR & 1, 1.f};
  calibrate(stage, links.frames[CAMERA] + u64(slot) * SLOT_BYTES, tables_of(links, settings), settings.threshold[SENSOR]);
  if (DIVIDES_SIGNAL && Pass(stage.task().pass) == Pass::Signal) {
    if (!find_mean_flux(links, settings, signal, outlet.mean_flux)) return false;
    __syncthreads();
  }
  Estimator::estimate(outlet, tables_of(links, settings), stage);
  return true;
}
