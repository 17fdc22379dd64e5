// Sends requests to the control API, and shows what became of each.

import { element } from "./elements.js";
import { count } from "./numbers.js";

const REFUSAL_MS = 12000;
const UNANSWERED_MS = 2000;

function outcomeOf({ saved, verdict, frame }) {
  if (saved) return saved.keys.length ? `revision ${saved.revision}` : "nothing new";
  return verdict ?? `frame ${count(frame)}`;
}

export class Requests {
  /** Routes that have not answered yet. */
  #waiting = new Set();
  #dismissal = null;

  constructor(link) {
    this.link = link;
    element("refusal")
      .querySelector("button")
      .addEventListener("click", () => this.#complain(""));
  }

  #complain(text) {
    element("refusal").hidden = !text;
    element("refusal").firstChild.textContent = text;
    clearTimeout(this.#dismissal);
  }

  /** Shows a message for a while. */
  warn(text) {
    this.#complain(text);
    this.#dismissal = setTimeout(() => this.#complain(""), REFUSAL_MS);
  }

  refuse(name, why) {
    this.warn(`Cannot ${name}: ${why}`);
  }

  /** Returns the loop's answer, or null if the request was refused. */
  async send(name, route, body) {
    // A browser has few connections to a server, and some must stay free for opening the loop and for parking.
    const isUrgent = route === "open" || (route === "park" && !this.#waiting.has(route));
    if (!isUrgent && (this.#waiting.has(route) || this.#waiting.size >= 3)) {
      this.refuse(name, "the loop has not answered the last request yet");
      return null;
    }
    if (route !== "open") this.#waiting.add(route);
    const remind = () => this.#complain(`No answer yet to: ${name}`);
    // A step of the calibration takes seconds, and says by itself that it is under way.
    const reminder = route === "calibrate" ? null : setTimeout(remind, UNANSWERED_MS);
    try {
      const answer = await this.link.post(route, body);
      // An answer with a warning is no plain success: the mirror may not have done what was asked.
      element("answer").textContent = answer.warning ? "" : `${name}: ${outcomeOf(answer)}`;
      this.warn(answer.warning ? `Warning: ${answer.warning}` : "");
      return answer;
    } catch (error) {
      this.refuse(name, error.message);
      return null;
    } finally {
      clearTimeout(reminder);
      this.#waiting.delete(route);
    }
  }
}
