// Numbers as text, and the ends of scales.

/** Formats a number to a given count of significant digits, without an exponent unless the number is far from one. */
export function figure(value, digits = 3) {
  if (value === null || !Number.isFinite(value)) return "–";
  const size = Math.abs(value);
  let text;
  if (size === 0) text = "0";
  else if (size < 1e-4 || size >= 1e7) text = value.toExponential(digits - 1);
  else text = size >= 10 ** (digits - 1) ? value.toFixed(0) : value.toPrecision(digits);
  return text.replaceAll("-", "−");
}

export const count = (value) => value.toLocaleString("en-US");

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Rounds up to the next of 1, 2, 5, 10 and so on, or of other `steps`. */
export function roundUp(value, steps = [1, 2, 5, 10]) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * (steps.find((step) => step * decade >= value) ?? 10);
}

export function largestSize(values) {
  return values.reduce((largest, value) => (Number.isFinite(value) ? Math.max(largest, Math.abs(value)) : largest), 0);
}

/**
 * The end of a scale. It grows at once, but shrinks only after a while, so that a plot does not keep changing its
 * scale.
 */
export class Reach {
  #end = 0;
  #neededAt = 0;

  fit(largest, whenZero = 1) {
    const now = performance.now();
    if (largest > this.#end || (largest > 0 && now - this.#neededAt > 3000)) {
      this.#end = roundUp(largest, [1, 1.5, 2, 3, 4, 6, 8, 10]);
    }
    if (largest > this.#end / 2) this.#neededAt = now;
    return this.#end || whenZero;
  }
}
