/** What enforcing would have done to the chosen upstream's calls. */

/** @import {Upstream} from "./api.js" */
import { announce, find, list, write } from "./dom.js";
import { count } from "./format.js";
import { isAnyObserved, isObserved, observes } from "./modes.js";

/** By the code in `Herdguard-Refused`. */
const CAUSES = new Map([
  ["loop", "A request or an agent was in a loop"],
  ["paused", "The provider had asked to wait"],
  ["breaker", "The API was failing"],
  ["concurrency", "Too many calls at once"],
  ["rate", "Calls came too fast"],
  ["quota", "A quota was spent"],
  ["store", "The store was down"],
  ["spend", "A spend limit had no room"],
  ["tokens", "Tokens were used too fast"],
  ["unlabelled", "A label was missing"],
]);

/** @param {Upstream} upstream */
function scopeOf(upstream) {
  if (isObserved(upstream)) return "Only observed: every call is sent, unless you pause it.";
  const names = upstream.routes.filter(observes).map(({ name }) => name);
  if (observes(upstream)) names.push("calls that match no route");
  return names.length ? `Only observed, and so not protected: ${names.join(", ")}.` : "";
}

/** @param {Upstream} upstream */
export function showObserved(upstream) {
  const { would_refuse, would_refuse_reasons, would_time_out } = upstream;
  announce(find("#mode"), scopeOf(upstream), "idle");
  find("#observed").hidden = !isAnyObserved(upstream);
  const rows = Object.entries(would_refuse_reasons).sort(([, a], [, b]) => b - a);
  find("#observed table").hidden = !rows.length;
  list(find("#observed tbody"), "#reason-row", rows, ([code]) => code, (row, [code, calls]) => {
    write(find("code", row), code);
    write(find(".why", row), CAUSES.get(code) ?? "");
    write(find(".calls", row), count(calls));
  });
  write(find("#observed-note"), `Since the guard started, it would have refused `
    + `${count(would_refuse)} of these calls, and timed out ${count(would_time_out)}.`);
}
