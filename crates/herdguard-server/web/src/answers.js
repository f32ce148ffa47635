/** The charts of failures and of latency. */

/** @import {Minute} from "./api.js" */
/** @import {Timeline} from "./timeline.js" */
import { Chart } from "./chart.js";
import { find, write } from "./dom.js";
import { count, latency, percent, plural, sum } from "./format.js";
import { TIME_AXIS } from "./timeline.js";

/** @type {Timeline | undefined} */
let shown;

const failures = new Chart(find("#failures-chart"), {
  ...TIME_AXIS,
  lines: [{ color: "bad", width: 2, fill: true }],
  hooks: { setCursor: [(plot) => showFailures(plot.cursor.idx)] },
});

const latencies = new Chart(find("#latency-chart"), {
  ...TIME_AXIS,
  lines: [{ color: "offered", width: 1, gaps: true }, { color: "accent", width: 2, gaps: true }],
  amount: (millis) => (millis ? latency(millis / 1000) : "0"),
  hooks: { setCursor: [(plot) => showLatency(plot.cursor.idx)] },
});

/**
 * @param {Parameters<Timeline["column"]>[0]} name
 * @param {number?} [index] The second under the pointer, or none for them all.
 */
function pick(name, index) {
  const column = shown?.column(name) ?? [];
  return typeof index === "number" ? column.slice(index, index + 1) : column;
}

/** @param {number?} [index] */
function showFailures(index) {
  const [ended, failed] = [sum(pick("ended", index)), sum(pick("failed", index))];
  const text = count(failed) + (failed ? ` (${percent(failed, ended)})` : "");
  write(find("#ended"), `of ${plural(ended, "attempt")}`);
  write(find("#failed"), text);
  return `${text} of ${count(ended)} attempts`;
}

/** @param {number?} [index] */
function showLatency(index) {
  const ended = sum(pick("ended", index));
  const [mean, slowest] = [sum(pick("millis", index)) / ended, Math.max(...pick("slowest", index))]
    .map((millis) => (ended ? latency(millis / 1000) : "–"));
  write(find("#mean"), mean);
  write(find("#slowest"), slowest);
  return `mean ${mean}, slowest ${slowest}`;
}

/**
 * @param {Timeline} timeline
 * @param {Minute} minute
 */
export function showAnswers(timeline, minute) {
  shown = timeline;
  const { times, range, title, column } = timeline;
  const ended = column("ended");
  failures.draw([times, column("failed")], range, `Failures in ${title}: ${showFailures()}`);
  const means = column("millis").map((total, at) => (ended[at] ? total / ended[at] : null));
  const slowest = column("slowest").map((millis, at) => (ended[at] ? millis : null));
  latencies.draw([times, slowest, means], range, `Latency in ${title}: ${showLatency()}`);
  const kinds = minute.recent.failed + minute.recent.throttled + minute.failed ? minute.failures
    : [];
  write(find("#failure-kinds"), kinds.length ? `Latest failures: ${kinds.join(", ")}` : "");
}
