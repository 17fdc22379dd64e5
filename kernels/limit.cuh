// The limits that one actuator can keep by itself. src/engine/limit.rs is its twin, and says why.
#pragma once

__device__ inline float flush(float value) { return fabsf(value) < 1e-30f ? 0.f : value; }

__device__ inline float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

__device__ inline float limit(float wanted, float last, float min, float max, float slew) {
  float reach = fmaxf(slew - (fabsf(last) + slew) * 1.1920929e-7f, 0.f);
  return flush(clamp(clamp(wanted, min, max), last - reach, last + reach));
}
