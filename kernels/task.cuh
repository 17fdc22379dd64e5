// A task is some sites of one sensor that one block senses together. src/engine/gpu/tasks.rs writes the tasks.
#pragma once

struct TaskSite {
  u32 width, height, first_column, first_run;
  u32 item;  // where the exchange takes its signal
};

// A sensor whose signal is divided by its own m is taken twice: once for its flux, and then for its signal.
enum class Pass : u32 { Both, Flux, Signal };

struct Task {
  u32 sensor, pass, rows_needed, first_rank, sites, pieces, columns;
  // These fields are followed by four arrays: each piece's number in the frame, each TaskSite, the site of
  // each window column, and the runs. A run says where a window's row or a pupil's pixel lies among the
  // pixels of the pieces.

  __device__ const u32* piece() const { return &columns + 1; }
  __device__ const TaskSite* site() const { return reinterpret_cast<const TaskSite*>(piece() + pieces); }
  __device__ const u32* column_site() const { return reinterpret_cast<const u32*>(site() + sites); }
  __device__ const u32* run() const { return column_site() + columns; }
};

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
