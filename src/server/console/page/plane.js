// A panel that shows a plane to scale, with a colour bar. The wheel zooms it, and a drag moves it.

import { drawAxes, linear, rule, within, write, writeUpright } from "./axes.js";
import { ink } from "./colours.js";
import { figure } from "./numbers.js";
import { Panel } from "./panel.js";

const MOST_ZOOM = 32;
/** A press that moves further than this is a drag, not a click. */
const DRAG_PX = 4;

export class Plane extends Panel {
  #zoom = 1;
  /** The lower left corner of what is shown, as fractions of the whole plane. */
  #corner = [0, 0];
  #press = null;

  constructor(id) {
    super(id);
    this.canvas.addEventListener("wheel", (event) => this.#turn(event), { passive: false });
    this.canvas.addEventListener("pointerdown", (event) => {
      this.#press = { at: [event.offsetX, event.offsetY], corner: this.#corner, moved: false };
    });
    this.canvas.addEventListener("pointermove", (event) => this.#drag(event));
    this.canvas.addEventListener("click", (event) => {
      const place = this.x && this.pointed(this.x, this.y, this.#press?.at);
      if (place && !this.#press?.moved) this.clicked(place, event);
    });
  }

  clicked() {}

  #shares([across, down]) {
    return [(across - this.x.start) / (this.x.end - this.x.start), (down - this.y.start) / (this.y.end - this.y.start)];
  }

  #moveTo(corner) {
    this.#corner = corner.map((share) => Math.min(Math.max(share, 0), 1 - 1 / this.#zoom));
    this.redrawSoon();
  }

  #turn(event) {
    const at = [event.offsetX, event.offsetY];
    if (!this.x || !this.pointed(this.x, this.y, at)) return;
    event.preventDefault();
    const before = this.#zoom;
    this.#zoom = Math.min(Math.max(before * 2 ** (-event.deltaY / 300), 1), MOST_ZOOM);
    this.#moveTo(this.#shares(at).map((share, axis) => this.#corner[axis] + share / before - share / this.#zoom));
  }

  #drag(event) {
    if (!event.buttons || !this.#press || !this.x) return;
    const { at, corner } = this.#press;
    this.#press.moved ||= Math.hypot(event.offsetX - at[0], event.offsetY - at[1]) > DRAG_PX;
    if (!this.#press.moved) return;
    const [from, to] = [this.#shares(at), this.#shares([event.offsetX, event.offsetY])];
    this.#moveTo(corner.map((share, axis) => share + (from[axis] - to[axis]) / this.#zoom));
  }

  /**
   * Sets `x` and `y` for the `extent`, which is [left, right, bottom, top], and lets `draw` fill the plot.
   * `labels` name the axes. A `bar` has `colours`, a `label`, and a `scale` from its two ends on the canvas.
   * Returns the pointer's place in the plane.
   */
  plot(context, { extent, labels, bar }, draw) {
    const margin = { left: 44, right: 68, top: 6, bottom: 32 };
    const spans = [extent[1] - extent[0], extent[3] - extent[2]];
    const room = [this.width - margin.left - margin.right, this.height - margin.top - margin.bottom];
    const unit = Math.min(room[0] / spans[0], room[1] / spans[1]);
    const [width, height] = spans.map((span) => Math.max(Math.round(span * unit), 1));
    const left = margin.left + Math.round((room[0] - width) / 2);
    const top = margin.top + Math.round((room[1] - height) / 2);
    const shown = (axis) =>
      [0, 1 / this.#zoom].map((share) => extent[2 * axis] + (this.#corner[axis] + share) * spans[axis]);
    this.x = linear(...shown(0), left, left + width);
    this.y = linear(...shown(1), top + height, top);
    this.unit = unit * this.#zoom;

    within(context, this.x, this.y, draw);
    drawAxes(context, this.x, this.y, { xLabel: labels[0], yLabel: labels[1], margin: margin.left });
    const barHeight = Math.max(height, Math.min(room[1], 100));
    if (bar) drawBar(context, bar, left + width + 8, Math.round(top + (height - barHeight) / 2), barHeight);
    return this.pointed(this.x, this.y);
  }

  /** Draws a ruler in place of a colour bar, for arrows that have this `length` in the plane at this `value`. */
  drawKey(context, length, value, unit) {
    const [left, top] = [this.x.end + 6, this.y.end + 8];
    const share = Math.min(1, 56 / (length * this.unit));
    const right = left + share * length * this.unit;
    rule(context, ink.text, left, top, right, top);
    [left, right].forEach((end) => rule(context, ink.text, end, top - 2, end, top + 3));
    write(context, figure(share * value, 2), left, top + 13, "left");
    write(context, unit, left, top + 26, "left");
  }

  /** Draws values that lie in rows from the bottom up, each as a square of `side`, from the corner at `origin`. */
  drawImage(context, values, colourOf, origin, side) {
    const [rows, columns] = values.shape;
    const image = new ImageData(columns, rows);
    const bytes = image.data.fill(255);
    for (let index = 0; index < values.length; index++) {
      const colour = colourOf(values[index]);
      for (let channel = 0; channel < 3; channel++) bytes[4 * index + channel] = colour[channel];
    }
    this.sheet ??= document.createElement("canvas");
    Object.assign(this.sheet, { width: columns, height: rows }).getContext("2d").putImageData(image, 0, 0);
    const scale = this.unit * side;
    context.save();
    // Pixels stay squares, unless they are so small that their uneven widths would show as a pattern.
    context.imageSmoothingEnabled = scale * devicePixelRatio < 2;
    context.translate(this.x.place(origin), this.y.place(origin));
    context.scale(scale, -scale);
    context.drawImage(this.sheet, 0, 0);
    context.restore();
  }
}

function drawBar(context, { colours, label, scale, shareOf = (share) => share }, left, top, height) {
  for (let row = 0; row < height; row++) {
    context.fillStyle = colours.css(shareOf(1 - row / (height - 1)));
    context.fillRect(left, top + row, 8, Math.min(2, height - row));
  }
  const along = scale(top + height, top);
  let widest = 0;
  for (const [value, text] of along.ticks(36)) {
    rule(context, ink.edge, left + 8, along.place(value), left + 11, along.place(value));
    write(context, text, left + 13, along.place(value), "left");
    widest = Math.max(widest, context.measureText(text).width);
  }
  writeUpright(context, label, left + Math.max(22 + widest, 53), top + height / 2);
}
