/** The lists of upstreams and of alerts. */

/** @import {Alert, Alerts, Upstream} from "./api.js" */
/** @import {Row} from "./health.js" */
import { announce, find, linkTo, list, write, writeProse } from "./dom.js";
import { count, duration, parseTime } from "./format.js";
import { isTotal, placeTitle, ruleTitle, toneOf } from "./health.js";
import { isAnyObserved, isObserved } from "./modes.js";

const MOST_UPSTREAMS = 50;
const FILTER_ABOVE = 6;
const MOST_ALERTS = 20;

/** By the `caller_basis` of an alert that is not about one request. */
const HEAVIEST = new Map([
  ["calls", "Most calls"],
  ["failures", "Most failures"],
  ["spend", "Most spend"],
]);

/** @param {() => void} redraw */
export function wireFilter(redraw) {
  const filter = /** @type {HTMLInputElement} */ (find("#filter"));
  filter.addEventListener("input", redraw);
  filter.addEventListener("keydown", ({ key, isComposing }) => {
    if (key !== "Enter" || isComposing) return;
    const rows = /** @type {HTMLElement[]} */ ([...find("#upstreams").children]);
    const wanted = filter.value.trim().toLowerCase();
    const row = rows.find(({ dataset }) => dataset.key?.toLowerCase() === wanted) ?? rows.at(0);
    if (row) find("a", row).click();
  });
}

/**
 * @param {Row[]} rows
 * @param {string | undefined} chosen
 */
export function showUpstreams(rows, chosen) {
  const filter = /** @type {HTMLInputElement} */ (find("#filter"));
  filter.hidden = rows.length <= FILTER_ABOVE && !filter.value;
  const wanted = filter.value.trim().toLowerCase();
  const matches = rows.filter((row) => row.upstream.name.toLowerCase().includes(wanted));
  const focused = document.activeElement?.closest("#upstreams li")?.getAttribute("data-key");
  const shown = matches.filter(
    ({ name }, index) => index < MOST_UPSTREAMS || [chosen, focused, wanted].includes(name),
  );
  list(find("#upstreams"), "#upstream-row", shown, (row) => row.upstream.name, (item, row) => {
    const { name, upstream, minute, state } = row;
    linkTo(find("a", item), name);
    find("a", item).setAttribute("aria-current", String(name === chosen));
    write(find(".name", item), name);
    const mode = isObserved(upstream) ? "observed" : "partly observed";
    announce(find(".mode", item), isAnyObserved(upstream) ? mode : "");
    write(find(".state", item), state.text, state.tone);
    write(find(".calls", item), minute ? `${count(minute.sent)} sent` : "");
    write(find(".refusals", item), minute?.refused ? `${count(minute.refused)} refused` : "");
  });
  const cut = `Showing ${shown.length} of ${count(matches.length)}, the worst first.`;
  const note = !matches.length ? "No upstream matches." : shown.length < matches.length ? cut : "";
  announce(find("#upstreams-note"), note);
}

/** @param {Alert} alert */
const lastChange = (alert) => parseTime(alert.ended_at ?? alert.started_at);

/** @param {Alert} alert */
function keyOf({ rule, upstream, route, request, started_at }) {
  return JSON.stringify([rule, upstream, route, request, started_at]);
}

/**
 * @param {Alerts} alerts
 * @param {Upstream[]} upstreams
 * @param {number} now
 */
export function showAlerts({ firing, recent }, upstreams, now) {
  /** @type {(a: Alert, b: Alert) => number} */
  const newest = (a, b) => lastChange(b) - lastChange(a);
  const over = recent.filter((alert) => alert.ended_at);
  const all = [...firing.toSorted(newest), ...over.sort(newest)];
  list(find("#alerts"), "#alert-row", all.slice(0, MOST_ALERTS), keyOf, (item, alert) => {
    const { upstream, route, ended_at } = alert;
    const when = `${ended_at ? "ended" : "began"} ${duration(now - lastChange(alert))} ago`;
    write(find(".rule", item), ruleTitle(alert.rule));
    write(find("a", item), route ? `${upstream}/${route}` : placeTitle(upstream));
    linkTo(find("a", item), isTotal(upstream) ? null : upstream);
    write(find(".badge", item), ended_at ? "Over" : "Firing", ended_at ? "good" : toneOf(alert));
    writeProse(find(".what", item), alert.summary);
    const about = upstreams.filter(({ name }) => name === upstream || isTotal(upstream));
    const observed = about.length > 0 && about.every((each) => isObserved(each, route));
    find(".observed", item).hidden = !observed || Boolean(ended_at);
    write(find(".when", item), `Details · ${when}`);
    find(".request", item).hidden = !alert.request;
    write(find(".request code", item), alert.request ?? "");
    const title = HEAVIEST.get(alert.caller_basis ?? "") ?? "Caller";
    write(find(".caller", item), alert.caller ? `${title}: ${alert.caller}` : "");
    writeProse(find(".action", item), alert.action);
    writeProse(find(".advice", item), alert.advice);
    write(find(".rule-name code", item), alert.rule);
  });
  write(find("#alerts-count"), firing.length ? `${count(firing.length)} firing` : "");
  const cut = all.length > MOST_ALERTS ? `Showing ${MOST_ALERTS} of ${count(all.length)}.` : "";
  const none = "None since the guard started.";
  write(find("#alerts-note"), all.length ? cut : none);
}
