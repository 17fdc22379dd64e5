// The pixels themselves as the signal. src/engine/cpu/sense/pixels.rs does the same.
#pragma once

struct PixelsStage {
  __device__ static void prepare(const SensorTables&, Stage&) {}

  // The sum of the pixels is not known until the last row, so they go out undivided.
  __device__ static void estimate(const Outlet& outlet, const SensorTables&, Stage& stage) {
    for (u32 i = threadIdx.x; i < stage.task().sites; i += THREADS) {
      float p = stage.pixels()[stage.task().run()[i]];
      outlet.put_site(i, isfinite(p), p, 0.f, p);
    }
  }
};
