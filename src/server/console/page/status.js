// Shows the loop's state and counts, and whether they are still current.

import { element, setText } from "./elements.js";
import { count, figure } from "./numbers.js";

const STALE_S = 2;
const RATE_OVER_S = 3;

const nowS = () => performance.now() / 1000;

/** The advice that is shown when no picture comes. */
const WITHOUT_PICTURES =
  "This page keeps trying. Check the network and any tunnel, and run “strehl ctl status” on the loop's machine. " +
  "A killed loop does not park the mirror, which stays at its last command: " +
  "start the loop again, open its new link, and press Park.";

/** What a tripped loop that can close again by itself is doing. */
const RESUMING = {
  waiting: "The loop waits for the light, and will close by itself. Esc, Park or Reset ends the waiting.",
  "given-up": "The loop has given up closing by itself. Mend the cause, then Reset.",
};

function describeEstimate({ r0_m, tau0_ms, residual_nm, strehl_estimate, wavelength_nm, budget_nm, doubt }) {
  const parts = Object.entries(budget_nm).map(([part, nm]) => `${part} ${nm.toFixed(0)}`);
  const figures = [
    `Estimated: r0 ${(100 * r0_m).toFixed(1)} cm`,
    tau0_ms && `tau0 ${tau0_ms.toFixed(1)} ms`,
    `residual ${residual_nm.toFixed(0)} nm (${parts.join(", ")})`,
    `Strehl ${strehl_estimate.toFixed(2)} at ${wavelength_nm} nm`,
    doubt,
  ];
  return figures.filter(Boolean).join(" · ");
}

export class Status {
  #scene = null;
  /** When the last picture came, and when the count of frames last rose. */
  #pictureS = 0;
  #frameS = 0;
  /** The times and counts of the last seconds' pictures. */
  #recent = [];

  show(scene) {
    const { counts, takeovers, latency_us, camera_counts, estimate } = scene.picture.status;
    // Once the line has appeared it stays, so that the controls and the maps do not jump when the loop opens.
    if (estimate) element("estimate").hidden = false;
    setText("estimate", estimate ? describeEstimate(estimate) : "Estimated: nothing, until the loop has been closed for a moment");
    this.#pictureS = nowS();
    if (counts.offered !== this.#scene?.picture.status.counts.offered) this.#frameS = this.#pictureS;
    this.#scene = scene;
    this.#recent = [
      ...this.#recent.filter(({ at }) => at > this.#pictureS - RATE_OVER_S),
      { at: this.#pictureS, counts },
    ];

    const [earlier] = this.#recent;
    const spanS = this.#pictureS - earlier.at;
    setText("rate", spanS > 1 ? `${figure((counts.offered - earlier.counts.offered) / spanS)} Hz` : "");
    for (const name of ["offered", "on_time", "late", "skipped", "torn"]) setText(name, count(counts[name]));
    for (const name of ["late", "skipped", "torn"])
      element(name).classList.toggle("bad", counts[name] > earlier.counts[name]);
    setText("takeovers", count(takeovers));
    const counted = Object.entries(camera_counts).filter(([, value]) => value > 0);
    setText("driver", counted.map(([name, value]) => `${name.replaceAll("_", " ")} ${count(value)}`).join(", "));
    for (const name of ["p50", "p99", "p999", "max"]) {
      setText(name, latency_us.max > 0 ? figure(latency_us[name]) : "–");
      element(name).classList.toggle("bad", scene.layout.paced && latency_us[name] > scene.layout.deadline_us);
    }
  }

  /** Decides what to show: a `word` for the state, a `notice`, `advice`, and a `stamp` across what is out of date. */
  #judge(linkState) {
    const ago = (then) => `${Math.floor(nowS() - then)} s`;
    if (linkState === "refused") {
      const advice = "Each run has a link of its own: “strehl ctl console” prints it.";
      return {
        link: "refused",
        word: "no access",
        notice: "This link does not have the loop's token",
        advice,
        stamp: "No access",
      };
    }
    if (!this.#scene && linkState !== "lost")
      return { link: "connecting", word: "connecting", notice: "", advice: "", isCalm: true };
    const { layout, picture } = this.#scene ?? {};
    const trip = picture?.status.trip && `Tripped at frame ${count(picture.status.trip.frame)}: ${picture.trip_reason}`;
    if (picture?.ended) {
      const advice = "Its terminal says how the mirror was left.";
      return {
        link: "ended",
        word: "ended",
        notice: trip || "The loop has ended",
        advice,
        stamp: "The loop has ended",
        isCalm: !trip,
      };
    }
    if (linkState === "lost" || nowS() - this.#pictureS > STALE_S) {
      const [link, word, what] =
        linkState === "lost" ? ["lost", "no link", "Connection lost"] : ["stale", "stale", "Stale"];
      const last = picture ? `The loop was ${picture.status.state}, and may still be running. ` : "";
      const stamp = picture ? `${what}: no data for ${ago(this.#pictureS)}` : what;
      return { link, word, notice: `${what}: the loop's state is unknown`, advice: last + WITHOUT_PICTURES, stamp };
    }

    const { state, camera, mirror, engine, device_error, resuming } = picture.status;
    const verdict = {
      link: "live",
      word: state,
      notice: trip || `${layout.read_only ? "Read-only while it is measured: " : ""}${layout.rig}`,
      advice: `camera: ${camera} · mirror: ${mirror} · engine: ${engine} · law: ${picture.law}${layout.paced ? "" : " · in lockstep"}`,
      isCalm: !trip,
    };
    if (trip)
      verdict.advice = device_error ?? RESUMING[resuming] ?? "Mend the cause, then Reset: the loop comes back open, at the flat.";
    else if (device_error) verdict.advice = `${device_error} · ${verdict.advice}`;
    if (this.#pictureS - this.#frameS < STALE_S + 2 / layout.rate_hz) return verdict;
    return {
      ...verdict,
      link: "frameless",
      notice: trip || `No frames are coming: ${layout.rig}`,
      stamp: `No frames for ${ago(this.#frameS)}`,
      isCalm: false,
    };
  }

  /** Brings the top of the page up to date. Returns the state of the link, as `#judge` names it. */
  review(linkState, hasRecordingFailed) {
    const { link, word, notice, advice, stamp = "", isCalm = false } = this.#judge(linkState);
    Object.assign(document.body.dataset, { link, state: word });
    document.body.classList.toggle("alarm", !isCalm);
    Object.entries({ state: word, notice, advice, stamp }).forEach(([id, text]) => setText(id, text));
    element("stamp").hidden = !stamp;
    const title = [word, hasRecordingFailed && "recording failed", this.#scene?.layout.rig ?? "strehl"];
    document.title = `${isCalm && !hasRecordingFailed ? "" : "⚠ "}${title.filter(Boolean).join(" · ")}`;
    return link;
  }
}
