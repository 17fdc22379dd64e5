// Scales from values to places on a canvas, and the axes that show them.

import { ink } from "./colours.js";
import { roundUp } from "./numbers.js";

const plain = (value) => String(Number(value.toPrecision(10))).replaceAll("-", "−");

/** Makes a scale that puts `from` at `start` and `to` at `end`. Its ticks are pairs of a value and a label. */
export function linear(from, to, start, end) {
  return {
    start,
    end,
    place: (value) => start + ((value - from) / (to - from)) * (end - start),
    value: (place) => from + ((place - start) / (end - start)) * (to - from),
    ticks(spacing) {
      const step = roundUp((to - from) / Math.max(Math.abs(end - start) / spacing, 2));
      const first = Math.ceil(from / step - 1e-6);
      const length = Math.floor(to / step + 1e-6) - first + 1;
      return Array.from({ length }, (_, tick) => (first + tick) * step).map((value) => [value, plain(value)]);
    },
  };
}

const raised = (power) =>
  String(power)
    .replace("-", "⁻")
    .replace(/\d/g, (digit) => "⁰¹²³⁴⁵⁶⁷⁸⁹"[digit]);

/** Returns a factor that keeps the labels short on a scale that reaches `end`, and the unit that they then have. */
export function inShort(end, unit) {
  const power = end >= 0.03 && end < 1e5 ? 0 : 3 * Math.floor(Math.log10(end) / 3);
  return power ? [10 ** power, `10${raised(power)} ${unit}`] : [1, unit];
}

export function logarithmic(from, to, start, end) {
  const [low, high] = [from, to].map(Math.log10);
  const powers = linear(low, high, start, end);
  const isPlain = low > -2.5 && high < 4.7;
  const label = (power) => (isPlain ? plain(10 ** power) : `10${raised(power)}`);
  return {
    start,
    end,
    place: (value) => powers.place(Math.log10(value)),
    value: (place) => 10 ** powers.value(place),
    ticks(spacing) {
      const decadePx = Math.abs(end - start) / (high - low);
      const step = Math.ceil((0.7 * spacing) / decadePx);
      const ticks = [];
      for (let power = step * Math.floor(low / step); power <= high + 1e-6; power += step) {
        const between = isPlain && decadePx > 2.2 * spacing ? [2, 5].map((multiple) => multiple * 10 ** power) : [];
        ticks.push([10 ** power, label(power)], ...between.map((value) => [value, plain(value)]));
      }
      return ticks.filter(([value]) => value > 0.999 * from && value < 1.001 * to);
    },
  };
}

export function write(context, text, x, y, align, colour = ink.faint) {
  Object.assign(context, { fillStyle: colour, textAlign: align, textBaseline: "middle" });
  context.fillText(text, Math.round(x), Math.round(y));
}

export function writeUpright(context, text, x, y) {
  context.save();
  // A label that is longer than its axis must still end on the canvas.
  context.translate(Math.round(x), Math.round(Math.max(y, context.measureText(text).width / 2 + 1)));
  context.rotate(-Math.PI / 2);
  write(context, text, 0, 0, "center");
  context.restore();
}

/** Draws a sharp line, one pixel wide, from left to right or from top to bottom. */
export function rule(context, colour, left, top, right, bottom) {
  context.fillStyle = colour;
  context.fillRect(Math.round(left), Math.round(top), Math.max(right - left, 1), Math.max(bottom - top, 1));
}

/** Returns as many ticks of a horizontal scale as have room for their labels. */
function ticksWithRoom(context, x) {
  const reach = ([, label]) => context.measureText(label).width / 2 + 3;
  const collide = (left, right) => x.place(left[0]) + reach(left) > x.place(right[0]) - reach(right);
  let ticks = [];
  for (const spacing of [45, 60, 80, 110, 150]) {
    ticks = x.ticks(spacing);
    if (!ticks.some((tick, index) => index > 0 && collide(ticks[index - 1], tick))) break;
  }
  return ticks;
}

/** Writes text centred on `x`, but keeps it between `left` and `right`. */
export function writeBetween(context, text, x, y, [left, right], colour) {
  const half = context.measureText(text).width / 2;
  write(context, text, Math.min(Math.max(x, left + half), right - half), y, "center", colour);
}

/** Draws the ticks and labels to the left of the plot and below it. y runs upwards. */
export function drawAxes(context, x, y, { xLabel, yLabel, margin, grid }) {
  for (const [value, label] of ticksWithRoom(context, x)) {
    const at = x.place(value);
    if (grid) rule(context, ink.grid, at, y.end, at, y.start);
    rule(context, ink.edge, at, y.start, at, y.start + 4);
    writeBetween(context, label, at, y.start + 11, [0, context.canvas.width / devicePixelRatio]);
  }
  for (const [value, label] of y.ticks(grid ? 30 : 45)) {
    const at = y.place(value);
    if (grid) rule(context, ink.grid, x.start, at, x.end, at);
    rule(context, ink.edge, x.start - 4, at, x.start, at);
    write(context, label, x.start - 6, at, "right");
  }
  rule(context, ink.edge, x.start, y.start, x.end, y.start);
  rule(context, ink.edge, x.start - 1, y.end, x.start - 1, y.start);
  write(context, xLabel, (x.start + x.end) / 2, y.start + 24, "center");
  writeUpright(context, yLabel, x.start - margin + 6, (y.start + y.end) / 2);
}

/** Lets `draw` paint inside the plot only. */
export function within(context, x, y, draw) {
  context.save();
  context.beginPath();
  context.rect(x.start, y.end, x.end - x.start + 1, y.start - y.end + 1);
  context.clip();
  draw();
  context.restore();
}
