// The slopes kernels of the conventional pipeline that `strehl bench` compares with: one launch for
// each frame, from device memory to device memory. cuBLAS does the rest.
using u32 = unsigned int;

struct BaselineLinks {
  const Pixel* frame;
  const float *dark, *flat_field, *zero;
  const uint4* sites;
  float* slopes;

  __device__ float pixel(u32 i) const { return fmaxf((float(frame[i]) - dark[i]) * flat_field[i] - THRESHOLD, 0.f); }
};

__device__ inline float sum_lanes(float value) {
  for (u32 distance = 16; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

// Each warp measures one window.
extern "C" __global__ void centroids(BaselineLinks s) {
  u32 site = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (site >= SITES) return;
  uint4 window = s.sites[site];
  float flux = 0, x = 0, y = 0, zero_x = s.zero[site], zero_y = s.zero[SITES + site];
  for (u32 i = threadIdx.x % 32; i < window.z * window.w; i += 32) {
    u32 column = i % window.z, row = i / window.z;
    float p = s.pixel((window.y + row) * WIDTH + window.x + column);
    flux += p, x += p * (column - 0.5f * (window.z - 1)), y += p * (row - 0.5f * (window.w - 1));
  }
  flux = sum_lanes(flux), x = sum_lanes(x), y = sum_lanes(y);
  if (threadIdx.x % 32 != 0) return;
  s.slopes[site] = flux > 0 ? x / flux - zero_x : 0;
  s.slopes[SITES + site] = flux > 0 ? y / flux - zero_y : 0;
}

// This kernel runs as one block of 1,024 threads.
extern "C" __global__ void pupils(BaselineLinks s) {
  __shared__ float sums[32];
  float flux = 0;
  for (u32 i = threadIdx.x; i < SITES; i += blockDim.x) {
    uint4 point = s.sites[i];
    float a = s.pixel(point.x), b = s.pixel(point.y), c = s.pixel(point.z), d = s.pixel(point.w);
    flux += a + b + c + d, s.slopes[i] = b + d - a - c, s.slopes[SITES + i] = c + d - a - b;
  }
  flux = sum_lanes(flux);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = flux;
  __syncthreads();
  float mean = sum_lanes(sums[threadIdx.x % 32]) / SITES;
  for (u32 i = threadIdx.x; i < 2 * SITES; i += blockDim.x) s.slopes[i] = mean > 0 ? s.slopes[i] / mean - s.zero[i] : 0;
}
