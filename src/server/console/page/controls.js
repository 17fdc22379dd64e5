// The buttons that change the state, the Escape key and pokes. This also decides which controls are enabled.

import { element } from "./elements.js";
import { numberIn, stepByArrows, whyNoNumber } from "./fields.js";
import { Law } from "./law.js";
import { Recorder } from "./recorder.js";
import { Requests } from "./requests.js";
import { Upkeep } from "./upkeep.js";

/** The reason that nothing can be sent, for each state of the link that prevents sending. */
const BARRIERS = { refused: "this link does not have the loop's token", ended: "the loop has ended" };

export class Controls {
  #scene = null;
  /** Whether the state shown is the loop's present one. */
  #isLive = false;
  /** The reason that nothing can be sent, or null if requests can be sent. */
  #barrier = null;

  constructor(link) {
    this.requests = new Requests(link);
    this.law = new Law(this.requests);
    this.recorder = new Recorder(this.requests);
    this.upkeep = new Upkeep(this.requests);
    for (const button of document.querySelectorAll("[data-route]")) {
      button.addEventListener("click", () => this.requests.send(button.dataset.route, button.dataset.route));
    }
    element("open").addEventListener("click", () => this.#clickOpen());
    addEventListener("keydown", (event) => this.#press(event), { capture: true });
    element("clear").addEventListener("click", () => this.requests.send("clear the poke", "play"));
    element("save").addEventListener("click", () => this.requests.send("save", "save"));
    stepByArrows(element("amplitude"), 0.01);
  }

  /** Whether the page shows, and knows, that the mirror is held or parked. */
  get #isAtRest() {
    return this.#isLive && ["held", "parked"].includes(this.#scene.picture.status.state);
  }

  /** The Open button releases a held or parked mirror only if the page shows the operator that it is held or parked. */
  #clickOpen() {
    if (this.#isAtRest) this.requests.send("open", "open");
    else this.#openIfClosed();
  }

  /** Opens the loop only if it is closed. The loop decides that, because what the page last saw may be out of date. */
  async #openIfClosed() {
    const answer = await this.requests.send("open", "open", { if_closed: true });
    if (answer && answer.state !== "open") this.requests.warn(`The loop is not closed, so it stays ${answer.state}.`);
  }

  /** Escape opens a closed loop from anywhere, and never moves a mirror that is at rest. */
  #press(event) {
    if (event.key !== "Escape" || event.repeat) return;
    if (this.#barrier) this.requests.refuse("open", this.#barrier);
    else this.#openIfClosed();
    // A stray Space or Enter must not now press Close again, or apply half a number.
    document.activeElement.blur();
    this.law.revert();
    this.upkeep.revert();
  }

  poke(actuator, sign) {
    const field = element("amplitude");
    const amplitude = numberIn(field);
    if (this.#barrier) this.requests.refuse("poke", this.#barrier);
    else if (!this.#isLive) this.requests.refuse("poke", "the picture is out of date");
    else if (amplitude === null) this.requests.refuse("poke", whyNoNumber(field));
    else this.requests.send("poke", "poke", { actuator, amplitude: sign * amplitude });
  }

  show(scene) {
    const { layout, picture } = scene;
    // Each mirror has units of its own, so no amplitude is carried over to another.
    if (layout.rows.start !== this.#scene?.layout.rows.start)
      element("amplitude").value = layout.poke ? Number(layout.poke.toPrecision(2)) : "";
    this.#scene = scene;
    element("reset").classList.toggle("due", picture.status.trip !== null);
    element("clear").classList.toggle("due", picture.status.disturbed);
    this.law.show(picture.status);
    this.recorder.show(picture.status);
    this.upkeep.show(layout);
  }

  /**
   * Enables the controls that suit the link's state. Without a current picture, only those that cannot start a resting
   * mirror moving stay enabled.
   */
  review(link) {
    this.#isLive = link === "live" || link === "frameless";
    this.#barrier = BARRIERS[link] ?? (this.#scene?.layout.read_only ? "this loop can only be watched" : null);
    for (const id of ["switches", "settings", "upkeep"]) element(id).disabled = this.#barrier !== null;
    for (const button of document.querySelectorAll(".needs-data")) button.disabled = !this.#isLive;
    element("open").classList.toggle("releases", this.#isAtRest);
    this.law.review(this.#isLive);
    this.recorder.review(this.#isLive);
  }
}
