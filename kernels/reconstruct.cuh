// The matrix product. Column j of a row is added into lane j % 32, in rising order, and the lanes are
// summed once, at the end: the result does not depend on when the columns became ready.
//
// The matrix is stored in chunks of CHUNK columns, as [chunk][row][lane] of 16 bytes. The last chunks,
// which a command must wait for, never leave the chip: they sit in registers, and those before them
// in shared memory. The rest stream from device memory, and idle time brings some into L2.
#pragma once

constexpr u32 FAR_CHUNKS = CHUNKS - HELD_CHUNKS - REGISTER_CHUNKS;
constexpr u32 WARPS = ROWS / ROWS_PER_WARP;  // the others have no rows
constexpr u64 CHUNK_WORDS = u64(WORKERS) * ROWS * 32;
// How many chunks are loaded at once. Device memory reaches its bandwidth only if each thread has eight loads
// in flight.
constexpr u32 TILE = (8 + ROWS_PER_WARP - 1) / ROWS_PER_WARP;

__device__ inline float2 widen(u32 halves) {
  float2 v;
  asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(v.x), "=f"(v.y)
      : "r"(halves));
  return v;
}

__device__ inline float add_products(float sum, float4 m, float4 s) {
  return fmaf(m.w, s.w, fmaf(m.z, s.z, fmaf(m.y, s.y, fmaf(m.x, s.x, sum))));
}

class Reconstructor {
 public:
  __device__ Reconstructor(uint4* held, float4* signal) : held(held + own()), signal(signal) {}

  // Fills shared memory from a new matrix. Each thread reads back only what it wrote.
  __device__ void hold(const uint4* matrix) {
    if (!has_rows()) return;
#pragma unroll 4
    for (u32 i = 0; i != HELD_CHUNKS * ROWS_PER_WARP; i++) {
      u32 chunk = i / ROWS_PER_WARP, row = i % ROWS_PER_WARP;
      held[(chunk * ROWS + row) * 32] = __ldcs(far(matrix, FAR_CHUNKS + chunk, row));
    }
  }

  // Every thread writes all its registers here, so the compiler may give them to the work that comes before.
  __device__ void fill_registers(const uint4* matrix) {
#pragma unroll
    for (u32 i = 0; i != REGISTER_CHUNKS * ROWS_PER_WARP; i++) {
      u32 chunk = CHUNKS - REGISTER_CHUNKS + i / ROWS_PER_WARP;
      registers[i] = has_rows() ? __ldcs(far(matrix, chunk, i % ROWS_PER_WARP)) : uint4{};
    }
  }

  // Prefetches some of the streamed chunks into L2. They are spread among the others, so that device memory
  // is busy from start to end.
  __device__ void warm(const uint4* matrix) const {
    constexpr int LINES = ROWS * 4;  // of 128 bytes, in this block's part of a chunk
    for (int i = threadIdx.x; i < int(WARM_CHUNKS) * LINES; i += THREADS) {
      const uint4* line = matrix + i / LINES * WARM_STRIDE * CHUNK_WORDS + (blockIdx.x * LINES + i % LINES) * 8;
      asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
    }
  }

  __device__ void begin() {
    applied = 0;
#pragma unroll
    for (u32 row = 0; row < ROWS_PER_WARP; row++) sums[row] = 0;
  }

  // Applies the chunks before `ready`. Returns false if the kernel must stop.
  __device__ bool advance(const Links& links, const uint4* matrix, u32 ready, StageTimes& times) {
    for (bool first = true; applied < ready; first = false) {
      u32 to = min(applied + BATCH_CHUNKS, ready);
      if (!first) __syncthreads();
      if (!collect(links, applied, to, signal)) return false;
      if (first) note_time(times.sensed);
      if (has_rows()) apply_batch(matrix, to);
      applied = to;
    }
    return true;
  }

  // Leaves each row's sum in `totals`, for the whole block to read.
  __device__ void finish(float* totals) const {
    if (has_rows()) {
#pragma unroll
      for (u32 row = 0; row < ROWS_PER_WARP; row++) {
        float total = sum_lanes(sums[row]);
        if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32 * ROWS_PER_WARP + row] = total;
      }
    }
    __syncthreads();
  }

 private:
  uint4* held;
  float4* signal;
  uint4 registers[REGISTER_CHUNKS * ROWS_PER_WARP + 1];
  float sums[ROWS_PER_WARP];
  u32 applied;

  __device__ static bool has_rows() { return threadIdx.x < WARPS * 32; }
  __device__ static u32 own() { return threadIdx.x / 32 * ROWS_PER_WARP * 32 + threadIdx.x % 32; }
  __device__ static const uint4* far(const uint4* matrix, u32 chunk, u32 row) {
    return matrix + chunk * CHUNK_WORDS + (blockIdx.x * ROWS + row) * 32 + own();
  }

  template <typename Load>
  __device__ void apply(u32 chunk, Load load) {
    const float4* s = signal + (chunk - applied) * (CHUNK / 4) + threadIdx.x % 32;
#pragma unroll
    for (u32 row = 0; row < ROWS_PER_WARP; row++) {
      uint4 m = load(row);
      if (PER_LANE == 4) {
        float4 values = {__uint_as_float(m.x), __uint_as_float(m.y), __uint_as_float(m.z), __uint_as_float(m.w)};
        sums[row] = add_products(sums[row], values, s[0]);
      } else {
        float2 a = widen(m.x), b = widen(m.y), c = widen(m.z), d = widen(m.w);
        sums[row] = add_products(add_products(sums[row], {a.x, a.y, b.x, b.y}, s[0]), {c.x, c.y, d.x, d.y}, s[32]);
      }
    }
  }

  __device__ void apply_batch(const uint4* matrix, u32 to) {
    u32 chunk = applied, far_end = min(to, FAR_CHUNKS), held_end = min(to, FAR_CHUNKS + HELD_CHUNKS);
    for (; chunk < far_end; chunk = min(chunk + TILE, far_end)) {
      uint4 tile[TILE][ROWS_PER_WARP];
#pragma unroll
      for (u32 i = 0; i < TILE * ROWS_PER_WARP; i++) {
        u32 k = i / ROWS_PER_WARP, row = i % ROWS_PER_WARP;
        tile[k][row] = __ldcs(far(matrix, min(chunk + k, far_end - 1), row));
      }
#pragma unroll
      for (u32 k = 0; k < TILE; k++)
        if (chunk + k < far_end) apply(chunk + k, [&](u32 row) { return tile[k][row]; });
    }
#pragma unroll 4
    for (; chunk < held_end; chunk++)
      apply(chunk, [&](u32 row) { return held[((chunk - FAR_CHUNKS) * ROWS + row) * 32]; });
    constexpr u32 FIRST = CHUNKS - REGISTER_CHUNKS;
    auto apply_registers = [&](u32 from, u32 to) {
#pragma unroll
      for (u32 k = 0; k != REGISTER_CHUNKS; k++)
        if (from <= FIRST + k && FIRST + k < to) apply(FIRST + k, [&](u32 row) { return registers[k * ROWS_PER_WARP + row]; });
    };
    // With constant bounds there is no branch between the chunks, and their loads of the signal overlap.
    applied <= FIRST && to == CHUNKS ? apply_registers(FIRST, CHUNKS) : apply_registers(applied, to);
  }
};
