// The camera's frame with its windows, a correlating sensor's scene, and the simulated star.

import { linear, logarithmic } from "./axes.js";
import { flagged, stroke } from "./cells.js";
import { GREY, INFERNO } from "./colours.js";
import { Reach, count, figure } from "./numbers.js";
import { Plane } from "./plane.js";

const OUTLINE = "rgb(60 190 255 / 0.55)";
const DARK_OUTLINE = "#ff5449";
/** The faintest level that the star's image shows, as a fraction of a perfect peak. */
const FAINTEST = 1e-4;

/** Returns the outline of the sites' pixels: each side that has no other such pixel beyond it, as [x0, y0, x1, y1]. */
function borders(pixels, width) {
  const inside = new Set(pixels);
  return [...inside].flatMap((pixel) => {
    const [x, y] = [pixel % width, Math.floor(pixel / width)];
    const sides = [
      x > 0 && inside.has(pixel - 1) ? null : [x, y, x, y + 1],
      x < width - 1 && inside.has(pixel + 1) ? null : [x + 1, y, x + 1, y + 1],
      inside.has(pixel - width) ? null : [x, y, x + 1, y],
      inside.has(pixel + width) ? null : [x, y + 1, x + 1, y + 1],
    ];
    return sides.filter(Boolean);
  });
}

/** The four sides of a window. */
function sides([x, y, width, height]) {
  const [right, top] = [x + width, y + height];
  return [
    [x, y, right, y],
    [x, top, right, top],
    [x, y, x, top],
    [right, y, right, top],
  ];
}

/** Returns the level that all but one pixel in 2,000 stay under, so that a few hot pixels do not darken the rest. */
function usualPeak(levels) {
  const BIN = 4;
  const tally = new Uint32Array(65536 / BIN);
  for (const level of levels) tally[Math.floor(level / BIN)]++;
  let brighter = 0;
  return BIN * (tally.findLastIndex((pixels) => (brighter += pixels) > levels.length / 2000) + 1);
}

export class Camera extends Plane {
  #reach = new Reach();
  #floor = 0;

  constructor() {
    super("camera");
    [this.outlines, this.stretch] = ["outlines", "stretch"].map((id) => document.getElementById(id));
    this.section.addEventListener("change", () => this.redraw());
  }

  arrange({ sensor, sites, format }) {
    this.windows = sensor === "shack-hartmann" ? sites.rows() : null;
    const masked = () => sites.rows().map(([x, y]) => y * format.width + x);
    const lines = this.windows?.flatMap(sides) ?? borders(sensor === "pyramid" ? sites : masked(), format.width);
    // Neighbouring windows share a side, which would be twice as bright if it were drawn twice.
    this.lines = [...new Map(lines.map((line) => [line.join(), line])).values()];
    document.getElementById("outlines-name").textContent = { pyramid: "pupils", pixels: "mask" }[sensor] ?? "windows";
  }

  #outline(context, lines, colour) {
    const sharp = (at) => (Math.floor(at * devicePixelRatio) + 0.5) / devicePixelRatio;
    const path = new Path2D();
    for (const [x0, y0, x1, y1] of lines) {
      path.moveTo(sharp(this.x.place(x0 - 0.5)), sharp(this.y.place(y0 - 0.5)));
      path.lineTo(sharp(this.x.place(x1 - 0.5)), sharp(this.y.place(y1 - 0.5)));
    }
    stroke(context, path, colour, 1 / devicePixelRatio);
  }

  draw(context, { layout: { format }, picture: { pixels, camera, dark, frame } }) {
    if (!pixels) return "No frame has come yet";
    const { bin, low, high, step } = camera;
    // Black follows the camera's bias, but not its noise.
    const span = step * usualPeak(pixels);
    if (low < this.#floor - span / 20 || low > this.#floor + span / 5) this.#floor = low;
    const floor = this.#floor;
    const ceiling = floor + this.#reach.fit(low + span - floor);
    const shareOf = this.stretch.checked ? Math.sqrt : (share) => share;
    const valueOf = (level) => low + step * level;
    const bar = { colours: GREY, label: "raw (counts)", shareOf, scale: (...ends) => linear(floor, ceiling, ...ends) };
    const extent = [-0.5, format.width - 0.5, -0.5, format.height - 0.5];
    const place = this.plot(context, { extent, labels: ["x (px)", "y (px)"], bar }, () => {
      const colourOf = (level) => GREY.rgb(shareOf((valueOf(level) - floor) / (ceiling - floor)));
      this.drawImage(context, pixels, colourOf, -0.5, bin);
      if (!this.outlines.checked) return;
      // Small windows are drawn faintly, or their outlines would hide the spots.
      context.globalAlpha = this.windows ? Math.min((this.windows[0][2] * this.unit) / 16, 1) : 1;
      this.#outline(context, this.lines, OUTLINE);
      context.globalAlpha = 1;
      const unlit = this.windows ? flagged(dark).flatMap((site) => sides(this.windows[site])) : [];
      this.#outline(context, unlit, DARK_OUTLINE);
    });

    const binned = bin > 1 ? ` · brightest of ${bin} × ${bin}` : "";
    if (!place) return `frame ${count(frame)} · peak ${figure(high)} counts${binned}`;
    const [x, y] = place.map((at) => Math.floor(at + 0.5));
    const value = valueOf(pixels[Math.floor(y / bin) * pixels.shape[1] + Math.floor(x / bin)]);
    const site = this.windows?.findIndex(([x0, y0, w, h]) => x >= x0 && x < x0 + w && y >= y0 && y < y0 + h);
    const reading = step === 1 ? count(value) : figure(value, 4);
    return `x ${x}, y ${y}: ${reading} counts${site >= 0 ? ` · window ${site}` : ""}${binned}`;
  }
}

export class Scene extends Plane {
  constructor() {
    super("scene");
  }

  arrange({ scene }) {
    this.section.hidden = document.getElementById("renew").hidden = !scene;
  }

  draw(context, { layout: { scene } }) {
    if (!scene) return "";
    const [height, width] = scene.shape;
    const [low, high] = [Math.min, Math.max].map((pick) => scene.reduce((a, b) => pick(a, b)));
    const bar = { colours: GREY, label: "counts", scale: (...ends) => linear(low, high, ...ends) };
    const extent = [-0.5, width - 0.5, -0.5, height - 0.5];
    const place = this.plot(context, { extent, labels: ["x (px)", "y (px)"], bar }, () => {
      this.drawImage(context, scene, (value) => GREY.rgb((value - low) / (high - low)), -0.5, 1);
    });
    if (!place) return `${width} × ${height} px`;
    const [x, y] = place.map((at) => Math.floor(at + 0.5));
    return `x ${x}, y ${y}: ${figure(scene[y * width + x], 4)} counts`;
  }
}

export class Star extends Plane {
  constructor() {
    super("star");
  }

  arrange({ has_star }) {
    this.section.hidden = !has_star;
  }

  draw(context, { picture: { star, lambda_over_d_per_px: pitch, status } }) {
    document.getElementById("strehl").textContent = status.strehl ? `Strehl ${status.strehl.latest.toFixed(2)}` : "";
    if (!star) return "No star is shining";
    const side = star.shape[0];
    const [from, to] = [-side / 2 - 0.5, side / 2 - 0.5].map((pixel) => pixel * pitch);
    const bar = { colours: INFERNO, label: "of a perfect peak", scale: (...ends) => logarithmic(FAINTEST, 1, ...ends) };
    const place = this.plot(context, { extent: [from, to, from, to], labels: ["x (λ/D)", "y (λ/D)"], bar }, () => {
      this.drawImage(context, star, (value) => INFERNO.rgb(1 - Math.log(value) / Math.log(FAINTEST)), from, pitch);
    });
    if (place) {
      const [x, y] = place.map((at) => Math.floor((at - from) / pitch));
      return `${figure(Math.hypot(...place), 2)} λ/D from the axis: ${figure(star[y * side + x], 2)}`;
    }
    return status.strehl
      ? `mean ${status.strehl.closed.toFixed(2)} · uncorrected ${status.strehl.open.toFixed(2)}`
      : "";
  }
}
