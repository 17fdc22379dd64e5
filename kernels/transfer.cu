// What `strehl bench --transport` runs: every input word is read, and every output word is written.
#include "signals.cuh"

// The input and the output each exist twice: [0] is in mapped host memory, and [1] in device memory.
struct TransferLinks {
  HostSignals* host;
  DeviceSignals* device;
  const uint4* input[2];
  uint4* output[2];
};

// Output word i is the sum of input words i, i + WORDS_OUT, and so on. The input wraps if it is shorter.
__device__ inline void fold(const uint4* in, uint4* out) {
  for (u32 i = blockIdx.x * THREADS + threadIdx.x; i < WORDS_OUT; i += WORKERS * THREADS) {
    uint4 sum = {};
#pragma unroll 4
    for (u32 k = i % WORDS_IN; k < WORDS_IN; k += WORDS_OUT > WORDS_IN ? WORDS_IN : WORDS_OUT) {
      uint4 v = __ldcv(in + k);
      sum = {sum.x + v.x, sum.y + v.y, sum.z + v.z, sum.w + v.w};
    }
    out[i] = sum;
  }
}

extern "C" __global__ void fold_once(TransferLinks links) { fold(links.input[0], links.output[0]); }

// Bit 0 of the doorbell's slot takes the input from device memory, and bit 1 leaves the output there.
extern "C" __global__ void fold_resident(TransferLinks links) {
  if (blockIdx.x == WORKERS) return relay_doorbell(links.host, links.device);
  u32 rounds = 0;
  for (Doorbell bell = {0}; !(bell = await_bell(links.device, bell)).stop();) {
    fold(bell.slot() & 1 ? links.input[1] : links.input[0], bell.slot() & 2 ? links.output[1] : links.output[0]);
    if (arrive_last(links.device->finished, rounds)) release_to_host(links.host->done, bell.step());
  }
}
