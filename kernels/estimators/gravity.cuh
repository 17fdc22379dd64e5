// The centre of gravity of each window, plain or WEIGHTED. src/engine/cpu/sense/gravity.rs does the same.
#pragma once

struct GravityStage {
  __device__ static void prepare(const SensorTables& tables, Stage& stage) { load_zeros(tables, stage); }

  __device__ static void find_cuts(Stage& stage) {
    for (u32 i = threadIdx.x; i < stage.task().columns; i += THREADS) {
      TaskSite site = stage.task().site()[stage.task().column_site()[i]];
      float peak = 0;
      for (u32 y = 0; y < site.height; y++) peak = fmaxf(peak, stage.pixels()[stage.task().run()[site.first_run + y] + i - site.first_column]);
      stage.column[i].x = peak;
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < stage.task().sites; i += THREADS) {
      TaskSite site = stage.task().site()[i];
      float peak = 0;
      for (u32 k = 0; k < site.width; k++) peak = fmaxf(peak, stage.column[site.first_column + k].x);
      stage.cut[i] = PEAK_FRACTION * peak;
    }
    __syncthreads();
  }

  // Returns the pixel at this place in the stage, after the cut and the weight if there are any.
  __device__ static float weighted(const SensorTables& tables, const Stage& stage, u32 staged, float cut) {
    float p = stage.pixels()[staged];
    if (!WEIGHTED) return p;
    float weight = __ldcg(tables.pixel_weight + stage.task().piece()[staged / PER_PIECE] * PER_PIECE + staged % PER_PIECE);
    return p - cut > 0 ? (p - cut) * weight : 0.f;
  }

  // Sums down each column of a window, and then across the columns. Where every window has the same size, the
  // host makes that size a constant, and these loops unroll.
  __device__ static void estimate(const Outlet& outlet, const SensorTables& tables, Stage& stage) {
    if (PEAK_FRACTION > 0) find_cuts(stage);
    if (BRIGHTEST_PIXELS) cut_to_brightest(stage);
    for (u32 i = threadIdx.x; i < stage.task().columns; i += THREADS) {
      TaskSite site = stage.task().site()[stage.task().column_site()[i]];
      u32 height = WINDOW_HEIGHT ? WINDOW_HEIGHT : site.height;
      float sum = 0, moment = 0, dy = -0.5f * float(height - 1);
      float cut = PEAK_FRACTION > 0 || BRIGHTEST_PIXELS ? stage.cut[stage.task().column_site()[i]] : 0.f;
#pragma unroll 8
      for (u32 y = 0; y < height; y++, dy += 1) {
        float p = weighted(tables, stage, stage.task().run()[site.first_run + y] + i - site.first_column, cut);
        sum += p, moment = fmaf(p, dy, moment);
      }
      stage.column[i] = {sum, moment};
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < stage.task().sites; i += THREADS) {
      TaskSite site = stage.task().site()[i];
      u32 width = WINDOW_WIDTH ? WINDOW_WIDTH : site.width;
      float flux = 0, x = 0, y = 0, dx = -0.5f * float(width - 1);
#pragma unroll 8
      for (u32 k = 0; k < width; k++, dx += 1) {
        float2 column = stage.column[site.first_column + k];
        flux += column.x, x = fmaf(column.x, dx, x), y += column.y;
      }
      outlet.put_window(i, x / flux, y / flux, flux);
    }
  }
};
