// The differences between a pyramid's four pupils. src/engine/cpu/sense/pyramid.rs does the same.
#pragma once

struct PyramidStage {
  __device__ static void prepare(const SensorTables&, Stage&) {}

  // The mean flux is not known until the last row, so the differences go out undivided.
  __device__ static void estimate(const Outlet& outlet, const SensorTables&, Stage& stage) {
    for (u32 i = threadIdx.x; i < stage.task().sites; i += THREADS) {
      const u32* run = stage.task().run() + 4 * i;
      float a = stage.pixels()[run[0]], b = stage.pixels()[run[1]], c = stage.pixels()[run[2]], d = stage.pixels()[run[3]];
      float flux = (a + b) + (c + d);
      outlet.put_site(i, isfinite(flux), (b - a) + (d - c), (c - a) + (d - b), flux);
    }
  }
};
