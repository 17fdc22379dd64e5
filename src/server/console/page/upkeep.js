// The row of controls that keep a loop well through a night: moving the sites, offsets by mode, and calibrating.

import { element, setText } from "./elements.js";
import { numberIn, whyNoNumber } from "./fields.js";

/** What the operator must arrange before each step. A simulated bench switches its own light. */
const PREPARATIONS = {
  dark: "Open the loop and close the shutter first.",
  image: "Opens the loop. The star or the lamp will do.",
  reference: "Opens the loop. Switch to the lamp first.",
  check: "Opens the loop and pokes the mirror. Switch to the lamp first.",
};

export class Upkeep {
  #sensor = null;
  #isCalibrating = false;

  constructor(requests) {
    this.requests = requests;
    element("more").addEventListener("click", () => this.#toggle());
    for (const [id, submit] of Object.entries({ move: this.#move, offset: this.#offset, calibrate: this.#calibrate })) {
      element(id).addEventListener("submit", (event) => {
        event.preventDefault();
        submit.call(this);
      });
    }
    element("clear-offset").addEventListener("click", () => requests.send("clear the offset", "offset"));
    element("step").addEventListener("change", () => this.#showPreparation());
    this.#showPreparation();
  }

  #toggle() {
    element("upkeep").hidden = !element("upkeep").hidden;
    element("more").ariaExpanded = !element("upkeep").hidden;
  }

  #showPreparation() {
    setText("preparation", PREPARATIONS[element("step").value]);
  }

  /**
   * Sends the fields' numbers in a body that `bodyOf` makes. Both a move and an offset add to what is in force, so the
   * fields are then cleared, and a second Enter cannot double the change.
   */
  async #add(route, ids, bodyOf) {
    const fields = ids.map(element);
    const unreadable = fields.find((field) => numberIn(field) === null);
    if (unreadable) return this.requests.refuse(route, whyNoNumber(unreadable));
    if (await this.requests.send(route, route, bodyOf(fields.map(numberIn)))) {
      for (const field of fields) field.value = field.defaultValue;
    }
  }

  #move() {
    this.#add("move", ["dx", "dy"], (shift_px) => ({ shift_px }));
  }

  #offset() {
    const [mode, raw] = [element("mode").value, element("unit").value !== "nm"];
    this.#add("offset", ["amount"], ([amount]) => ({ amounts: { [mode]: amount }, raw, add: true }));
  }

  async #calibrate() {
    if (this.#isCalibrating) return this.requests.refuse("calibrate", "the last step has not ended yet");
    const chosen = element("step").value;
    const step = chosen !== "image" ? chosen : this.#sensor === "pyramid" ? "pupils" : "spots";
    this.#isCalibrating = true;
    this.#showOutcome(`${step}: measuring`);
    const answer = await this.requests.send(`calibrate ${step}`, "calibrate", { step });
    this.#isCalibrating = false;
    if (!answer) return this.#showOutcome("");
    const { verdict, reasons, notes, revision } = answer;
    const isKept = verdict === "good" && step !== "check";
    const head = `${step}: ${verdict}${isKept ? `, revision ${revision}` : ""}`;
    this.#showOutcome([head, ...reasons, ...notes].join(" · "), verdict !== "good");
  }

  #showOutcome(text, isBad = false) {
    setText("outcome", text);
    element("outcome").classList.toggle("bad", isBad);
  }

  show(layout) {
    this.#sensor = layout.sensor;
    setText("sites-name", layout.sensor === "pyramid" ? "pupils" : "windows");
  }

  /** Drops every edit that has not been sent. */
  revert() {
    for (const field of element("upkeep").querySelectorAll("input")) field.value = field.defaultValue;
  }
}
