// The control law. src/engine/filter.rs is its twin, operation for operation.
#pragma once

__device__ inline float flush(float value) { return fabsf(value) < 1e-30f ? 0.f : value; }

// c[t] = leak * c[t-1] - gain * error, adopted only if finite.
__device__ inline float integrate(float integrator, float error, float gain, float leak) {
  float next = leak * integrator - gain * error;
  return isfinite(next) ? flush(next) : integrator;
}
