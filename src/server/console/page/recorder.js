// Starts and stops recordings, and shows where each goes and whether it has failed.
//
// Record and Stop are two buttons, so that no repeated click or key can undo what the first one did.

import { element, setText } from "./elements.js";
import { count, counted } from "./numbers.js";

function folderByTime() {
  const stamp = new Date().toISOString().replace(/[-:]|\.\d+/g, "");
  return `recording-${stamp}`;
}

export class Recorder {
  /** The last recording's status, or null. */
  #recording = null;
  #isFailureDismissed = false;

  constructor(requests) {
    this.requests = requests;
    element("recorder").addEventListener("submit", (event) => this.#start(event));
    element("stop").addEventListener("click", () => requests.send("stop", "record/stop"));
    element("failure")
      .querySelector("button")
      .addEventListener("click", () => this.#dismissFailure());
  }

  async #start(event) {
    event.preventDefault();
    const out = element("folder").value.trim() || folderByTime();
    if (await this.requests.send("record", "record", { out })) element("folder").value = "";
  }

  #dismissFailure() {
    this.#isFailureDismissed = true;
    element("failure").hidden = true;
  }

  /** Whether the banner for a failed recording is showing. */
  get hasFailed() {
    return !element("failure").hidden;
  }

  show(status) {
    if (!status.recording) return;
    const { folder, running, written, dropped, error } = status.recording;
    if (!error || folder !== this.#recording?.folder) this.#isFailureDismissed = false;
    this.#recording = status.recording;

    const frames = counted(written, "frame");
    const verb = running ? "Recording:" : error ? "Failed:" : "Recorded:";
    setText("written", `${verb} ${frames}${dropped ? `, ${count(dropped)} dropped,` : ""} in`);
    setText("path", folder);
    element("recording").hidden = false;
    element("recording").classList.toggle("bad", Boolean(error || dropped));
    element("stop").classList.toggle("due", running);
    if (error) setText("failure-text", `The recording failed after ${frames}, and nothing is being recorded: ${error}`);
    element("failure").hidden = !error || this.#isFailureDismissed;
  }

  review(isLive) {
    const isRunning = this.#recording?.running ?? false;
    element("folder").disabled = isRunning;
    element("record").disabled = isRunning || !isLive;
    element("stop").disabled = !isRunning || !isLive;
  }
}
