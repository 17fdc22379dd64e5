// The end of a step: first the flag that the command waits for, then everything that can wait.
#pragma once

// Tells the host that the command is whole, and waits, as a block, until it is. Returns false if the kernel
// must stop.
//
// With HOST_POLLS_COMMAND, the host has emptied the words of a short command, as in exchange.cuh. By polling
// them, it learns that they have all come sooner than two fences and a counter could tell it. The flag then
// only tells the host when to start looking, since watching lines that are being written slows the writes.
__device__ inline bool announce_command(const Links& links, Doorbell bell, Rounds& rounds) {
  DeviceSignals& device = *links.device;
  if (HOST_POLLS_COMMAND && blockIdx.x == 0 && threadIdx.x == 0) {
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(&links.host->done.word), "l"(bell.step()) : "memory");
    device.done_ns.word = now_ns();
  }
  if (arrive_last(device.finished, rounds.finished)) {
    if (!HOST_POLLS_COMMAND) release_to_host(links.host->done, bell.step()), device.done_ns.word = now_ns();
    release(device.gate, bell.step());
  }
  bool stop = false;
  if (threadIdx.x == 0)
    for (u32 spin = 1; !stop && acquire(device.gate) != bell.step(); spin++) stop = spin % 1024 == 0 && stopping(&device);
  return !__syncthreads_or(stop);
}

// Sends the integrator, the slopes, the flux and the times, and empties the exchange for the next frame.
__device__ inline void report(const Links& links, const KernelSettings& settings, Actuators& actuators, float mean_flux,
                              const StageTimes& times, Doorbell bell, Rounds& rounds) {
  actuators.report(links.law);
  for (u32 i = blockIdx.x * THREADS + threadIdx.x; i < SLOPES + ALL_SITES; i += WORKERS * THREADS) {
    u32 item = __ldcg(links.sites(settings).items + i), *word = place(links, item);
    float value = __uint_as_float(__ldcg(word));
    if (DIVIDES_SUMS && i < SLOPES)
      value = mean_flux > 0 ? value / mean_flux - __ldcg(sensor0::tables_of(links, settings).zero + item) : 0.f;
    links.measured[i] = value;
    if (settings.modal.modes && i < SLOPES) links.modal.workspace->slopes[by_lanes(i)] = value;
    *word = EMPTY;
  }
  if (blockIdx.x == 0 && threadIdx.x == 0)
    *links.times = {times.rung, times.sensed, times.summed, __ldcg(&links.device->done_ns.word)};
  if (arrive_last(links.device->reported, rounds.reported)) release_to_host(links.host->reported, bell.step());
}
