/** Which upstream the panel shows: the one in the address, or else the one with new trouble. */

/** @import {Row} from "./health.js" */
import { find } from "./dom.js";

/** An upstream with no call for this long gives way to one whose trouble is going on now. */
const QUIET_SECONDS = 2;

/** While the reader is at one of these, a change of upstream would change what it acts on. */
const IN_USE = `dialog[open], #upstreams :focus, #detail:focus,
  #detail :is(button, select, [name=name]):is(:hover, :focus)`;

/** The upstreams that have been shown in their present trouble, so that two never take turns. */
const seen = new Set();

/** The name in `/#/NAME`. */
export function linkedName() {
  const name = location.hash.match(/^#\/(.+?)\/?$/)?.[1];
  try {
    return name && decodeURIComponent(name);
  } catch {
    return name;
  }
}

/**
 * The lowest is the most worth a look.
 * @param {Row} row
 */
function rank({ troubles, state, minute }) {
  if (!troubles.length) return minute ? 4 : 5;
  return (minute && minute.quiet_for < QUIET_SECONDS ? 0 : 2) + (state.tone === "bad" ? 0 : 1);
}

/**
 * @param {Row[]} rows The worst first.
 * @param {string | undefined} shown
 * @returns {string | undefined} It may be the name of an upstream that is not there.
 */
export function choose(rows, shown) {
  const linked = linkedName();
  if (linked || !rows.length) return linked;
  const current = rows.find(({ name }) => name === shown);
  if (shown && (!current || document.querySelector(IN_USE))) return shown;
  rows.filter(({ troubles }) => !troubles.length).forEach(({ name }) => seen.delete(name));
  const best = rows.filter(({ name }) => !seen.has(name)).sort((a, b) => rank(a) - rank(b)).at(0);
  const row = !current || (best && rank(best) < rank(current)) ? best ?? rows.at(0) : current;
  if (row?.troubles.length) seen.add(row.name);
  return row?.name;
}

/** The keyboard goes on from the panel, and on a phone it comes into view. */
export function reveal() {
  const panel = find(find("#missing").hidden ? "#detail" : "#missing");
  const [rows, row] = [find("#upstreams"), document.querySelector("[aria-current=true]")];
  if (row) {
    const [within, box] = [rows.getBoundingClientRect(), row.getBoundingClientRect()];
    if (box.top < within.top || box.bottom > within.bottom) rows.scrollTop += box.top - within.top;
  }
  panel.focus({ preventScroll: true });
  const { top } = panel.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) panel.scrollIntoView();
}
