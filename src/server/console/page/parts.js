// The choice of one sensor and one mirror, for a rig that has several. The panels are shown only those two.
import { element, setText } from "./elements.js";
import { count } from "./numbers.js";

const numbered = (name, number) => (number ? `${name}.${number}` : name);
const cut = (values, { start, end }) => values?.subarray(start, end);

export class Parts {
  /** The layout that came last, and what has been made of it for the present choice. */
  #whole = null;
  #layout = null;

  constructor() {
    this.choices = ["sensors", "mirrors"].map((parts) => element(`which-${parts}`));
    this.choices.forEach((choice) => choice.addEventListener("change", () => (this.#whole = null)));
  }

  #offer(layout) {
    [layout.sensors, layout.mirrors].forEach((parts, kind) => {
      const choice = this.choices[kind];
      if (!choice.length) choice.append(...parts.map(({ name }) => new Option(name ?? "")));
      choice.hidden = parts.length < 2;
    });
  }

  /** The number that an actuator of the chosen mirror has among all. */
  among(actuator) {
    return this.#layout.rows.start + actuator;
  }

  /** Returns the scene as a rig with only the chosen sensor and mirror would give it. */
  narrow(scene) {
    const { layout, picture } = scene;
    if (layout !== this.#whole) {
      this.#offer(layout);
      [this.#whole, this.#layout] = [layout, null];
    }
    const [s, m] = this.choices.map((choice) => choice.selectedIndex);
    const [{ sensor, format, camera, columns, sites }, { rows, poke }] = [layout.sensors[s], layout.mirrors[m]];
    this.#layout ??= {
      ...layout,
      ...{ sensor, format, rows, poke },
      sites: layout[numbered("sites", s)],
      scene: layout[numbered("scene", s)],
      positions: layout[numbered("positions", m)],
      flat: cut(layout.flat, rows),
      driven: cut(layout.driven, rows),
    };
    const missing = (picture.status.sensors ?? []).filter(({ late, dark }) => late + dark > 0);
    const told = missing.map(({ name, late, dark }) => `${name}: ${count(late)} late, ${count(dark)} dark`);
    setText("missing", told.join(" · "));
    const isOwn = (_, at) => picture.disturbed[at] >= rows.start && picture.disturbed[at] < rows.end;
    const own = {
      pixels: picture[numbered("pixels", camera)],
      camera: picture.cameras?.[camera],
      slopes: cut(picture.slopes, columns),
      dark: cut(picture.dark, sites),
      command: cut(picture.command, rows),
      saturated: cut(picture.saturated, rows),
      disturbed: picture.disturbed.filter(isOwn).map((actuator) => actuator - rows.start),
      amplitudes: picture.amplitudes.filter(isOwn),
    };
    return { ...scene, layout: this.#layout, picture: { ...picture, ...own } };
  }
}
