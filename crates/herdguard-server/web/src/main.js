/** Polls the guard, and keeps the page in step with it. */

import { fetchAll, fetchHistory, fetchTop } from "./api.js";
import { loadCharts } from "./chart.js";
import { choose, linkedName, reveal } from "./choice.js";
import { showLive, showOffline, showStale } from "./connection.js";
import { wireSteering, wireTheme } from "./controls.js";
import { showDetail, showMissing } from "./detail.js";
import { find } from "./dom.js";
import { assess, assessTotals } from "./health.js";
import { showHosts } from "./hosts.js";
import { showAlerts, showUpstreams, wireFilter } from "./lists.js";
import { dismiss, reviewNotice } from "./notice.js";
import { showPauses, wirePauses } from "./pauses.js";
import { showTotalSpend } from "./spend.js";
import { showSummary } from "./summary.js";
import { showTop, topQuery } from "./top.js";

const POLL_MS = 1000;
/** The status grows with the upstreams, so each adds to the interval. */
const POLL_MS_PER_UPSTREAM = 2;
const HIDDEN_POLL_MS = 15_000;
/** How long a poll may go unanswered before the page stops saying that it is live. */
const STALE_MS = 1500;

/** @type {Awaited<ReturnType<typeof load>> | undefined} */
let latest;
let timer = 0;
let polls = 0;
/** Whether the next drawing is to bring the panel into view. */
let revealing = Boolean(linkedName());

/** @param {string | undefined} shown */
async function load(shown) {
  const [status, alerts, overview] = await fetchAll();
  const totals = assessTotals(status, alerts);
  const rows = assess(status, alerts, overview, totals);
  const name = choose(rows, shown);
  const row = rows.find((each) => each.name === name);
  const [history, top] = await Promise.all([
    row && fetchHistory(row.name),
    fetchTop(topQuery(row?.name)),
    overview.charts_problem || loadCharts(),
  ]);
  return { status, alerts, overview, totals, rows, name, row, history, top };
}

function draw() {
  if (!latest) return;
  const { status, alerts, overview, totals, rows, name, row, history, top } = latest;
  find("#main").hidden = false;
  find("#main").classList.toggle("bare", !rows.length);
  const headline = showSummary(rows, totals, status, overview);
  if (!find("#main").classList.contains("stale")) document.title = `${headline} · herdguard`;
  showTotalSpend(status.spend, overview.burns);
  showUpstreams(rows, name);
  showAlerts(alerts, status.upstreams, overview.now);
  showHosts(status, overview.now);
  if (row && history) showDetail(row, history, overview, status);
  else showMissing(name);
  showPauses(status.pauses);
  if (top) showTop(top, status, row?.name);
}

/** A poll that a later one has overtaken is dropped. */
async function poll() {
  const number = ++polls;
  clearTimeout(timer);
  timer = setTimeout(() => showStale(latest?.overview.now), STALE_MS);
  const result = await load(latest?.name).catch((/** @type {Error} */ error) => error);
  if (number !== polls) return;
  clearTimeout(timer);
  const interval = POLL_MS + POLL_MS_PER_UPSTREAM * (latest?.rows.length ?? 0);
  timer = setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : interval);
  if (result instanceof Error) return showOffline(result, latest?.overview.now);
  latest = result;
  showLive();
  draw();
  reviewNotice(result.status);
  if (revealing) reveal();
  revealing = false;
}

function follow() {
  dismiss();
  revealing = Boolean(linkedName());
  poll();
}

function start() {
  wireTheme(draw);
  wireSteering(poll);
  wirePauses(() => latest?.row?.name, poll);
  wireFilter(draw);
  find("#top").addEventListener("change", poll);
  find("#main").addEventListener("change", draw);
  // A link to the upstream that is already in the address changes no hash.
  find("#main").addEventListener("click", ({ target }) => {
    const link = target instanceof Element && target.closest("a[href]");
    if (link && link.getAttribute("href") === location.hash) follow();
  });
  document.addEventListener("visibilitychange", poll);
  addEventListener("hashchange", follow);
  poll();
}

// A login that was typed into the address would be in every link. The browser has it by now.
const { username, password } = new URL(document.baseURI);
if (username || password) {
  location.replace(location.origin + location.pathname + location.search + location.hash);
} else {
  start();
}
