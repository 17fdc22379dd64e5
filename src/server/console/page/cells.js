// Cells are items that have places in a plane, such as actuators or windows. They need not lie on a lattice.

const SAMPLE = 48;

export class Cells {
  /** `places` are pairs of x and y. */
  constructor(places) {
    this.places = places;
    this.pitch = pitchOf(places);
    const isWhole = (steps) => Math.abs(steps - Math.round(steps)) < 0.02;
    this.isGrid = places.every((place) => place.every((at, axis) => isWhole((at - places[0][axis]) / this.pitch)));
    this.extent = [0, 1].flatMap((axis) => {
      const along = places.map((place) => place[axis]);
      const [least, most] = [Math.min, Math.max].map((pick) => along.reduce((a, b) => pick(a, b)));
      return [least - 0.6 * this.pitch, most + 0.6 * this.pitch];
    });
    this.across = (this.extent[1] - this.extent[0]) / this.pitch;
  }

  /** Lays cells out in rows, in the order of their numbers. */
  static inRows(length) {
    const columns = Math.ceil(Math.sqrt(length));
    return new Cells(Array.from({ length }, (_, cell) => [cell % columns, Math.floor(cell / columns)]));
  }

  /** Returns the number of the cell at a place, or null if there is none. */
  at(place) {
    if (!place) return null;
    let [nearest, reach] = [null, (this.isGrid ? 0.5 : 0.6) * this.pitch];
    const measure = this.isGrid ? Math.max : Math.hypot;
    this.places.forEach(([x, y], cell) => {
      const distance = measure(Math.abs(x - place[0]), Math.abs(y - place[1]));
      if (distance <= reach) [nearest, reach] = [cell, distance];
    });
    return nearest;
  }

  /** Fills each cell: squares on a square grid, and discs otherwise. */
  fill(context, { x, y, unit }, colourOf) {
    const half = (this.pitch * unit) / 2;
    const gap = half > 4 ? 1 : 0;
    const sharp = (at) => Math.round(at * devicePixelRatio) / devicePixelRatio;
    this.places.forEach((place, cell) => {
      const [across, down] = [x.place(place[0]), y.place(place[1])];
      context.fillStyle = colourOf(cell);
      if (this.isGrid) {
        const [left, top] = [sharp(across - half), sharp(down - half)];
        context.fillRect(left, top, sharp(across + half + 0.01) - left - gap, sharp(down + half + 0.01) - top - gap);
      } else {
        context.beginPath();
        context.arc(across, down, Math.max(half, 0.7), 0, 2 * Math.PI);
        context.fill();
      }
    });
  }

  /**
   * Returns one path with a mark on each of `cells`. `trace` adds each mark, given the path and the cell's centre and
   * radius on the canvas.
   */
  marks({ x, y, unit }, cells, trace) {
    const path = new Path2D();
    for (const cell of cells) {
      trace(path, x.place(this.places[cell][0]), y.place(this.places[cell][1]), (this.pitch * unit) / 2, cell);
    }
    return path;
  }
}

/** Returns the median distance to the nearest neighbour, over a sample of the places. */
function pitchOf(places) {
  const sample = places.filter((_, cell) => cell % Math.ceil(places.length / SAMPLE) === 0);
  const nearest = ([x, y]) =>
    places.reduce((least, other) => Math.min(least, Math.hypot(other[0] - x, other[1] - y) || Infinity), Infinity);
  const distances = sample
    .map(nearest)
    .filter(Number.isFinite)
    .sort((a, b) => a - b);
  return distances[distances.length >> 1] ?? 1;
}

/** Returns the indices of the flags that are set. */
export const flagged = (flags) => [...flags.keys()].filter((index) => flags[index]);

export function ring(path, x, y, radius) {
  const outer = Math.max(radius + 1, 5);
  path.moveTo(x + outer, y);
  path.arc(x, y, outer, 0, 2 * Math.PI);
}

export function cross(path, x, y, radius) {
  const arm = Math.max(0.55 * radius, 1.2);
  for (const side of [-arm, arm]) {
    path.moveTo(x - arm, y - side);
    path.lineTo(x + arm, y + side);
  }
}

export function diamond(path, x, y, radius) {
  const tip = Math.max(0.8 * radius, 2.5);
  path.moveTo(x - tip, y);
  path.lineTo(x, y - tip);
  path.lineTo(x + tip, y);
  path.lineTo(x, y + tip);
  path.lineTo(x - tip, y);
}

export function stroke(context, path, colour, width = 1) {
  Object.assign(context, { strokeStyle: colour, lineWidth: width, lineCap: "round", lineJoin: "round" });
  context.stroke(path);
}
