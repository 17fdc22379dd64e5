// The pixels themselves as the signal. src/engine/cpu/sense/pixels.rs does the same.
#pragma once

struct PixelsStage {
  __device__ static void prepare(const Tables&, Stage&) {}

  // The sum of the pixels is not known until the last row, so they go out undivided.
  __device__ static void estimate(const Links& links, const KernelSettings&, Stage& stage) {
    for (u32 i = threadIdx.x; i < stage.task().sites; i += THREADS) {
      float p = stage.pixels()[stage.task().run()[i]];
      if (!isfinite(p)) p = 0;
      publish(links, stage.task().first_rank + i, p);
      publish(links, FLUX_START + stage.task().first_rank + i, p);
    }
  }
};
