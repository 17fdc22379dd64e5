// How far each window's image lies from the scene, in windows of WIDTH by TALL and with whole shifts of up to REACH.
// src/engine/cpu/sense/correlation.rs does the same, operation for operation, and says why.
#pragma once

template <u32 REACH, u32 WIDTH, u32 TALL>
class CorrelationStage {
  static constexpr u32 SHIFTS = 2 * REACH + 1, PLACES = SHIFTS * SHIFTS;
  static constexpr u32 TEMPLATE_WIDTH = WIDTH - 2 * REACH, TEMPLATE_HEIGHT = TALL - 2 * REACH;
  static constexpr u32 WINDOW_PIXELS = WIDTH * TALL;

  struct Window {
    // For each shift in y, the sums of the pixels, and of their squares, down the template's height in each column.
    float2 column[SHIFTS][WIDTH];
    float pixel[WINDOW_PIXELS];  // each divided by the window's mean, less 1
    float spread[PLACES], score[PLACES];
    float flux;
  };

  struct alignas(16) Work {
    float scene[TEMPLATE_HEIGHT][(TEMPLATE_WIDTH + 3) / 4 * 4];
    Window window[MOST_SITES];
  };
  static_assert(sizeof(Work) <= sizeof(Stage::correlation), "the host has not made room for the correlation");

  __device__ static Work& work(Stage& stage) { return *reinterpret_cast<Work*>(stage.correlation); }

  // A thread for each column of a window fills its `pixel` and its `column`.
  __device__ static void normalise(Stage& stage) {
    auto raw = [&](u32 i, u32 y) {
      return stage.pixels()[stage.task().run()[i / WIDTH * TALL + y] + i % WIDTH];
    };
    for (u32 i = threadIdx.x; i < stage.task().columns; i += THREADS) {
      float sum = 0;
#pragma unroll 10
      for (u32 y = 0; y < TALL; y++) sum += raw(i, y);
      stage.column[i].x = sum;
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < stage.task().columns; i += THREADS) {
      Window& window = work(stage).window[i / WIDTH];
      u32 x = i % WIDTH;
      float flux = 0;
#pragma unroll 10
      for (u32 k = 0; k < WIDTH; k++) flux += stage.column[i - x + k].x;
      if (x == 0) window.flux = flux;
      float scale = float(WINDOW_PIXELS) / flux, sum = 0, squares = 0;
      constexpr u32 TILE = 10;  // so many pixels are loaded before any is stored
#pragma unroll 2
      for (u32 first = 0; first < TALL; first += TILE) {
        float entering[TILE];
#pragma unroll
        for (u32 k = 0; k < TILE; k++) entering[k] = fmaf(raw(i, min(first + k, TALL - 1)), scale, -1.f);
#pragma unroll
        for (u32 k = 0; k < TILE; k++) {
          u32 y = first + k;
          if (y >= TALL) break;
          window.pixel[y * WIDTH + x] = entering[k];
          sum += entering[k], squares = fmaf(entering[k], entering[k], squares);
          if (y + 1 < TEMPLATE_HEIGHT) continue;
          u32 down = y + 1 - TEMPLATE_HEIGHT;
          window.column[down][x] = {sum, squares};
          float leaving = window.pixel[down * WIDTH + x];
          sum -= leaving, squares -= leaving * leaving;
        }
      }
    }
    __syncthreads();
  }

  // Fills the spreads of one shift in y. Each sum slides on from that of the shift before.
  __device__ static void sum_spreads(Window& window, u32 down) {
    float sum = 0, squares = 0;
#pragma unroll 8
    for (u32 x = 0; x + 1 < TEMPLATE_WIDTH; x++) sum += window.column[down][x].x, squares += window.column[down][x].y;
#pragma unroll 8
    for (u32 along = 0; along < SHIFTS; along++) {
      float2 entering = window.column[down][along + TEMPLATE_WIDTH - 1], leaving = window.column[down][along];
      sum += entering.x, squares += entering.y;
      window.spread[down * SHIFTS + along] = squares - sum * sum * (1.f / float(TEMPLATE_WIDTH * TEMPLATE_HEIGHT));
      sum -= leaving.x, squares -= leaving.y;
    }
  }

  // The template times the pixels under it, at one shift.
  __device__ static float product(const Work& work, const Window& window, u32 place) {
    const float* corner = window.pixel + place / SHIFTS * WIDTH + place % SHIFTS;
    float sum = 0;
#pragma unroll 2
    for (u32 y = 0; y < TEMPLATE_HEIGHT; y++)
#pragma unroll 16
      for (u32 x = 0; x < TEMPLATE_WIDTH; x++) sum = fmaf(corner[y * WIDTH + x], work.scene[y][x], sum);
    return sum;
  }

  // A warp turns a window's products into scores, and returns the place of the first best one, or NONE.
  __device__ static u32 find_best(Window& window) {
    float top = 0;
    for (u32 place = threadIdx.x % 32; place < PLACES; place += 32) {
      float sum = window.score[place];
      window.score[place] = sum * fabsf(sum) / fmaxf(window.spread[place], LEAST_SPREAD);
      top = fmaxf(window.score[place], top);
    }
#pragma unroll
    for (u32 distance = 16; distance; distance /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
    __syncwarp();
    for (u32 first = 0; first < PLACES; first += 32) {
      u32 place = first + threadIdx.x % 32, lanes = __ballot_sync(~0u, place < PLACES && window.score[place] == top);
      if (lanes) return first + __ffs(lanes) - 1;
    }
    return NONE;
  }

  // A warp returns the shift of a window, which is NaN if it counts as unlit.
  __device__ static float2 find_shift(Window& window) {
    const float2 unlit = {__uint_as_float(EMPTY), 0.f};
    u32 best = find_best(window), along = best % SHIFTS, down = best / SHIFTS;
    if (best == NONE || along == 0 || down == 0 || along == SHIFTS - 1 || down == SHIFTS - 1) return unlit;
    float top = window.score[best];
    if (!(top >= LEAST_SCORE && window.spread[best] >= LEAST_SPREAD)) return unlit;

    u32 index = threadIdx.x % 32 % 9;
    float ratio = window.score[best + index / 3 * SHIFTS + index % 3 - SHIFTS - 1] / top;
    float loss = 1.f - copysignf(sqrtf(fabsf(ratio)), ratio);
    auto fall = [&](u32 index) { return __shfl_sync(~0u, loss + 0.5f * loss * loss, index); };
    float a = fall(0), below = fall(1), b = fall(2), left = fall(3), right = fall(5), c = fall(6), above = fall(7), d = fall(8);
    float xx = left + right, yy = below + above, xy = 0.25f * ((a + d) - (b + c));
    float x = 0.5f * (left - right), y = 0.5f * (below - above), determinant = xx * yy - xy * xy;
    float2 step = {(x * yy - y * xy) / determinant, (y * xx - x * xy) / determinant};
    if (!(determinant > 0 && fabsf(step.x) <= 1 && fabsf(step.y) <= 1)) return unlit;
    return {(float(along) - float(REACH)) + step.x, (float(down) - float(REACH)) + step.y};
  }

 public:
  __device__ static void prepare(const SensorTables& tables, Stage& stage) {
    load_zeros(tables, stage);
    for (u32 i = THREADS - 1 - threadIdx.x; i < SCENE_PIXELS; i += THREADS)
      work(stage).scene[i / TEMPLATE_WIDTH][i % TEMPLATE_WIDTH] = __ldcg(tables.scene + i);
  }

  __device__ static void estimate(const Outlet& outlet, const SensorTables&, Stage& stage) {
    normalise(stage);
    Window* windows = work(stage).window;
    u32 sites = stage.task().sites;
    // The last threads take the spreads, while the first take the products.
    for (u32 i = THREADS - 1 - threadIdx.x; i < sites * SHIFTS; i += THREADS) sum_spreads(windows[i / SHIFTS], i % SHIFTS);
    for (u32 i = threadIdx.x; i < sites * PLACES; i += THREADS)
      windows[i / PLACES].score[i % PLACES] = product(work(stage), windows[i / PLACES], i % PLACES);
    __syncthreads();
    for (u32 site = threadIdx.x / 32; site < sites; site += THREADS / 32) {
      float2 shift = find_shift(windows[site]);
      if (threadIdx.x % 32 == 0) outlet.put_window(site, shift.x, shift.y, windows[site].flux);
    }
  }
};
