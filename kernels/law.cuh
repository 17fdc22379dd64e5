// The control law of one actuator. src/engine/law.rs does the same on the CPU, operation for operation.
#pragma once

class Law {
 public:
  __device__ void load_base(const LawLinks& links, u32 actuator) {
    base = __ldcv(links.base + actuator);
    if (OFFLOADS) push = __ldcv(links.push + actuator);
  }

  __device__ void load_state(const LawLinks& links, u32 actuator) {
    integrator = __ldcv(links.integrator + actuator);
    sent = __ldcv(links.sent + actuator);
  }

  __device__ float own_part() const { return integrator; }

  // Returns the command, which is provisional until `settle`. `limit` takes the wanted command and the last one.
  template <typename Limit>
  __device__ float step(float gain, float leak, float error, Limit limit) {
    free = leak * integrator - gain * error;
    if (OFFLOADS) free += push;
    free = isfinite(free) ? flush(free) : integrator;
    return command = limit(base + free, sent);
  }

  // Does the part of the step that the command does not wait for.
  __device__ void follow_up(const LawLinks& links, u32 actuator) {
    links.next_integrator[actuator] = free = absorb(command);
  }

  __device__ void settle(Verdict verdict, const LawLinks& links, u32 actuator) {
    if (verdict == Verdict::AsComputed) {
      sent = command;
      integrator = free;
    } else if (verdict == Verdict::Altered) {
      // The host leaves the word empty if the guard changed nothing near this actuator.
      sent = __ldcv(links.sent + actuator);
      if (__float_as_uint(sent) == EMPTY) sent = command;
      integrator = absorb(sent);
    }
  }

 private:
  float base, push;
  float integrator, sent;  // the state
  float free, command;     // what the step in hand would make of it

  // Anti-windup: returns the integrator after it has given back as much of its own step as is missing from
  // `taken`, the command that went out.
  __device__ float absorb(float taken) const {
    return taken == base + free ? free : flush(clamp(taken - base, fminf(integrator, free), fmaxf(integrator, free)));
  }
};
