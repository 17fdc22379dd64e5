// The theme's colours, and colour maps in which equal steps of value look like equal steps.

const SHADES = 256;

/** Makes a colour map. `at` gives red, green and blue, from 0 to 255, for a fraction of the way along the map. */
function colourMap(at) {
  const rgb = Array.from({ length: SHADES }, (_, shade) => at(shade / (SHADES - 1)).map(Math.round));
  const css = rgb.map((colour) => `rgb(${colour.join(" ")})`);
  const shade = (share) => Math.round(Math.min(Math.max(share || 0, 0), 1) * (SHADES - 1));
  return { rgb: (share) => rgb[shade(share)], css: (share) => css[shade(share)] };
}

function between(stops, share) {
  const along = share * (stops.length - 1);
  const below = Math.min(Math.floor(along), stops.length - 2);
  return stops[below].map((from, channel) => from + (stops[below + 1][channel] - from) * (along - below));
}

/** Oklab is a space in which distance is how different two colours look. */
function fromOklab([lightness, a, b]) {
  const long = (lightness + 0.3963378 * a + 0.2158038 * b) ** 3;
  const medium = (lightness - 0.1055613 * a - 0.0638542 * b) ** 3;
  const short = (lightness - 0.0894842 * a - 1.2914855 * b) ** 3;
  const light = [
    4.0767417 * long - 3.3077116 * medium + 0.2309699 * short,
    -1.268438 * long + 2.6097574 * medium - 0.3413194 * short,
    -0.0041961 * long - 0.7034186 * medium + 1.7076147 * short,
  ];
  const encode = (value) => (value <= 0.0031308 ? 12.92 * value : 1.055 * value ** (1 / 2.4) - 0.055);
  return light.map((value) => 255 * encode(Math.min(Math.max(value, 0), 1)));
}

const throughStops = (...stops) => colourMap((share) => between(stops, share));
const throughOklab = (...stops) => colourMap((share) => fromOklab(between(stops, share)));

export const GREY = throughOklab([0.1, 0, 0], [1, 0, 0]);
export const INFERNO = throughStops(
  [0, 0, 4],
  [33, 12, 74],
  [87, 16, 110],
  [138, 34, 106],
  [188, 55, 84],
  [228, 90, 49],
  [249, 142, 9],
  [249, 203, 53],
  [252, 255, 164],
);

// These maps run from blue to red, and both ends are equally far from the middle. Zero is close to the panel's colour.
const DIVERGING = {
  light: throughOklab([0.48, -0.025, -0.16], [0.94, 0, 0], [0.48, 0.14, 0.08]),
  dark: throughOklab([0.76, -0.055, -0.115], [0.29, 0, 0], [0.76, 0.095, 0.085]),
};

/** The style sheet's colours by name, and the diverging map that suits them. */
export const ink = {};

export function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  const style = getComputedStyle(document.documentElement);
  for (const name of ["panel", "edge", "grid", "text", "faint", "closed", "open", "alarm", "saturated", "poked"]) {
    ink[name] = style.getPropertyValue(`--${name}`);
  }
  ink.diverging = DIVERGING[theme];
  ink.font = `11px ${style.fontFamily}`;
}
