// The residual against time and by mode, its spectrum, and the histogram of latency.

import { drawAxes, inShort, linear, logarithmic, rule, within, writeBetween } from "./axes.js";
import { stroke } from "./cells.js";
import { ink } from "./colours.js";
import { slopeUnit } from "./maps.js";
import { Reach, count, counted, figure, largestSize } from "./numbers.js";
import { Panel } from "./panel.js";

const HISTORY_S = 30;
const STATES = ["open", "closed", "held", "tripped", "parked"];
const MARGIN = 56;

class Chart extends Panel {
  /** `x` and `y` are each [kind of scale, from, to, label]. Returns the x under the pointer, or null. */
  plot(context, [xScale, left, right, xLabel], [yScale, bottom, top, yLabel], draw) {
    const x = xScale(left, right, MARGIN, this.width - 16);
    const y = yScale(bottom, top, this.height - 32, 7);
    drawAxes(context, x, y, { xLabel, yLabel, margin: MARGIN, grid: true });
    within(context, x, y, () => draw(x, y));
    const pointed = this.pointed(x, y)?.[0] ?? null;
    if (pointed !== null) rule(context, ink.faint, x.place(pointed), y.end, x.place(pointed), y.start);
    return pointed;
  }
}

function line(x, y, points) {
  const path = new Path2D();
  // The first point is added twice, so that a line of only one point is still visible.
  for (const [across, up] of [...points.slice(0, 1), ...points]) path.lineTo(x.place(across), y.place(up));
  return path;
}

export class Residual extends Chart {
  #reach = new Reach();

  constructor() {
    super("residual");
  }

  draw(context, { layout, picture: { residuals, status } }) {
    const unit = slopeUnit(layout);
    const slots = residuals.rows().map(([time, least, rms, most, state]) => ({ time, least, rms, most, state }));
    const shown = slots.filter(({ time }) => time >= -HISTORY_S);
    const top = this.#reach.fit(1.05 * largestSize(shown.map(({ most }) => most)));
    // The line breaks where frames stopped, and changes its colour with the state.
    const longestGapS = layout.paced ? 0.5 + 2 / layout.rate_hz : 3;
    const stretches = [];
    shown.forEach((slot, index) => {
      const before = shown[index - 1];
      if (!before || slot.time - before.time > longestGapS) stretches.push([]);
      else if (slot.state !== before.state) stretches.push([before]);
      stretches.at(-1).push(slot);
    });
    const [factor, shortUnit] = inShort(top, unit);
    const axes = [
      [linear, -HISTORY_S, 0, "time (s)"],
      [linear, 0, top / factor, `rms (${shortUnit})`],
    ];
    const pointed = this.plot(context, ...axes, (x, y) => {
      for (const stretch of stretches) {
        const colour = { closed: ink.closed, tripped: ink.alarm }[STATES[stretch.at(-1).state]] ?? ink.open;
        const curve = (name) => stretch.map((slot) => [slot.time, slot[name] / factor]);
        Object.assign(context, { fillStyle: colour, globalAlpha: 0.25 });
        context.fill(line(x, y, [...curve("most"), ...curve("least").reverse()]));
        context.globalAlpha = 1;
        stroke(context, line(x, y, curve("rms")), colour, 1.3);
      }
    });

    const slot = pointed === null ? null : shown.findLast(({ time }) => time <= pointed);
    if (slot)
      return `${figure(-slot.time)} s ago, ${STATES[slot.state]}: ${figure(slot.rms)}, at most ${figure(slot.most)}`;
    const latest = status.residual === null ? "" : `${figure(status.residual)} rms · `;
    return `${latest}the shading spans all frames`;
  }
}

export class Modes extends Chart {
  #reach = new Reach();
  #pointed = null;
  #chosen = null;

  /** `choose` gets the mode whose spectrum is to be shown, or null for that of the slopes. */
  constructor(choose) {
    super("modes");
    this.canvas.addEventListener("click", () => {
      this.#chosen = this.#pointed === this.#chosen ? null : this.#pointed;
      choose(this.#chosen);
      this.redraw();
    });
  }

  show(scene) {
    this.section.hidden = !scene.picture.modes.length;
    super.show(scene);
  }

  draw(context, { picture: { modes, filtered } }) {
    const top = this.#reach.fit(1.05 * largestSize(modes));
    const [factor, unit] = inShort(top, "units");
    const axes = [
      [linear, -0.5 - modes.length / 50, modes.length - 0.5, "mode"],
      [linear, 0, top / factor, `rms (${unit})`],
    ];
    const pointed = this.plot(context, ...axes, (x, y) => {
      const bar = (mode, colour, height) => {
        const [left, right] = [x.place(mode - 0.5), x.place(mode + 0.5)];
        context.fillStyle = colour;
        context.fillRect(left, height, Math.max(right - left - (right - left > 3), 1), y.start - height);
      };
      if (this.#chosen !== null) bar(this.#chosen, ink.saturated, y.end);
      modes.forEach((rms, mode) => bar(mode, filtered[mode] ? ink.closed : ink.faint, y.place(rms / factor)));
    });
    this.#pointed = pointed === null ? null : Math.min(Math.max(Math.round(pointed), 0), modes.length - 1);
    const mode = this.#pointed ?? this.#chosen;
    if (mode === null) return filtered.includes(1) ? "Green ones have a filter · click one" : "Click one for its spectrum";
    return `mode ${mode}: ${figure(modes[mode])} rms${filtered[mode] ? ", with a filter" : ""}`;
  }
}

export class Spectrum extends Chart {
  #decades = null;

  constructor() {
    super("spectrum");
  }

  /** Returns a range of whole decades that holds the densities. The range is kept for as long as it still fits. */
  #fit(densities) {
    const powers = densities.filter((density) => density > 0 && Number.isFinite(density)).map(Math.log10);
    if (!powers.length) return this.#decades ?? [-6, 0];
    const high = Math.floor(Math.max(...powers)) + 1;
    const low = Math.max(Math.floor(Math.min(...powers)), high - 9);
    const [oldLow, oldHigh] = this.#decades ?? [];
    if (!(oldLow <= low && oldLow >= low - 1 && oldHigh >= high && oldHigh <= high + 1)) this.#decades = [low, high];
    return this.#decades;
  }

  draw(context, { layout, picture, modeSpectra }) {
    const { status } = picture;
    const { open_spectrum, closed_spectrum } = modeSpectra ?? picture;
    this.section.querySelector("h2").textContent = modeSpectra ? `Mode ${modeSpectra.mode}` : "Spectrum";
    const nyquistHz = layout.rate_hz / 2;
    const curve = (densities) => Array.from(densities, (density, bin) => [bin * layout.bin_hz, density]).slice(1);
    const [open, closed] = [open_spectrum, closed_spectrum].map(curve);
    const [present, former] = status.state === "closed" ? [closed, open] : [open, closed];
    const [low, high] = this.#fit([...open, ...closed].map(([, density]) => density));
    const unit = modeSpectra ? "units²/Hz" : slopeUnit(layout) === "px" ? "px²/Hz" : "1/Hz";
    const axes = [
      [logarithmic, layout.bin_hz, nyquistHz, "frequency (Hz)"],
      [logarithmic, 10 ** low, 10 ** high, `power (${unit})`],
    ];
    const pointed = this.plot(context, ...axes, (x, y) => {
      for (const points of [former, present]) {
        context.globalAlpha = points === present ? 1 : 0.5;
        stroke(context, line(x, y, points), points === closed ? ink.closed : ink.open, 1.3);
      }
    });

    if (present.length && present.every(([, density]) => density === 0)) return "The slopes do not move";
    if (!present.length) return `Waiting for ${count(Math.round(layout.rate_hz / layout.bin_hz))} frames in a row`;
    const strongest = () => present.reduce((best, point) => (point[1] > best[1] ? point : best));
    const [hz, density] = present[Math.round(pointed / layout.bin_hz) - 1] ?? strongest();
    return `${pointed === null ? "strongest at " : ""}${figure(hz)} Hz: ${figure(density, 2)} ${unit}`;
  }
}

export class Latency extends Chart {
  constructor() {
    super("latency");
  }

  draw(context, { layout: { deadline_us: deadline, paced }, picture: { latency, status } }) {
    const bars = latency.rows().map(([from, to, frames]) => ({ from, to, frames }));
    const least = 10 ** Math.floor(Math.log10(Math.min(bars[0]?.from ?? Infinity, deadline / 2)));
    const most = Math.max(bars.at(-1)?.to ?? 0, deadline * 1.5) * 1.5;
    // The bars leave the top sixth of the plot to the deadline's label.
    const tallest = 10 ** Math.ceil(1.2 * Math.log10(largestSize(bars.map(({ frames }) => frames)) + 2));
    const axes = [
      [logarithmic, least, most, "frame to command (µs)"],
      [logarithmic, 0.6, tallest, "frames"],
    ];
    const pointed = this.plot(context, ...axes, (x, y) => {
      const limit = x.place(deadline);
      for (const { from, to, frames } of bars.filter((bar) => bar.frames > 0)) {
        const [left, right, top] = [x.place(from), x.place(to), y.place(frames)].map(Math.round);
        context.fillStyle = paced && from * to > deadline ** 2 ? ink.alarm : ink.faint;
        context.fillRect(left, top, Math.max(right - left - (right - left > 3), 1), y.start - top);
      }
      const colour = paced ? ink.alarm : ink.faint;
      for (let dash = y.end + 16; dash < y.start; dash += 7) rule(context, colour, limit, dash, limit, dash + 4);
      writeBetween(context, `deadline ${count(deadline)} µs`, limit, y.end + 8, [x.start + 2, x.end], colour);
    });

    const bar = bars.find(({ from, to }) => pointed >= from && pointed < to);
    if (bar) return `${figure(bar.from)} to ${figure(bar.to)} µs: ${counted(bar.frames, "frame")}`;
    if (!paced) return "In lockstep no frame counts as late";
    const { offered, on_time } = status.counts;
    return `${count(offered - on_time)} of ${counted(offered, "frame")} missed`;
  }
}
