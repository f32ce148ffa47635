/** The chart of offered, sent and refused calls, with the breaker's open spans. */

/** @import uPlot from "uplot" */
/** @import {History} from "./api.js" */
import { Chart, color } from "./chart.js";
import { find, write } from "./dom.js";
import { clock, count, duration, minute, sum } from "./format.js";

const NAMES = /** @type {const} */ (["offered", "sent", "refused"]);

/** What is drawn. The spans do not overlap. */
let shown = {
  times: /** @type {number[]} */ ([]),
  series: /** @type {number[][]} */ ([]),
  spans: /** @type {[number, number][]} */ ([]),
  seconds: 0,
};

const chart = new Chart(find("#traffic-chart"), {
  lines: [
    { color: "offered", width: 1, fill: true },
    { color: "accent", width: 2 },
    { color: "refused", width: 2, dash: [5, 3] },
  ],
  ticks: [10, 15, 30, 60, 120, 300, 600],
  tick: (time, step) => (step < 60 ? clock(time) : minute(time)),
  cursor: true,
  hooks: { drawClear: [shade], setCursor: [(plot) => showLegend(plot.cursor.idx ?? null)] },
});

/** @param {uPlot} plot */
function shade(plot) {
  const { ctx, bbox } = plot;
  ctx.save();
  for (const span of shown.spans) {
    const [left, right] = span.map((time) => plot.valToPos(time, "x", true));
    const width = Math.max(right - left, devicePixelRatio);
    ctx.fillStyle = color("bad", 0.09);
    ctx.fillRect(left, bbox.top, width, bbox.height);
    ctx.fillStyle = color("bad");
    ctx.fillRect(left, bbox.top, width, 3 * devicePixelRatio);
  }
  ctx.restore();
}

/** @param {number?} index The second under the pointer, or none for the totals. */
function showLegend(index) {
  const { times, series, spans, seconds } = shown;
  const at = index !== null && index < times.length ? index : null;
  NAMES.forEach((name, line) => {
    write(find(`#${name}`), count(at === null ? sum(series[line]) : series[line][at]));
  });
  write(find("#outage"), duration(sum(spans.map(([from, to]) => to - from))));
  const scope = at === null ? `Totals for ${seconds / 60} min` : `At ${clock(times[at])}`;
  write(find("#legend-scope"), scope);
}

/**
 * Cuts the spans to the chart, and joins those of routes that were open together.
 * @param {History["outages"]} outages In order of their start.
 * @param {number} start
 * @param {number} end
 */
function merge(outages, start, end) {
  /** @type {[number, number][]} */
  const spans = [];
  for (const [opened, closed] of outages) {
    const [from, to] = [Math.max(opened, start), Math.min(closed ?? end, end)];
    const last = spans.at(-1);
    if (last && from <= last[1]) last[1] = Math.max(last[1], to);
    else if (from < to) spans.push([from, to]);
  }
  return spans;
}

/** @param {History} history */
export function showTraffic({ traffic, outages }) {
  const seconds = Number(find("#span :checked").getAttribute("value"));
  const { end } = traffic;
  const series = NAMES.map((name) => traffic[name].slice(-seconds));
  const times = series[0].map((_, index, all) => end - (all.length - 1 - index));
  shown = { times, series, spans: merge(outages, end - seconds, end), seconds };
  const totals = NAMES.map((name, line) => `${count(sum(series[line]))} ${name}`).join(", ");
  showLegend(null);
  chart.draw([times, ...series], [end - seconds, end], `Calls in ${seconds / 60} min: ${totals}`);
}
