/** The limits that the guard has learned from the chosen upstream. */

/** @import {Learned} from "./api.js" */
import { find, list, write, writeProse } from "./dom.js";
import { count, duration } from "./format.js";

const MOST_ROWS = 20;

const UNITS = new Map([["concurrency", " at once"], ["tokens", " tokens/s"]]);

/** @param {Learned} learned */
function spell({ limit, measure }) {
  const figure = count(limit >= 100 ? Math.round(limit) : Math.round(limit * 10) / 10);
  return figure + (UNITS.get(measure) ?? "/s");
}

/** @param {Learned[]} limits */
export function showLearned(limits) {
  const rows = limits.slice(0, MOST_ROWS).map((learned, index) => ({ learned, key: `${index}` }));
  find("#learned").hidden = !rows.length;
  list(find("#learned tbody"), "#learned-row", rows, ({ key }) => key, (row, { learned }) => {
    const { route, host, calls, why, on_trial, age_seconds } = learned;
    write(find("code", row), calls);
    write(find(".place", row), [route && `Route ${route}`, host].filter(Boolean).join(", "));
    writeProse(find(".why", row), why[0].toUpperCase() + why.slice(1));
    write(find(".limit", row), spell(learned) + (on_trial ? ", on trial" : ""));
    write(find(".age", row), duration(age_seconds));
  });
  const more = limits.length - rows.length;
  write(find("#learned-note"), more ? `${count(more)} more are not listed.` : "");
}
