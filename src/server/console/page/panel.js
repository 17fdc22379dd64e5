// A canvas that keeps its section's size, with a line of text beneath it.

import { ink } from "./colours.js";

/** A subclass has `draw(context, scene)`, which returns the line of text. */
export class Panel {
  /** Where the pointer is on the canvas, or null. */
  pointer = null;
  #isDue = false;

  constructor(id) {
    this.section = document.getElementById(id);
    this.canvas = this.section.querySelector("canvas");
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    const enlarge = this.section.querySelector(".enlarge");
    enlarge.addEventListener("click", () => (enlarge.ariaPressed = this.section.classList.toggle("enlarged")));
    this.canvas.addEventListener("pointermove", (event) => this.#point([event.offsetX, event.offsetY]));
    this.canvas.addEventListener("pointerleave", () => this.#point(null));
  }

  #point(pointer) {
    this.pointer = pointer;
    this.redrawSoon();
  }

  /** A scene is a layout and a picture. */
  show(scene) {
    const isNew = scene.layout !== this.scene?.layout;
    this.scene = scene;
    if (isNew) this.arrange(scene.layout);
    this.redraw();
  }

  /** Works out whatever depends on the layout alone. */
  arrange() {}

  /** The pointer's place in the scales' own values, if it is inside the plot. */
  pointed(x, y, pointer = this.pointer) {
    if (!pointer) return null;
    const [across, down] = pointer;
    const isInside = across >= x.start && across < x.end && down > y.end && down <= y.start;
    return isInside ? [x.value(across), y.value(down)] : null;
  }

  redrawSoon() {
    if (!this.#isDue) requestAnimationFrame(() => this.redraw());
    this.#isDue = true;
  }

  redraw() {
    this.#isDue = false;
    // Each edge lies on a whole pixel of the screen. Any other size would blur the text.
    const { left, right, top, bottom } = this.canvas.getBoundingClientRect();
    const onScreen = (at) => Math.round(at * devicePixelRatio);
    const [width, height] = [onScreen(right) - onScreen(left), onScreen(bottom) - onScreen(top)];
    [this.width, this.height] = [width, height].map((side) => side / devicePixelRatio);
    if (!this.scene || this.width < 130 || this.height < 60) return;
    if (width !== this.canvas.width || height !== this.canvas.height) Object.assign(this.canvas, { width, height });
    const context = this.canvas.getContext("2d");
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.width, this.height);
    context.font = ink.font;
    this.section.querySelector("footer").textContent = this.draw(context, this.scene);
  }
}
