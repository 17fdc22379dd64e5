// How the host and a resident kernel signal each other. src/engine/gpu/doorbell.rs is the other half.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;

// Each word has a cache line of its own.
struct alignas(128) Line {
  u64 word;
};

// In mapped host memory.
struct HostSignals {
  Line doorbell;
  Line heartbeat;  // the host changes it while it has no frame to ring for
  Line done;       // the last step whose command is in host memory
  Line reported;   // the last step whose slopes and state are there too
  Line exited;
};

// In device memory, zero at launch.
struct DeviceSignals {
  Line relay;  // the doorbell, for the workers
  Line finished, gate, reported;
  Line done_ns;
};

// The doorbell describes where the host has got to, not what just happened, so a block that misses a
// value loses nothing.
struct Bell {
  u64 word;
  __device__ u64 step() const { return word >> 26; }
  __device__ u32 rows() const { return word >> 10 & 0xffff; }
  __device__ u32 slot() const { return word >> 2 & 0xff; }
  // The verdict on the step before: take the host's state, or else commit.
  __device__ bool replaces() const { return word & 1; }
  // A drill: the herald stops passing the doorbell on.
  __device__ bool mutes() const { return word & 2; }
  __device__ bool stop() const { return word == ~0ull; }
};

__device__ inline u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ inline u64 acquire_from_host(const Line& line) {
  u64 word;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(word) : "l"(&line.word) : "memory");
  return word;
}

__device__ inline void release_to_host(Line& line, u64 word) {
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(&line.word), "l"(word) : "memory");
}

__device__ inline u64 acquire(const Line& line) {
  u64 word;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(&line.word) : "memory");
  return word;
}

__device__ inline void release(Line& line, u64 word) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(&line.word), "l"(word) : "memory");
}

__device__ inline bool stopping(const DeviceSignals* device) { return Bell{acquire(device->relay)}.stop(); }

// Counts this block in, for the `round`th time. True in thread 0 of the last block to arrive, which
// has then acquired what every block wrote, and can release all of it to the host with one fence.
__device__ inline bool arrive_last(Line& counter, u32 round) {
  __syncthreads();
  if (threadIdx.x != 0) return false;
  u64 before;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;" : "=l"(before) : "l"(&counter.word) : "memory");
  return u32(before + 1) == round * u32(WORKERS);
}

// Polls the host, so that no other block has to: polls of one host line queue behind each other.
// Tells the workers to stop when the host does, or when it gives no sign of life for HEARTBEAT_NS.
__device__ inline void herald(HostSignals* host, DeviceSignals* device) {
  if (threadIdx.x != 0) return;
  u64 passed = 0, heartbeat = 0, alive_ns = now_ns();
  for (bool muted = false;;) {
    Bell bell = {acquire_from_host(host->doorbell)};
    if (bell.stop()) break;
    if (bell.word != passed) {
      muted |= bell.mutes();
      if (!muted) release(device->relay, bell.word);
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
__device__ inline Bell await_bell(const DeviceSignals* device, Bell last) {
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
