/** The chart of offered, sent and refused calls, with the breaker's open spans. */

/** @import uPlot from "uplot" */
/** @import {History, Upstream} from "./api.js" */
/** @import {Timeline} from "./timeline.js" */
import { Chart, color } from "./chart.js";
import { find, write } from "./dom.js";
import { clock, count, duration, sum } from "./format.js";
import { isAnyObserved, isObserved } from "./modes.js";
import { TIME_AXIS } from "./timeline.js";

const NAMES = /** @type {const} */ (["offered", "sent", "refused", "would_refuse"]);

/** What is drawn. The spans do not overlap. */
let shown = {
  times: /** @type {number[]} */ ([]),
  series: /** @type {number[][]} */ ([]),
  spans: /** @type {[number, number][]} */ ([]),
  title: "",
};

const chart = new Chart(find("#traffic-chart"), {
  ...TIME_AXIS,
  lines: [
    { color: "offered", width: 1, fill: true },
    { color: "accent", width: 2 },
    { color: "refused", width: 2, dash: [5, 3] },
    { color: "would", width: 2, dash: [2, 3] },
  ],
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
  const { times, series, spans, title } = shown;
  const at = index !== null && index < times.length ? index : null;
  NAMES.forEach((name, line) => {
    write(find(`#${name}`), count(at === null ? sum(series[line]) : series[line][at]));
  });
  write(find("#outage"), duration(sum(spans.map(([from, to]) => to - from))));
  const scope = at === null ? `Totals for ${title}` : `At ${clock(times[at])}`;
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

/**
 * @param {Timeline} timeline
 * @param {History["outages"]} outages
 * @param {Upstream} upstream
 */
export function showTraffic({ times, range, title, column }, outages, upstream) {
  const series = NAMES.map(column);
  shown = { times, series, spans: merge(outages, ...range), title };
  const [offered, sent, refused, wouldRefuse] = series;
  const observes = isAnyObserved(upstream) || wouldRefuse.some(Boolean);
  const enforces = !isObserved(upstream) || refused.some(Boolean);
  find("#traffic .would").hidden = !observes;
  find("#traffic .refused").hidden = !enforces;
  write(find("#outage-title"), isObserved(upstream) ? "Breaker would be open" : "Breaker open");
  showLegend(null);
  const totals = NAMES.map((name, line) => `${count(sum(series[line]))} ${name.replace("_", " ")}`);
  const none = times.map(() => null);
  const lines = [offered, sent, enforces ? refused : none, observes ? wouldRefuse : none];
  const description = `Calls in ${title}: ${totals.slice(0, observes ? 4 : 3).join(", ")}`;
  chart.draw([times, ...lines], range, description);
}
