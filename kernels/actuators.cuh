// This block's actuators, a thread for each: their state stays in registers from frame to frame.
#pragma once

class Actuators {
 public:
  __device__ void load(const Tables& tables) {
    each([&](Actuator& a, u32 i, u32) {
      a.weight = __ldcg(tables.weight + i), a.bias = __ldcg(tables.bias + i);
      a.min = __ldcg(tables.min + i), a.max = __ldcg(tables.max + i), a.slew = __ldcg(tables.slew + i);
    });
  }

  __device__ void replace(const Links& links) {
    each([&](Actuator& a, u32 i, u32) {
      a.integrator = __ldcv(links.state + i);
      a.base = __ldcv(links.state + ACTUATORS + i);
      a.last = __ldcv(links.state + 2 * ACTUATORS + i);
    });
  }

  __device__ void commit() {
    each([](Actuator& a, u32, u32) { a.integrator = a.next_integrator, a.last = a.command; });
  }

  // Writes the command to the host. The step stays provisional until `commit`.
  __device__ void drive(const Links& links, const Settings& settings, const float* sums, float mean_flux) {
    each([&](Actuator& a, u32 i, u32 row) {
      float error = sums[row] * a.weight;
      if (NORMALISED) error = mean_flux > 0 ? error / mean_flux - a.bias : 0.f;
      float free = integrate(a.integrator, error, settings.gain, settings.leak);
      a.command = limit(a.base + free, a.last, a.min, a.max, a.slew);
      asm volatile("st.relaxed.sys.global.f32 [%0], %1;" ::"l"(links.command + i), "f"(a.command) : "memory");
      a.next_integrator = absorb(a.integrator, free, a.base, a.command);
    });
  }

  __device__ void report(float* integrator) {
    each([&](Actuator& a, u32 i, u32) { integrator[i] = a.next_integrator; });
  }

 private:
  struct Actuator {
    float weight, bias, min, max, slew;
    float integrator, base, last;
    float next_integrator, command;
  };
  static constexpr u32 EACH = (ROWS + THREADS - 1) / THREADS;
  Actuator own[EACH];

  template <typename Visit>
  __device__ void each(Visit visit) {
#pragma unroll
    for (u32 k = 0; k < EACH; k++) {
      u32 row = k * THREADS + threadIdx.x, number = blockIdx.x * ROWS + row;
      if (row < ROWS && number < ACTUATORS) visit(own[k], number, row);
    }
  }
};
