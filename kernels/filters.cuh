// The modal law's filter of one mode. src/engine/modal/bank.rs does the same on the CPU, operation for operation.
#pragma once

constexpr u32 HISTORY = 64, MOST_SECTIONS = 16;
// The memory has a ring of rows for x, another for u, and two rows for each section.
constexpr u32 INPUT_ROWS = 0, AMOUNT_ROWS = HISTORY, SECTION_ROWS = 2 * HISTORY;

// A vector that is multiplied has its items `by_lanes`, and zeros up to this length.
__device__ constexpr u32 padded(u32 items) { return (items + 127) / 128 * 128; }

struct alignas(16) ModalWorkspace {
  float slopes[padded(SLOPES)], integrator[padded(ACTUATORS)], wanted[padded(MOST_MODES)];
  float seen[padded(MOST_MODES)], amounts[padded(MOST_MODES)];  // R s and P c
  float from_earlier[padded(MOST_MODES)], added_back[padded(MOST_MODES)];
  float bias[padded(ACTUATORS)];
  float memory[SECTION_ROWS + 2 * MOST_SECTIONS][padded(MOST_MODES)];
};

class ModeFilter {
 public:
  __device__ ModeFilter(const ModalLinks& links, const KernelSettings& settings, u32 mode, u32 cursor)
      : law(settings.modal),
        workspace(*links.workspace),
        bank(in_force(links.filter_banks, settings.swaps.filters) + mode),
        host_memory(links.memory + mode),
        mode(mode),
        cursor(cursor) {}

  // Takes from the host the rows of memory that these filters read.
  __device__ void load() {
    load_rows(law.taps - 1, [&](u32 k) { return INPUT_ROWS + aged(k + 1); });
    load_rows(law.whole_delay + 1, [&](u32 k) { return AMOUNT_ROWS + aged(k + 1); });
    load_rows(2 * law.sections, [&](u32 k) { return SECTION_ROWS + k; });
  }

  // Moves the memory on by the frame that was last looked ahead to, and tells the host each new value.
  __device__ void advance() {
    float input = flush(workspace.seen[mode] + workspace.added_back[mode]);
    float passing = tap(0) * input + workspace.from_earlier[mode];
    keep(AMOUNT_ROWS + cursor, workspace.amounts[mode]);
    keep(INPUT_ROWS + cursor, input);
    for (u32 n = 0; n < law.sections; n++) {
      u32 next = SECTION_ROWS + 2 * n, later = next + 1;
      float output = section(n, B0) * passing + memory(next);
      float to_next = section(n, B1) * passing - section(n, A1) * output + memory(later);
      float to_later = section(n, B2) * passing - section(n, A2) * output;
      keep(next, flush(to_next)), keep(later, flush(to_later));
      passing = output;
    }
    cursor = (cursor + 1) % HISTORY;
  }

  // Returns what the next frame's bias must have of this mode.
  __device__ float look_ahead() {
    float from_earlier = 0;
    for (u32 first = 1; first < law.taps; first += TILE) {
      float products[TILE];
#pragma unroll
      for (u32 k = 0; k < TILE; k++) {
        u32 age = min(first + k, law.taps - 1);
        products[k] = tap(age) * memory(INPUT_ROWS + aged(age));
      }
#pragma unroll
      for (u32 k = 0; k < TILE; k++)
        if (first + k < law.taps) from_earlier += products[k];
    }
    float filtered = from_earlier;
    for (u32 n = 0; n < law.sections; n++) filtered = section(n, B0) * filtered + memory(SECTION_ROWS + 2 * n);
    auto amount = [&](u32 age) { return memory(AMOUNT_ROWS + aged(age)); };
    float last = amount(1), newer = amount(law.whole_delay), older = amount(law.whole_delay + 1);
    float added_back = -parameter(PSEUDO_OPEN_LOOP) * (newer + law.delay_fraction * (older - newer));
    float wanted = parameter(LEAK) * clamp(last, -parameter(LIMIT), parameter(LIMIT)) -
                   parameter(GAIN) * (filtered + parameter(FIRST) * added_back);
    workspace.from_earlier[mode] = from_earlier, workspace.added_back[mode] = added_back;
    // The step's own leak acts on the whole command, and so on this mode too.
    return wanted - law.control_leak * last;
  }

 private:
  static constexpr u32 TILE = 16;  // so many rows are loaded at once
  // The rows of a bank of filters. The taps are followed by five rows for each section.
  enum : u32 { GAIN, LEAK, LIMIT, PSEUDO_OPEN_LOOP, FIRST, TAPS };
  enum : u32 { B0, B1, B2, A1, A2 };

  const ModalSettings law;
  ModalWorkspace& workspace;
  const float* bank;
  float* host_memory;
  u32 mode, cursor;

  __device__ float parameter(u32 row) const { return __ldcg(bank + row * law.modes); }
  __device__ float tap(u32 age) const { return parameter(TAPS + age); }
  __device__ float section(u32 n, u32 coefficient) const { return parameter(TAPS + law.taps + 5 * n + coefficient); }
  __device__ u32 aged(u32 age) const { return (cursor + HISTORY - age) % HISTORY; }
  __device__ float& memory(u32 row) const { return workspace.memory[row][mode]; }
  __device__ void keep(u32 row, float value) const { host_memory[row * law.modes] = memory(row) = value; }

  template <typename Row>
  __device__ void load_rows(u32 count, Row row) const {
    for (u32 first = 0; first < count; first += TILE) {
      float values[TILE];
#pragma unroll
      for (u32 k = 0; k < TILE; k++) values[k] = first + k < count ? __ldcv(host_memory + row(first + k) * law.modes) : 0.f;
#pragma unroll
      for (u32 k = 0; k < TILE; k++)
        if (first + k < count) memory(row(first + k)) = values[k];
    }
  }
};
