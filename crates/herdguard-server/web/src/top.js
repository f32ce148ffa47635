/** The heaviest callers, tenants and jobs. */

/** @import {Pause, Status, Top, TopRow} from "./api.js" */
import { announce, find, list, write } from "./dom.js";
import { count, duration, money } from "./format.js";
import { offer } from "./pauses.js";

/** @param {string} name */
const checked = (name) => /** @type {HTMLInputElement} */ (find(`[name=${name}]:checked`)).value;

/**
 * What the reader has chosen to see.
 * @param {string | undefined} chosen The upstream that the page shows.
 */
export function topQuery(chosen) {
  const upstream = checked("top-scope") === "all" ? null : chosen ?? null;
  return { upstream, by: checked("top-by") };
}

/** @param {TopRow} row */
const titleOf = ({ name, peer, user_agent }) =>
  name ?? (user_agent ? `${peer} (${user_agent})` : peer ?? "");

/**
 * @param {HTMLElement} item
 * @param {TopRow} row
 * @param {Pause?} pause What its button acts on. An unnamed caller cannot be paused.
 * @param {Pause[]} pauses
 */
function fill(item, row, pause, pauses) {
  const spend = Object.entries(row.spend).map(([currency, amount]) => money(amount, currency));
  write(find(".who", item), titleOf(row));
  write(find(".calls", item), count(row.calls));
  write(find(".failures", item), count(row.failures));
  write(find(".refusals", item), count(row.refusals));
  write(find(".cost", item), spend.join(" + ") || "–");
  const own = pauses.filter(({ kind, name }) => kind === pause?.kind && name === pause.name);
  const isPaused = own.some(({ upstream }) => upstream === null || upstream === pause?.upstream);
  const isPartly = own.length > 0 && !pause?.upstream;
  const state = !pause ? "Unnamed" : isPaused ? "Paused" : isPartly ? "Partly paused" : "";
  announce(find(".badge", item), state, pause ? "warn" : "idle");
  find("button", item).hidden = !pause;
  if (pause) offer(find("button", item), pause, isPaused ? "resume" : "pause");
}

/**
 * @param {Top} top
 * @param {Status} status
 * @param {string | undefined} chosen
 */
export function showTop(top, { pauses }, chosen) {
  find("#top-scope").hidden = !chosen;
  write(find("#top-chosen"), chosen ?? "");
  const groups = Object.entries({ caller: top.callers, tenant: top.tenants, job: top.jobs });
  for (const [kind, rows] of groups) {
    const table = find(`#top-${kind}s`);
    table.hidden = !rows.length;
    table.dataset.by = top.by;
    /** @param {TopRow} row */
    const keyOf = (row) => JSON.stringify([row.name, row.peer, row.user_agent]);
    list(find("tbody", table), "#top-row", rows, keyOf, (item, row) => {
      const { name } = row;
      fill(item, row, name === null ? null : { kind, name, upstream: top.upstream }, pauses);
    });
  }
  const [calls, spend] = [top.window_seconds, top.spend_window_seconds].map(duration);
  const short = top.approximate ? " There were too many names, so a figure may be short." : "";
  const spans = `Calls are of the last ${calls} and spend of the last ${spend}, on this instance.`;
  write(find("#top-note"), top.callers.length ? spans + short : `No call in the last ${calls}.`);
}
