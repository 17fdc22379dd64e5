// Turns pixels into slopes. The host divides the sites into tasks (src/engine/gpu/tasks.rs), and block b
// takes tasks b, b + WORKERS, and so on. Each is handed to the code of its sensor.
#pragma once

#include "task.cuh"
#include "sensor.cuh"

class Tasks {
 public:
  __device__ Tasks(u32* memory, float4* signal) : memory(memory), signal(signal) {}

  __device__ void forget() { loaded = NONE; }

  __device__ void begin(const Links& links, const KernelSettings& settings) { load(links, settings, blockIdx.x); }

  // Does each of this block's tasks whose rows have landed. Returns false if the kernel must stop.
  __device__ bool advance(const Links& links, const KernelSettings& settings, Doorbell bell) {
    while (next < settings.tasks && task().rows_needed <= bell.rows()) {
#define SENSE(number, own) \
  if (is_of(number) && !own::sense<own::Estimator>(links, settings, bell, memory, signal)) return false;
      EACH_SENSOR(SENSE)
      load(links, settings, next + WORKERS);
    }
    return true;
  }

 private:
  u32* memory;
  float4* signal;
  u32 next = 0, loaded = NONE;

  __device__ const Task& task() const { return *reinterpret_cast<const Task*>(memory); }
  __device__ bool is_of(u32 sensor) const { return SENSORS == 1 || task().sensor == sensor; }

  // Fetches a task's description before its pixels are due. A block with one task keeps it.
  __device__ void load(const Links& links, const KernelSettings& settings, u32 number) {
    next = number;
    if (number >= settings.tasks || number == loaded) return;
    loaded = number;
    __syncthreads();
    const u32* words = links.sites(settings).tasks[number];
    for (u32 i = threadIdx.x; i < MOST_TASK_WORDS; i += THREADS) memory[i] = __ldcg(words + i);
    __syncthreads();
#define PREPARE(number, own) \
  if (is_of(number)) own::prepare<own::Estimator>(links, settings, memory);
    EACH_SENSOR(PREPARE)
  }
};
