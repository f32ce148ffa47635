/** Says how a pause or a resume went, where it is in view wherever the page is scrolled to. */

/** @import {Status} from "./api.js" */
import { find, writeProse } from "./dom.js";

/** Long enough to read it, even if its cause has gone at once. */
const LEAST_MS = 5000;

/** @type {{at: number, isOver: (status: Status) => boolean} | undefined} */
let current;

/**
 * @param {string} text
 * @param {string} tone
 * @param {(status: Status) => boolean} isOver Whether its cause has gone, by a later status.
 */
export function notify(text, tone, isOver) {
  current = { at: performance.now(), isOver };
  Object.assign(find("#notice"), { hidden: false }).dataset.tone = tone;
  writeProse(find("#notice p"), text);
}

export function dismiss() {
  current = undefined;
  find("#notice").hidden = true;
}

/** @param {Status} status */
export function reviewNotice(status) {
  if (current && performance.now() - current.at > LEAST_MS && current.isOver(status)) dismiss();
}
