// How the host and a resident kernel signal each other. src/engine/gpu/doorbell.rs is the other half.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;

// Each word has a cache line of its own.
struct alignas(128) Flag {
  u64 word;
};

// The flags in mapped host memory.
struct HostSignals {
  Flag doorbell;
  Flag slots, left_out;  // where the cameras' frames are, a byte each, and a bit for each sensor that is left out
  Flag heartbeat;  // the host changes it while it has no frame to ring for
  Flag done;       // the last step whose command is in host memory
  Flag reported;   // the last step whose slopes and state are there too
  Flag job_done;   // the last step whose ModalJob is done
  Flag exited;
};

// The flags in device memory, which are zero at launch.
struct DeviceSignals {
  Flag relay;  // the doorbell, for the workers
  Flag slots, left_out;
  Flag finished, gate, reported;
  Flag met, job_done;
  Flag done_ns;
};

// What became of the last step that was computed.
enum class Verdict : u32 { AsComputed, Altered, Discarded };

// The modal law's work at the start of a step (modal.cuh). All the blocks do it together, so the host stays on
// that step until it is done.
enum class ModalJob : u32 { None, Measure, Load, Advance };

// The doorbell describes where the host has got to, not what just happened, so a block that misses a value
// loses nothing. The verdict and the reload bits stay in it until the next frame has been computed.
struct Doorbell {
  static constexpr u32 RELOAD_SETTINGS = 4, RELOAD_BASE = 8, RELOAD_STATE = 16;
  static constexpr u32 SLOT_SHIFT = 5, ROWS_SHIFT = 13, JOB_SHIFT = 26, CURSOR_SHIFT = 28, STEP_SHIFT = 34;

  u64 word;
  __device__ Verdict verdict() const { return Verdict(word % RELOAD_SETTINGS); }
  __device__ bool has(u32 reload) const { return word & reload; }
  __device__ u32 slot() const { return word % (1 << ROWS_SHIFT) >> SLOT_SHIFT; }
  __device__ u32 rows() const { return word % (1 << JOB_SHIFT) >> ROWS_SHIFT; }
  __device__ ModalJob job() const { return ModalJob(word % (1 << CURSOR_SHIFT) >> JOB_SHIFT); }
  __device__ u32 cursor() const { return word % (1ull << STEP_SHIFT) >> CURSOR_SHIFT; }
  __device__ u64 step() const { return word >> STEP_SHIFT; }
  __device__ bool stop() const { return word == ~0ull; }
};

__device__ inline u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ inline u64 acquire_from_host(const Flag& flag) {
  u64 word;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(word) : "l"(&flag.word) : "memory");
  return word;
}

__device__ inline void release_to_host(Flag& flag, u64 word) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(&flag.word), "l"(word) : "memory");
}

__device__ inline u64 acquire(const Flag& flag) {
  u64 word;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(&flag.word) : "memory");
  return word;
}

__device__ inline void release(Flag& flag, u64 word) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(&flag.word), "l"(word) : "memory");
}

__device__ inline bool stopping(const DeviceSignals* device) { return Doorbell{acquire(device->relay)}.stop(); }

// How often a block has come to each counter of DeviceSignals. Only its thread 0 needs to know, so this is kept in
// shared memory, where it takes no register from the others.
struct Rounds {
  u32 finished, reported, met, job_done;
};

// Counts this block as having arrived for one more round. Returns true in thread 0 of the last block to
// arrive. That thread has then acquired what every block wrote, and can release all of it to the host with
// one fence.
__device__ inline bool arrive_last(Flag& counter, u32& rounds) {
  __syncthreads();
  if (threadIdx.x != 0) return false;
  u64 before;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;" : "=l"(before) : "l"(&counter.word) : "memory");
  return u32(before + 1) == ++rounds * u32(WORKERS);
}

// Waits, as a block, until every block has come here, and then sees what they all wrote.
// Returns false if the kernel must stop.
__device__ inline bool meet(DeviceSignals& device, Rounds& rounds) {
  __syncthreads();
  bool stop = false;
  if (threadIdx.x == 0) {
    asm volatile("red.release.gpu.global.add.u64 [%0], 1;" ::"l"(&device.met.word) : "memory");
    u32 all = ++rounds.met * WORKERS;
    for (u32 spin = 1; !stop && int(u32(acquire(device.met)) - all) < 0; spin++)
      stop = spin % 1024 == 0 && stopping(&device);
  }
  return !__syncthreads_or(stop);
}

// Polls the host, so that no other block has to: polls of one host line queue behind each other.
// Tells the workers to stop when the host does, or when it gives no sign of life for HEARTBEAT_NS.
// With `has_sources`, it also passes on the slots and the left-out sensors, before a step's first rows.
__device__ inline void relay_doorbell(HostSignals* host, DeviceSignals* device, bool has_sources = false) {
  if (threadIdx.x != 0) return;
  u64 passed = 0, heartbeat = 0, alive_ns = now_ns();
  for (;;) {
    Doorbell bell = {acquire_from_host(host->doorbell)};
    if (bell.stop()) break;
    if (bell.word != passed) {
      if (has_sources && bell.rows() > 0 && (Doorbell{passed}.rows() == 0 || Doorbell{passed}.step() != bell.step())) {
        u64 slots = __ldcv(&host->slots.word), left_out = __ldcv(&host->left_out.word);
        device->slots.word = slots, device->left_out.word = left_out;
      }
      release(device->relay, bell.word);
      passed = bell.word, alive_ns = now_ns();
    } else if (now_ns() - alive_ns > HEARTBEAT_NS) {
      u64 beat = acquire_from_host(host->heartbeat);
      if (beat == heartbeat) break;
      heartbeat = beat, alive_ns = now_ns();
    }
  }
  release(device->relay, ~0ull);
  release_to_host(host->exited, 1);
}

// Waits, as a block, for the doorbell to change.
__device__ inline Doorbell await_bell(const DeviceSignals* device, Doorbell last) {
  __shared__ u64 seen;
  __syncthreads();
  if (threadIdx.x == 0) {
    u64 word;
    while ((word = acquire(device->relay)) == last.word) {}
    seen = word;
  }
  __syncthreads();
  return {seen};
}
