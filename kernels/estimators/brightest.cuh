// The level that leaves only a window's BRIGHTEST_PIXELS. src/engine/cpu/sense/brightest.rs finds the same level.
#pragma once

// Raises each window's cut to the brightest pixel that is not among its brightest. A warp takes a window, and finds
// that level bit by bit: pixels are never negative, so their bits are in the order of their values.
__device__ inline void cut_to_brightest(Stage& stage) {
  constexpr u32 KEPT = 4;  // so many of a lane's pixels stay in registers
  for (u32 number = threadIdx.x / 32; number < stage.task().sites; number += THREADS / 32) {
    TaskSite site = stage.task().site()[number];
    u32 width = WINDOW_WIDTH ? WINDOW_WIDTH : site.width, count = width * (WINDOW_HEIGHT ? WINDOW_HEIGHT : site.height);
    auto bits = [&](u32 first) {
      u32 i = first + threadIdx.x % 32;
      return i < count ? __float_as_uint(stage.pixels()[stage.task().run()[site.first_run + i / width] + i % width]) : 0;
    };
    u32 kept[KEPT], level = 0;
#pragma unroll
    for (u32 k = 0; k < KEPT; k++) kept[k] = bits(32 * k);
#pragma unroll 1
    for (u32 bit = 1u << 30; bit; bit /= 2) {
      u32 reached = 0;
#pragma unroll
      for (u32 k = 0; k < KEPT; k++)
        if (32 * k < count) reached += __popc(__ballot_sync(~0u, kept[k] >= level + bit));
      for (u32 first = 32 * KEPT; first < count; first += 32) reached += __popc(__ballot_sync(~0u, bits(first) >= level + bit));
      if (reached > BRIGHTEST_PIXELS) level += bit;
    }
    if (threadIdx.x % 32 == 0) stage.cut[number] = fmaxf(__uint_as_float(level), PEAK_FRACTION > 0 ? stage.cut[number] : 0.f);
  }
  __syncthreads();
}
