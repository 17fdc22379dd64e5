// Buttons, fields and keys. Each is one request to the control API, which does all the checking.

import { count } from "./numbers.js";

const REFUSAL_MS = 12000;
const UNANSWERED_MS = 2000;
const element = (id) => document.getElementById(id);

function folderByTime() {
  const stamp = new Date().toISOString().replace(/[-:]|\.\d+/g, "");
  return `recording-${stamp}`;
}

export class Controls {
  #status = null;
  #isLive = false;
  #isReadOnly = false;
  /** Routes that have not answered yet. */
  #waiting = new Set();
  #dismissal = null;

  constructor(link) {
    this.link = link;
    for (const button of document.querySelectorAll("[data-route]")) {
      button.addEventListener("click", () => this.#send(button.dataset.route, button.dataset.route));
    }
    addEventListener("keydown", (event) => this.#press(event), { capture: true });
    element("law").addEventListener("input", ({ target }) => target.classList.add("edited"));
    element("law").addEventListener("submit", (event) => this.#setLaw(event));
    element("clear").addEventListener("click", () => this.#send("clear", "play"));
    element("recorder").addEventListener("submit", (event) => this.#record(event));
    element("refusal")
      .querySelector("button")
      .addEventListener("click", () => this.#complain(""));
  }

  #complain(text) {
    element("refusal").hidden = !text;
    element("refusal").firstChild.textContent = text;
    clearTimeout(this.#dismissal);
  }

  #refuse(name, why) {
    this.#complain(`Cannot ${name}: ${why}`);
    this.#dismissal = setTimeout(() => this.#complain(""), REFUSAL_MS);
  }

  /** Returns whether it was done. */
  async #send(name, route, body) {
    // A browser has few connections to a server, and one must stay free for opening the loop.
    if (route !== "open" && (this.#waiting.has(route) || this.#waiting.size >= 3)) {
      this.#refuse(name, "the loop has not answered the last request yet");
      return false;
    }
    if (route !== "open") this.#waiting.add(route);
    const warning = setTimeout(() => this.#complain(`No answer yet to: ${name}`), UNANSWERED_MS);
    try {
      const { frame } = await this.link.post(route, body);
      element("answer").textContent = `${name}: frame ${count(frame)}`;
      this.#complain("");
      return true;
    } catch (error) {
      this.#refuse(name, error.message);
      return false;
    } finally {
      clearTimeout(warning);
      this.#waiting.delete(route);
    }
  }

  /** Escape opens the loop from anywhere. It leaves a parked mirror alone, which opening would move. */
  #press(event) {
    if (event.key !== "Escape" || event.repeat || this.#isReadOnly) return;
    // A stray Space or Enter must not now press Close again, or apply half a number.
    document.activeElement.blur();
    for (const name of ["gain", "leak"]) element(name).classList.remove("edited");
    if (!this.#isLive || this.#status.state !== "parked") this.#send("open", "open");
  }

  async #setLaw(event) {
    event.preventDefault();
    const edited = [...element("law").querySelectorAll(".edited")];
    const blank = edited.find((field) => !Number.isFinite(field.valueAsNumber));
    if (blank) return this.#refuse("set", `the ${blank.id} must be a number`);
    const values = Object.fromEntries(edited.map((field) => [`control.${field.id}`, field.valueAsNumber]));
    if (edited.length && (await this.#send("set", "set", values))) {
      const isAsSent = (field) => field.valueAsNumber === values[`control.${field.id}`];
      edited.filter(isAsSent).forEach((field) => field.classList.remove("edited"));
    }
  }

  poke(actuator, sign) {
    if (this.#isReadOnly) return;
    const amplitude = sign * element("amplitude").valueAsNumber;
    if (!this.#isLive) this.#refuse("poke", "the picture is out of date");
    else if (!Number.isFinite(amplitude)) this.#refuse("poke", "first give an amplitude, in the mirror's units");
    else this.#send("poke", "poke", { actuator, amplitude });
  }

  async #record(event) {
    event.preventDefault();
    if (this.#status.recording?.running) await this.#send("stop", "record/stop");
    else if (await this.#send("record", "record", { out: element("folder").value.trim() || folderByTime() })) {
      element("folder").value = "";
    }
  }

  show({ layout, picture: { status, disturbed } }) {
    if (!this.#status && layout.poke) element("amplitude").value = Number(layout.poke.toPrecision(2));
    [this.#status, this.#isReadOnly] = [status, layout.read_only];
    for (const name of ["gain", "leak"]) {
      const field = element(name);
      if (!field.classList.contains("edited") && field.valueAsNumber !== status[name]) field.value = status[name];
    }
    element("reset").classList.toggle("due", status.trip !== null);
    element("clear").classList.toggle("due", disturbed.length > 0);
    this.#showRecording(status.recording);
  }

  #showRecording(recording) {
    if (!recording) return;
    const { folder, running, written, dropped, error } = recording;
    const [button, line] = [element("record"), element("recording")];
    if (button.classList.contains("due") !== running) button.textContent = running ? "Stop" : "Record";
    button.classList.toggle("due", running);
    element("folder").disabled = running;
    const facts = [error, `${count(written)} frames`, dropped && `${count(dropped)} dropped`].filter(Boolean);
    line.textContent = line.title = `${facts.join(", ")} in ${folder}`;
    line.classList.toggle("bad", Boolean(error || dropped));
  }

  /** Without a present picture, only what makes the loop do less stays in reach. */
  review(isLive) {
    this.#isLive = isLive;
    element("switches").disabled = element("settings").disabled = this.#isReadOnly;
    document.querySelectorAll(".needs-data").forEach((button) => (button.disabled = !isLive));
  }
}
