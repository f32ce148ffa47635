/** Whether what the page shows is live. */

import { announce, find, write } from "./dom.js";
import { clock } from "./format.js";

/**
 * @param {"Live" | "Stale" | "Offline"} state
 * @param {string} problem
 */
function show(state, problem) {
  const tone = { Live: "good", Stale: "warn", Offline: "bad" }[state];
  announce(find("#lost"), problem, tone);
  write(find("#link"), state, tone);
  find("#main").classList.toggle("stale", state !== "Live");
  // A guard that is only slow may be the one that most needs a pause.
  find("#steer").ariaDisabled = String(state === "Offline");
  if (problem) document.title = `${state} · herdguard`;
}

/** @param {number | undefined} at When the figures on the page were read. */
const age = (at) => (at ? ` What is shown is from ${clock(at)}.` : "");

export const showLive = () => show("Live", "");

/** @param {number | undefined} at */
export function showStale(at) {
  if (find("#link").textContent === "Offline") return;
  show("Stale", `The guard is not answering.${age(at)} Still waiting…`);
}

/**
 * @param {Error} error
 * @param {number | undefined} at
 */
export function showOffline(error, at) {
  show("Offline", `Connection lost: ${error.message}.${age(at)} Trying again…`);
}
