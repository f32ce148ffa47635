/** The answers that the cache and the fallbacks gave in the chosen upstream's place. */

/** @import {Upstream} from "./api.js" */
import { find, linkTo, list, write } from "./dom.js";
import { bytes, count } from "./format.js";

/** @param {Upstream} upstream */
export function showStandIns({ cache, fallbacks }) {
  find("#cache").hidden = !cache;
  if (cache) {
    write(find("#cache .stale"), count(cache.stale));
    write(find("#cache .joined"), count(cache.joined));
    write(find("#cache .entries"), count(cache.entries));
    write(find("#cache .memory"), bytes(cache.bytes));
  }
  find("#fallbacks").hidden = !fallbacks.length;
  list(find("#fallbacks tbody"), "#fallback-row", fallbacks, ({ to }) => to, (row, fallback) => {
    write(find("a", row), fallback.to);
    linkTo(find("a", row), fallback.to);
    for (const result of /** @type {const} */ (["served", "failed", "refused"])) {
      write(find(`.${result}`, row), count(fallback[result]));
    }
  });
}
