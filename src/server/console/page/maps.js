// The slopes at their sites, and the command at its actuators.

import { inShort, linear } from "./axes.js";
import { Cells, cross, diamond, flagged, ring, stroke } from "./cells.js";
import { ink } from "./colours.js";
import { Reach, count, counted, figure, largestSize } from "./numbers.js";
import { Plane } from "./plane.js";

/** With more sites across than this, arrows are too small to read. */
const MOST_ARROWS_ACROSS = 26;

/** Only a Shack-Hartmann's slopes have a unit. */
export const slopeUnit = (layout) => (layout.sensor === "shack-hartmann" ? "px" : "normalised");

function divergingBar(end, name, fullUnit) {
  const [factor, unit] = inShort(end, fullUnit);
  const scale = (...ends) => linear(-end / factor, end / factor, ...ends);
  return { colours: ink.diverging, label: `${name} (${unit})`, scale };
}

const divergingColour = (value, end) => ink.diverging.css(0.5 + value / end / 2);

export class Slopes extends Plane {
  #reach = new Reach();

  constructor() {
    super("slopes");
    this.choice = document.getElementById("slopes-as");
    this.choice.addEventListener("change", () => this.redraw());
  }

  arrange({ sensor, sites, format }) {
    const centre = ([x, y, width, height]) => [x + (width - 1) / 2, y + (height - 1) / 2];
    const firstPixel = ([pixel]) => [pixel % format.width, Math.floor(pixel / format.width)];
    const isFirst = !this.cells;
    this.cells = new Cells(sites.rows().map(sensor === "pyramid" ? firstPixel : centre));
    this.noun = { pyramid: "point", pixels: "pixel" }[sensor] ?? "window";
    // Such a sensor has one signal at each site, not two.
    this.choice.hidden = sensor === "pixels";
    this.section.querySelector("h2").textContent = this.choice.hidden ? "Signals" : "Slopes";
    if (isFirst)
      this.choice.value = sensor === "shack-hartmann" && this.cells.across <= MOST_ARROWS_ACROSS ? "arrows" : "x";
  }

  /** Draws the slopes as arrows. The arrow for a slope of `end` reaches the neighbouring site. */
  #drawArrows(context, xs, ys, end) {
    const arrows = this.cells.marks(this, xs.keys(), (path, x, y, radius, site) => {
      const [across, down] = [xs[site], -ys[site]].map((slope) => (slope / end) * 2 * radius);
      const head = Math.min(0.35, 4 / Math.hypot(across, down));
      path.moveTo(x, y);
      path.lineTo(x + across, y + down);
      for (const side of [-0.5, 0.5]) {
        path.moveTo(x + across, y + down);
        path.lineTo(x + across - head * (across + side * down), y + down - head * (down - side * across));
      }
    });
    this.cells.fill(context, this, () => ink.grid);
    stroke(context, arrows, ink.text, 1.1);
  }

  draw(context, { layout, picture: { slopes, dark, status } }) {
    if (!slopes) return "No frame has come yet";
    const [sites, unit, shown] = [this.cells.places.length, slopeUnit(layout), this.choice.value];
    const [xs, ys] = [slopes.subarray(0, sites), slopes.subarray(sites)];
    const end = this.#reach.fit(largestSize(slopes));
    const bar = shown === "arrows" ? null : divergingBar(end, ys.length ? `${shown} slope` : "signal", unit);
    const place = this.plot(context, { extent: this.cells.extent, labels: ["x (px)", "y (px)"], bar }, () => {
      if (bar) this.cells.fill(context, this, (site) => divergingColour((shown === "x" ? xs : ys)[site], end));
      else this.#drawArrows(context, xs, ys, end);
      if (ys.length) stroke(context, this.cells.marks(this, flagged(dark), cross), ink.alarm, 1.2);
    });
    if (!bar) this.drawKey(context, this.cells.pitch, end, unit);

    const site = this.cells.at(place);
    if (site === null) {
      const unlit = status.dark_sites ? ` · ${count(status.dark_sites)} without light` : "";
      return counted(sites, this.noun) + unlit;
    }
    if (!ys.length) return `${this.noun} ${site}: ${figure(xs[site])}`;
    const value = `x ${figure(xs[site])}, y ${figure(ys[site])}`;
    return `${this.noun} ${site}: ${dark[site] ? "no light" : `${value} ${unit}`}`;
  }
}

export class Mirror extends Plane {
  #reach = new Reach();

  /** `poke` gets an actuator's number and a sign. */
  constructor(poke) {
    super("mirror");
    this.poke = poke;
  }

  arrange({ positions, driven }) {
    this.cells = positions ? new Cells(positions.rows()) : Cells.inRows(driven.length);
    this.followers = flagged(driven.map((isDriven) => !isDriven));
  }

  clicked(place, event) {
    const actuator = this.cells.at(place);
    if (actuator !== null) this.poke(actuator, event.shiftKey ? -1 : 1);
  }

  #tell({ saturated, disturbed, amplitudes, held_back: heldBack }) {
    const atLimit = saturated.reduce((sum, flag) => sum + flag, 0);
    const key = document.getElementById("saturated");
    // A neighbour or stroke limit holds back actuators that are at no limit of their own.
    key.textContent = heldBack ? `${count(atLimit + heldBack)} at a limit` : `${count(atLimit)} saturated`;
    key.classList.toggle("bad", atLimit + heldBack > 0);
    let poked = disturbed.length ? `${count(disturbed.length)} disturbed` : "";
    if (disturbed.length === 1) poked = `${disturbed[0]} poked by ${figure(amplitudes[0], 2)}`;
    document.getElementById("poked").textContent = poked;
  }

  draw(context, { layout: { flat, driven, positions, read_only }, picture }) {
    const { command, saturated, disturbed } = picture;
    if (!command.length) return "No command has been seen yet";
    this.#tell(picture);
    const moved = command.map((value, actuator) => value - flat[actuator]);
    const end = this.#reach.fit(largestSize(moved));
    const labels = positions ? ["x (layout units)", "y (layout units)"] : ["column, in order of number", "row"];
    const bar = divergingBar(end, "command − flat", "mirror units");
    let actuator = null;
    this.plot(context, { extent: this.cells.extent, labels, bar }, () => {
      this.cells.fill(context, this, (cell) => divergingColour(moved[cell], end));
      stroke(context, this.cells.marks(this, this.followers, cross), ink.text);
      const diamonds = this.cells.marks(this, flagged(saturated), diamond);
      stroke(context, diamonds, "#000", 2);
      context.fillStyle = ink.saturated;
      context.fill(diamonds);
      if (disturbed.length === 1) stroke(context, this.cells.marks(this, disturbed, ring), ink.poked, 2.5);
      actuator = this.cells.at(this.pointed(this.x, this.y));
      if (actuator !== null) stroke(context, this.cells.marks(this, [actuator], ring), ink.text, 1.5);
    });

    this.canvas.classList.toggle("aims", actuator !== null && !read_only);
    if (actuator === null) {
      const [least, most] = [Math.min, Math.max].map((pick) =>
        figure(
          command.reduce((a, b) => pick(a, b)),
          2,
        ),
      );
      return `${counted(command.length, "actuator")} · ${least} to ${most}${read_only ? "" : " · click to poke"}`;
    }
    const notes = [saturated[actuator] && "saturated", !driven[actuator] && "dead or slaved"].filter(Boolean);
    return [`actuator ${actuator}: ${figure(command[actuator])}`, ...notes].join(" · ");
  }
}
