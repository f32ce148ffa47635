/** Polls the guard, and keeps the page in step with it. */

import { fetchAll, fetchHistory, fetchTop } from "./api.js";
import { loadCharts } from "./chart.js";
import { wireSteering, wireTheme } from "./controls.js";
import { showDetail } from "./detail.js";
import { announce, find, write } from "./dom.js";
import { clock } from "./format.js";
import { assess, assessTotals } from "./health.js";
import { showAlerts, showUpstreams } from "./lists.js";
import { showPauses, wirePauses } from "./pauses.js";
import { showTotalSpend } from "./spend.js";
import { showSummary } from "./summary.js";
import { showTop, topQuery } from "./top.js";

const POLL_MS = 1000;
/** The status grows with the upstreams, so each adds to the interval. */
const POLL_MS_PER_UPSTREAM = 2;
const HIDDEN_POLL_MS = 15_000;

/** @type {Awaited<ReturnType<typeof load>> | undefined} */
let latest;
let timer = 0;
let polls = 0;

/** @param {string | undefined} chosen */
async function load(chosen) {
  const [status, alerts, overview] = await fetchAll();
  const totals = assessTotals(status, alerts);
  const rows = assess(status, alerts, overview, totals);
  // The first choice is the worst upstream. It then stays, or Pause could change its target.
  const names = [location.hash.slice("#/".length), chosen];
  const row = names.flatMap((name) => rows.filter(({ upstream }) => upstream.name === name)).at(0)
    ?? rows[0];
  const charts = overview.charts_problem ? undefined : loadCharts();
  const { name } = row.upstream;
  const [history, top] = await Promise.all([fetchHistory(name), fetchTop(topQuery(name)), charts]);
  return { status, alerts, overview, totals, rows, row, history, top };
}

function draw() {
  if (!latest) return;
  const { status, alerts, overview, totals, rows, row, history, top } = latest;
  find("#main").hidden = false;
  document.title = `${showSummary(rows, totals, status)} · herdguard`;
  showTotalSpend(status.spend, overview.burns);
  showUpstreams(rows, row.upstream.name);
  showAlerts(alerts, overview.now);
  showDetail(row, history, overview, status);
  showPauses(status.pauses);
  showTop(top, status, row.upstream.name);
}

/** @param {Error?} error */
function showConnection(error) {
  const since = latest ? ` What is shown is from ${clock(latest.overview.now)}.` : "";
  const message = error ? `Connection lost: ${error.message}.${since} Trying again…` : "";
  announce(find("#lost"), message, "bad");
  write(find("#link"), error ? "Offline" : "Live", error ? "bad" : "good");
  find("#main").classList.toggle("stale", Boolean(error));
  find("#steer").ariaDisabled = String(Boolean(error));
  if (error) document.title = "Offline · herdguard";
}

/** A poll that a later one has overtaken is dropped. */
async function poll() {
  const number = ++polls;
  clearTimeout(timer);
  const result = await load(latest?.row.upstream.name)
    .catch((/** @type {Error} */ error) => error);
  if (number !== polls) return;
  const interval = POLL_MS + POLL_MS_PER_UPSTREAM * (latest?.rows.length ?? 0);
  timer = setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : interval);
  if (result instanceof Error) return showConnection(result);
  latest = result;
  showConnection(null);
  draw();
}

wireTheme(draw);
wireSteering(poll);
wirePauses(() => latest?.row.upstream.name, poll);
find("#top").addEventListener("change", poll);
find("#filter").addEventListener("input", draw);
find("#main").addEventListener("change", draw);
document.addEventListener("visibilitychange", poll);
addEventListener("hashchange", async () => {
  announce(find("#steered"), "");
  announce(find("#form-steered"), "");
  await poll();
  // The keyboard goes on from the upstream, and on a phone it comes into view.
  find("#detail").focus({ preventScroll: true });
  find("#name").scrollIntoView({ block: "nearest" });
});
poll();
