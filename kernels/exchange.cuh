// How the sensing blocks hand their results to all blocks.
//
// A word of the exchange is EMPTY until its value is there, and no value is ever EMPTY. So readers
// poll the values themselves, and neither side needs a fence or a counter. The words are emptied
// again after the command is out (report.cuh).
#pragma once

constexpr u32 EMPTY = ~0u;
constexpr u32 PER_LANE = CHUNK / 32;  // the matrix values in one 16-byte load
// The columns come first. Each sensor's flux follows by rank, from the start of a chunk.

// Item i belongs to lane i % 32, and four of a lane's items in a row share a 16-byte word.
__device__ inline u32 by_lanes(u32 item) { return item / 128 * 128 + item % 32 * 4 + item % 128 / 32; }

__device__ inline u32* place(const Links& links, u32 item) { return links.exchange + by_lanes(item); }

__device__ inline void publish(const Links& links, u32 item, float value) {
  asm volatile("st.relaxed.gpu.global.f32 [%0], %1;" ::"l"(place(links, item)), "f"(value) : "memory");
}

__device__ inline uint4 peek(const uint4* at) {
  uint4 v;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(at)
               : "memory");
  return v;
}

// Waits, as a block, for up to BATCH_CHUNKS chunks and copies them to `signal`. Returns false if the kernel
// must stop.
__device__ inline bool collect(const Links& links, u32 from, u32 to, float4* signal) {
  constexpr u32 EACH = (BATCH_CHUNKS * CHUNK / 4 + THREADS - 1) / THREADS;
  const uint4* words = reinterpret_cast<const uint4*>(links.exchange) + from * (CHUNK / 4);
  u32 count = (to - from) * (CHUNK / 4);
  uint4 v[EACH];
#pragma unroll
  for (u32 k = 0; k < EACH; k++) v[k].x = threadIdx.x + k * THREADS < count ? EMPTY : 0, v[k].y = v[k].z = v[k].w = 0;
  auto lacks = [](uint4 v) { return v.x == EMPTY || v.y == EMPTY || v.z == EMPTY || v.w == EMPTY; };
  bool stop = false;
  for (u32 spin = 1; !stop; spin++) {
#pragma unroll
    for (u32 k = 0; k < EACH; k++)
      if (lacks(v[k])) v[k] = peek(words + threadIdx.x + k * THREADS);
    bool whole = true;
#pragma unroll
    for (u32 k = 0; k < EACH; k++) whole &= !lacks(v[k]);
    if (whole) break;
    stop = spin % 1024 == 0 && stopping(links.device);
  }
#pragma unroll
  for (u32 k = 0; k < EACH; k++)
    if (threadIdx.x + k * THREADS < count) reinterpret_cast<uint4*>(signal)[threadIdx.x + k * THREADS] = v[k];
  return !__syncthreads_or(stop);
}

// The sum over a warp, in the order that the CPU engine uses too.
__device__ inline float sum_lanes(float value) {
#pragma unroll
  for (u32 distance = 16; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}
