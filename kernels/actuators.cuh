// This block's actuators, each of which belongs to one thread. Their state stays in registers from frame to
// frame.
#pragma once

class Actuators {
 public:
  __device__ void load(const Tables& tables) {
    each([&](Actuator& a, u32 i, u32) {
      a.weight = __ldcg(tables.weight + i), a.bias = __ldcg(tables.bias + i);
      a.min = __ldcg(tables.min + i), a.max = __ldcg(tables.max + i), a.slew = __ldcg(tables.slew + i);
    });
  }

  // Runs between two frames. It settles the provisional step, if there is one, and loads what the host has
  // changed.
  __device__ void follow(const LawLinks& links, Doorbell bell) {
    each([&](Actuator& a, u32 i, u32) {
      if (is_provisional) a.law.settle(bell.verdict(), links, i);
      if (bell.has(Doorbell::RELOAD_BASE)) a.law.load_base(links, i);
      if (bell.has(Doorbell::RELOAD_STATE)) a.law.load_state(links, i);
    });
    is_provisional = false;
  }

  // Lets every block see the loop's own part of the command, for the modal law.
  __device__ void share(ModalWorkspace& workspace) {
    each([&](Actuator& a, u32 i, u32) { workspace.integrator[by_lanes(i)] = a.law.own_part(); });
  }

  // Takes the bias that a modal law or a pseudo open loop has made after the last send.
  __device__ void load_late_bias(const ModalWorkspace& workspace, const ModalSettings& modal) {
    each([&](Actuator& a, u32 i, u32) { a.late_bias = OPEN_LOOP || modal.modes ? __ldcg(workspace.bias + i) : 0.f; });
  }

  // Writes the command to the host.
  __device__ void drive(const Links& links, const KernelSettings& settings, const float* sums, float mean_flux) {
    each([&](Actuator& a, u32 i, u32 row) {
      float error = sums[row] * a.weight;
      if (DIVIDES_SUMS) error = mean_flux > 0 ? error / mean_flux - a.bias : 0.f;
      float command = a.law.step(settings.gain[MIRROR_OF(i)], settings.leak[MIRROR_OF(i)], error - a.late_bias,
                                 [&](float wanted, float last) { return limit(wanted, last, a.min, a.max, a.slew); });
      asm volatile("st.relaxed.sys.global.f32 [%0], %1;" ::"l"(links.command + i), "f"(command) : "memory");
    });
    is_provisional = true;
  }

  __device__ void report(const LawLinks& links) {
    each([&](Actuator& a, u32 i, u32) { a.law.follow_up(links, i); });
  }

 private:
  struct Actuator {
    float weight, bias, min, max, slew, late_bias;
    Law law;
  };
  static constexpr u32 EACH = (ROWS + THREADS - 1) / THREADS;
  Actuator own[EACH];
  bool is_provisional = false;

  template <typename Visit>
  __device__ void each(Visit visit) {
#pragma unroll
    for (u32 k = 0; k < EACH; k++) {
      u32 row = k * THREADS + threadIdx.x, number = blockIdx.x * ROWS + row;
      if (row < ROWS && number < ACTUATORS) visit(own[k], number, row);
    }
  }
};
