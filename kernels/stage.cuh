// What one sensor's estimator works with. This is part of sensor.cuh.
#pragma once

constexpr u32 PER_PIECE = 16 / sizeof(Pixel);  // frames are read in pieces of 16 bytes
constexpr u32 MAP_PIXELS = (PIXELS + 15) / 16 * 16;

struct alignas(16) SensorTables {
  float dark[MAP_PIXELS], flat_field[MAP_PIXELS];
  float pixel_weight[WEIGHTED ? MAP_PIXELS : 4];
  float zero[PER_SITE * SITES];  // reference + offset, by rank
  float scene[SCENE_PIXELS];     // the template of a correlation
};

__device__ inline const SensorTables& tables_of(const Links& links, const KernelSettings& settings) {
  return *reinterpret_cast<const SensorTables*>(reinterpret_cast<const float*>(&links.tables(settings)) + TABLES_AT);
}

// Where a block keeps its task, and the calibrated pixels that its estimator works on.
struct Stage {
  u32 task_words[MOST_TASK_WORDS];
  float4 pixel[MOST_PIECES * PER_PIECE / 4];
  float2 column[MOST_COLUMNS];  // the sum of a window's column, and its moment in y
  float2 zero[MOST_SITES];
  float cut[MOST_SITES];                          // what is taken off a window's pixels
  float4 correlation[CORRELATION_WORDS / 4 + 1];  // see estimators/correlation.cuh

  __device__ const Task& task() const { return *reinterpret_cast<const Task*>(task_words); }
  __device__ const float* pixels() const { return reinterpret_cast<const float*>(pixel); }
};
static_assert(sizeof(Stage) <= 4 * STAGE_WORDS, "the host has not made room for the stage");

// Hands the results of a task's sites to every block.
struct Outlet {
  const Links& links;
  const KernelSettings& settings;
  const Stage& stage;
  bool is_left_out;
  float mean_flux;  // this is known only in Pass::Signal

  // A site without light gives zeros. `y` is unused if a site has one value.
  __device__ void put_site(u32 site, bool lit, float x, float y, float flux) const {
    Pass pass = DIVIDES_SIGNAL ? Pass(stage.task().pass) : Pass::Both;
    u32 rank = stage.task().first_rank + site;
    if (pass != Pass::Signal) publish(links, FLUX_START + rank, lit ? flux : 0.f);
    if (pass == Pass::Flux) return;
#pragma unroll
    for (u32 part = 0; part < PER_SITE; part++) {
      float value = !lit ? 0.f : part == 0 ? x : y;
      if (DIVIDES_SIGNAL)
        value = mean_flux > 0 ? value / mean_flux - __ldcg(tables_of(links, settings).zero + PER_SITE * rank + part) : 0.f;
      publish(links, stage.task().site()[site].item + part, is_left_out ? 0.f : value);
    }
  }

  // Takes where the image lies in a window, and hands it on less its reference.
  __device__ void put_window(u32 site, float x, float y, float flux) const {
    bool lit = isfinite(flux) && isfinite(x) && isfinite(y) && flux >= settings.flux_floor[SENSOR];
    put_site(site, lit, x - stage.zero[site].x, y - stage.zero[site].y, flux);
  }
};

// Fetches the references of a task's windows, before their pixels are due.
__device__ inline void load_zeros(const SensorTables& tables, Stage& stage) {
  const float2* zero = reinterpret_cast<const float2*>(tables.zero) + stage.task().first_rank;
  for (u32 i = threadIdx.x; i < stage.task().sites; i += THREADS) stage.zero[i] = __ldcg(zero + i);
}
