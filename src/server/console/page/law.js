// The gain and the leak. A field shows the loop's value unless it is being edited.

import { element, setText } from "./elements.js";
import { numberIn, stepByArrows, whyNoNumber } from "./fields.js";
import { figure } from "./numbers.js";

const STEPS = { gain: 0.01, leak: 0.001 };

export class Law {
  #fields = Object.keys(STEPS).map(element);
  #status = null;
  /** The values that wait for the operator's confirmation, or null. */
  #doubted = null;
  /**
   * The fields whose edit the loop has accepted. Each keeps its edit until a picture has the new value too, because an
   * older picture would otherwise undo it.
   */
  #applied = new Set();

  constructor(requests) {
    this.requests = requests;
    for (const field of this.#fields) {
      stepByArrows(field, STEPS[field.id]);
      field.addEventListener("input", () => {
        field.classList.add("edited");
        this.#applied.delete(field);
        this.#withdrawQuestion();
      });
    }
    element("law").addEventListener("submit", (event) => this.#submit(event));
    element("confirm").addEventListener("click", () => this.#apply(this.#doubted));
    element("cancel").addEventListener("click", () => this.revert());
  }

  /** Returns a warning about a gain, if the gain is dangerous. */
  #danger(gain) {
    if (gain < 0) return `A gain of ${gain} is negative. Unless the matrix has the opposite sign, the loop runs away.`;
    const limit = this.#status.gain_limit;
    if (gain > limit) return `A gain of ${gain} is past ${figure(limit)}, above which this loop can oscillate.`;
    return "";
  }

  #submit(event) {
    event.preventDefault();
    const edited = this.#fields.filter((field) => field.classList.contains("edited"));
    if (!edited.length) return;
    const unreadable = edited.find((field) => numberIn(field) === null);
    if (unreadable) {
      this.requests.refuse("set", whyNoNumber(unreadable));
      this.revert();
      return;
    }
    const values = Object.fromEntries(edited.map((field) => [field.id, numberIn(field)]));
    const danger = "gain" in values && this.#danger(values.gain);
    if (danger) this.#ask(danger, values);
    else this.#apply(values);
  }

  /**
   * Asks for confirmation. The question takes no focus, so that a second Enter cannot answer it, and it blocks no other
   * button.
   */
  #ask(danger, values) {
    this.#doubted = values;
    setText("danger", danger);
    setText("confirm", `Apply ${describe(values)} anyway`);
    element("question").hidden = false;
  }

  #withdrawQuestion() {
    this.#doubted = null;
    element("question").hidden = true;
  }

  async #apply(values) {
    this.#withdrawQuestion();
    const body = Object.fromEntries(Object.entries(values).map(([name, value]) => [`control.${name}`, value]));
    const answer = await this.requests.send(`set ${describe(values)}`, "set", body);
    // A field that has been edited again meanwhile keeps its edit.
    const asSent = this.#fields.filter((field) => numberIn(field) === values[field.id] && !this.#doubted);
    for (const field of asSent) {
      if (answer) this.#applied.add(field);
      else field.classList.remove("edited");
    }
    this.show(this.#status);
  }

  /** Drops every edit that has not been sent. */
  revert() {
    this.#withdrawQuestion();
    for (const field of this.#fields) field.classList.remove("edited");
    if (this.#status) this.show(this.#status);
  }

  show(status) {
    this.#status = status;
    for (const field of this.#fields) {
      if (numberIn(field) === status[field.id] && this.#applied.delete(field)) field.classList.remove("edited");
      const present = String(status[field.id]);
      if (!field.classList.contains("edited") && field.value !== present) field.value = present;
      setText(`${field.id}-now`, `now ${present}`);
    }
    element("gain").title = this.#danger(status.gain);
    element("gain").classList.toggle("bad", element("gain").title !== "");
  }

  /**
   * Withdraws an open question when the pictures are no longer current, because it was about the loop as it was then.
   */
  review(isLive) {
    if (!isLive && this.#doubted) this.revert();
  }
}

function describe(values) {
  return Object.entries(values)
    .map(([name, value]) => `${name} ${value}`)
    .join(" and ");
}
