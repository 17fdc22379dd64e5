// A task is some sites that one block senses together. src/engine/gpu/tasks.rs writes the tasks.
#pragma once

struct TaskSite {
  u32 width, height, first_column, first_run;
};

struct Task {
  u32 rows_needed, first_rank, sites, pieces, columns;
  // These fields are followed by four arrays: each piece's number in the frame, each TaskSite, the site of
  // each window column, and the runs. A run says where a window's row or a pupil's pixel lies among the
  // pixels of the pieces.

  __device__ const u32* piece() const { return &columns + 1; }
  __device__ const TaskSite* site() const { return reinterpret_cast<const TaskSite*>(piece() + pieces); }
  __device__ const u32* column_site() const { return reinterpret_cast<const u32*>(site() + sites); }
  __device__ const u32* run() const { return column_site() + columns; }
};

// Where a block keeps its task, and the calibrated pixels that its estimator works on.
struct Stage {
  float4 pixel[MOST_PIECES * PER_PIECE / 4];
  float2 column[MOST_COLUMNS];  // the sum of a window's column, and its moment in y
  float2 zero[MOST_SITES];
  float cut[MOST_SITES];  // what is taken off a window's pixels
  u32 task_words[MOST_TASK_WORDS];
  float4 correlation[CORRELATION_WORDS / 4 + 1];  // see estimators/correlation.cuh

  __device__ const Task& task() const { return *reinterpret_cast<const Task*>(task_words); }
  __device__ const float* pixels() const { return reinterpret_cast<const float*>(pixel); }
};
static_assert(sizeof(Stage) <= 4 * STAGE_WORDS, "the host has not made room for the stage");

// Hands a site's two slopes and its flux to every block. A site without light gives zeros.
__device__ inline void publish_site(const Links& links, u32 rank, bool lit, float x, float y, float flux) {
  publish(links, 2 * rank, lit ? x : 0.f);
  publish(links, 2 * rank + 1, lit ? y : 0.f);
  publish(links, FLUX_START + rank, lit ? flux : 0.f);
}

// Fetches the references of a task's windows, before their pixels are due.
__device__ inline void load_zeros(const Tables& tables, Stage& stage) {
  const float2* zero = reinterpret_cast<const float2*>(tables.zero) + stage.task().first_rank;
  for (u32 i = threadIdx.x; i < stage.task().sites; i += THREADS) stage.zero[i] = __ldcg(zero + i);
}

// Hands on where the image lies in one of a task's windows, less its reference, if it has light.
__device__ inline void publish_window(const Links& links, const Stage& stage, u32 site, float x, float y, float flux,
                                      float flux_floor) {
  bool lit = isfinite(flux) && isfinite(x) && isfinite(y) && flux >= flux_floor;
  publish_site(links, stage.task().first_rank + site, lit, x - stage.zero[site].x, y - stage.zero[site].y, flux);
}
