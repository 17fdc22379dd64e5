// Pixels to slopes. The host divides the sites into tasks (src/engine/gpu/tasks.rs), and block b takes
// tasks b, b + WORKERS, and so on. A task reads just the 16-byte pieces of the frame that it uses.
#pragma once

struct TaskSite {
  u32 width, height, first_column, first_run;
};

struct Task {
  u32 rows_needed, first_rank, sites, pieces, columns;
  // There follow: each piece's number in the frame, each TaskSite, each window column's site, and the runs.
  // A run says where, among the pixels of the pieces, a window's row or a pupil's pixel is.
  
  __device__ const u32* piece() const { return &columns + 1; }
  __device__ const TaskSite* site() const { return reinterpret_cast<const TaskSite*>(piece() + pieces); }
  __device__ const u32* column_site() const { return reinterpret_cast<const u32*>(site() + sites); }
  __device__ const u32* run() const { return column_site() + columns; }
};

struct Stage {
  float4 pixel[MOST_PIECES * PER_PIECE / 4];
  float2 column[MOST_COLUMNS];  // the sum of a window's column, and its moment in y
  float2 zero[MOST_SITES];
  float cut[MOST_SITES];  // the share of a window's peak that is taken off its pixels
  u32 task[MOST_TASK_WORDS];
};
static_assert(sizeof(Stage) <= 4 * STAGE_WORDS, "the host has not made room for the stage");

// The doorbell was acquired, so an ordinary load will do, and is faster than a volatile one. It is
// spelt out so that the compiler cannot take the frame for a constant.
__device__ inline uint4 read_piece(const unsigned char* frame, u32 piece) {
  uint4 v;
  asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(frame + 16 * u64(piece))
               : "memory");
  return v;
}

class Sensor {
 public:
  __device__ explicit Sensor(u32* memory) : stage(*reinterpret_cast<Stage*>(memory)) {}

  __device__ void forget_task() { loaded = NONE; }

  __device__ void begin(const Links& links, const Settings& settings) { load(links, settings, blockIdx.x); }

  // Does each of this block's tasks whose rows have landed.
  __device__ void advance(const Links& links, const Settings& settings, Doorbell bell) {
    while (next < TASKS && task().rows_needed <= bell.rows()) {
      calibrate(links.frames + u64(bell.slot()) * SLOT_BYTES, links.tables(settings.tables), settings.threshold);
      if (!NORMALISED) find_centroids(links, links.tables(settings.tables));
      else if (PER_SITE == 2) compare_pupils(links);
      else pass_pixels(links);
      load(links, settings, next + WORKERS);
    }
  }

 private:
  Stage& stage;
  u32 next = 0, loaded = NONE;

  __device__ const Task& task() const { return *reinterpret_cast<const Task*>(stage.task); }
  __device__ const float* pixels() const { return reinterpret_cast<const float*>(stage.pixel); }

  // Fetches a task's description before its pixels are due. A block with one task keeps it.
  __device__ void load(const Links& links, const Settings& settings, u32 number) {
    next = number;
    if (number >= TASKS || number == loaded) return;
    loaded = number;
    __syncthreads();
    u32 start = links.tasks[number], words = links.tasks[number + 1] - start;
    for (u32 i = threadIdx.x; i < words; i += THREADS) stage.task[i] = links.tasks[start + i];
    __syncthreads();
    if (NORMALISED) return;
    const float2* zero = reinterpret_cast<const float2*>(links.tables(settings.tables).zero) + task().first_rank;
    for (u32 i = threadIdx.x; i < task().sites; i += THREADS) stage.zero[i] = __ldcg(zero + i);
  }

  __device__ void calibrate(const unsigned char* frame, const Tables& tables, float threshold) {
    for (u32 i = threadIdx.x; i < task().pieces; i += THREADS) {
      u32 piece = task().piece()[i];
      union {
        uint4 bytes;
        Pixel raw[PER_PIECE];
      } in = {read_piece(frame, piece)};
      float4 dark[PER_PIECE / 4], flat[PER_PIECE / 4];
#pragma unroll
      for (u32 k = 0; k < PER_PIECE / 4; k++) {
        dark[k] = __ldcg(reinterpret_cast<const float4*>(tables.dark + piece * PER_PIECE) + k);
        flat[k] = __ldcg(reinterpret_cast<const float4*>(tables.flat_field + piece * PER_PIECE) + k);
      }
      auto pixel = [&](u32 k, float dark, float flat) { return fmaxf((float(in.raw[k]) - dark) * flat - threshold, 0.f); };
#pragma unroll
      for (u32 k = 0; k < PER_PIECE / 4; k++)
        stage.pixel[i * (PER_PIECE / 4) + k] = {pixel(4 * k, dark[k].x, flat[k].x), pixel(4 * k + 1, dark[k].y, flat[k].y),
                                                pixel(4 * k + 2, dark[k].z, flat[k].z), pixel(4 * k + 3, dark[k].w, flat[k].w)};
    }
    __syncthreads();
  }

  __device__ void publish_site(const Links& links, u32 site, bool lit, float x, float y, float flux) {
    u32 rank = task().first_rank + site;
    publish(links, 2 * rank, lit ? x : 0.f);
    publish(links, 2 * rank + 1, lit ? y : 0.f);
    publish(links, FLUX_START + rank, lit ? flux : 0.f);
  }

  __device__ void find_cuts() {
    for (u32 i = threadIdx.x; i < task().columns; i += THREADS) {
      TaskSite site = task().site()[task().column_site()[i]];
      float peak = 0;
      for (u32 y = 0; y < site.height; y++) peak = fmaxf(peak, pixels()[task().run()[site.first_run + y] + i - site.first_column]);
      stage.column[i].x = peak;
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < task().sites; i += THREADS) {
      TaskSite site = task().site()[i];
      float peak = 0;
      for (u32 k = 0; k < site.width; k++) peak = fmaxf(peak, stage.column[site.first_column + k].x);
      stage.cut[i] = PEAK_FRACTION * peak;
    }
    __syncthreads();
  }

  // The pixel at this place in the stage, as a centre of gravity takes it.
  __device__ float refined(const Tables& tables, u32 staged, float cut) const {
    float p = pixels()[staged];
    if (!REFINED) return p;
    float weight = __ldcg(tables.pixel_weight + task().piece()[staged / PER_PIECE] * PER_PIECE + staged % PER_PIECE);
    return p - cut > 0 ? (p - cut) * weight : 0.f;
  }

  // Down each column of a window, then across the columns. Where every window has the same size, the
  // host makes it a constant, and these loops unroll.
  __device__ void find_centroids(const Links& links, const Tables& tables) {
    if (PEAK_FRACTION > 0) find_cuts();
    for (u32 i = threadIdx.x; i < task().columns; i += THREADS) {
      TaskSite site = task().site()[task().column_site()[i]];
      u32 height = WINDOW_HEIGHT ? WINDOW_HEIGHT : site.height;
      float sum = 0, moment = 0, dy = -0.5f * float(height - 1);
      float cut = PEAK_FRACTION > 0 ? stage.cut[task().column_site()[i]] : 0.f;
#pragma unroll 8
      for (u32 y = 0; y < height; y++, dy += 1) {
        float p = refined(tables, task().run()[site.first_run + y] + i - site.first_column, cut);
        sum += p, moment = fmaf(p, dy, moment);
      }
      stage.column[i] = {sum, moment};
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < task().sites; i += THREADS) {
      TaskSite site = task().site()[i];
      u32 width = WINDOW_WIDTH ? WINDOW_WIDTH : site.width;
      float flux = 0, x = 0, y = 0, dx = -0.5f * float(width - 1);
#pragma unroll 8
      for (u32 k = 0; k < width; k++, dx += 1) {
        float2 column = stage.column[site.first_column + k];
        flux += column.x, x = fmaf(column.x, dx, x), y += column.y;
      }
      x /= flux, y /= flux;
      bool lit = isfinite(flux) && isfinite(x) && isfinite(y) && flux >= FLUX_FLOOR;
      publish_site(links, i, lit, x - stage.zero[i].x, y - stage.zero[i].y, flux);
    }
  }

  // The mean flux is not known until the last row, so the differences go out undivided.
  __device__ void compare_pupils(const Links& links) {
    for (u32 i = threadIdx.x; i < task().sites; i += THREADS) {
      const u32* run = task().run() + 4 * i;
      float a = pixels()[run[0]], b = pixels()[run[1]], c = pixels()[run[2]], d = pixels()[run[3]];
      float flux = (a + b) + (c + d);
      publish_site(links, i, isfinite(flux), (b - a) + (d - c), (c - a) + (d - b), flux);
    }
  }

  // And so do the pixels, where they are the signal.
  __device__ void pass_pixels(const Links& links) {
    for (u32 i = threadIdx.x; i < task().sites; i += THREADS) {
      float p = pixels()[task().run()[i]];
      if (!isfinite(p)) p = 0;
      publish(links, task().first_rank + i, p);
      publish(links, FLUX_START + task().first_rank + i, p);
    }
  }
};

// What the signal is divided by, m, or zero if there is no light. False on a stop.
__device__ inline bool find_mean_flux(const Links& links, float4* signal, float& mean) {
  float sum = 0;
  for (u32 from = 0; from < FLUX_CHUNKS; from += BATCH_CHUNKS) {
    u32 to = min(from + BATCH_CHUNKS, FLUX_CHUNKS);
    __syncthreads();
    if (!collect(links, CHUNKS + from, CHUNKS + to, signal)) return false;
    for (u32 i = threadIdx.x % 32; i < (to - from) * (CHUNK / 4); i += 32)
      sum += signal[i].x, sum += signal[i].y, sum += signal[i].z, sum += signal[i].w;
  }
  mean = sum_lanes(sum) / float(FLUX_SHARES);
  if (!isfinite(mean) || mean < FLUX_FLOOR) mean = 0;
  return true;
}
