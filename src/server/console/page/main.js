// Joins the link, the panels and the controls.

import { Latency, Modes, Residual, Spectrum } from "./charts.js";
import { setTheme } from "./colours.js";
import { Controls } from "./controls.js";
import { dropSecondClicks } from "./elements.js";
import { Camera, Scene, Star } from "./images.js";
import { Link } from "./link.js";
import { Mirror, Slopes } from "./maps.js";
import { Parts } from "./parts.js";
import { Status } from "./status.js";

const REVIEW_MS = 250;

const link = new Link(show);
const status = new Status();
const controls = new Controls(link);
const parts = new Parts();
const mirror = new Mirror((actuator, sign) => controls.poke(parts.among(actuator), sign));
const modes = new Modes((mode) => (link.mode = mode));
const images = [new Camera(), new Scene(), new Star()];
const panels = [...images, new Slopes(), mirror, new Residual(), modes, new Spectrum(), new Latency()];

function review() {
  controls.review(status.review(link.state, controls.recorder.hasFailed));
}

function show(whole) {
  const scene = parts.narrow(whole);
  status.show(scene);
  controls.show(scene);
  review();
  if (!document.hidden) panels.forEach((panel) => panel.show(scene));
}

// The page follows the system's theme until one is chosen. The choice is kept in a cookie, because each run has a port
// of its own, and only a cookie is shared among ports.
const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  setTheme(/strehl-theme=(light|dark)/.exec(document.cookie)?.[1] ?? (prefersDark.matches ? "dark" : "light"));
  panels.forEach((panel) => panel.redraw());
}

prefersDark.addEventListener("change", applyTheme);
document.getElementById("theme").addEventListener("click", () => {
  const other = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  document.cookie = `strehl-theme=${other}; max-age=31536000; samesite=strict`;
  applyTheme();
});

dropSecondClicks();
applyTheme();
review();
setInterval(review, REVIEW_MS);
