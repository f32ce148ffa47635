/** The chosen upstream. */

/** @import {Each, History, Hold, Overview, Status} from "./api.js" */
/** @import {Row} from "./health.js" */
import { showAnswers } from "./answers.js";
import { announce, find, list, write } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { isMetered } from "./health.js";
import { showLearned } from "./learned.js";
import { showModels } from "./models.js";
import { isObserved } from "./modes.js";
import { showObserved } from "./observed.js";
import { showQuota } from "./quota.js";
import { showSpend } from "./spend.js";
import { showStandIns } from "./standins.js";
import { timelineOf } from "./timeline.js";
import { showTraffic } from "./traffic.js";

/**
 * @param {Row["upstream"]} upstream
 * @param {Overview} overview `callers` is the address in the configuration.
 */
function showEmpty({ name, url, many_hosts }, { callers, scheme, started, now }) {
  write(find("#empty h3"), `No calls since the guard started, ${duration(now - started)} ago`);
  const address = callers.replace(/^(0\.0\.0\.0|\[::\])(?=:)/, location.hostname);
  const anyPort = address.endsWith(":0");
  const base = `${scheme}://${address.replace(/:0$/, ":PORT")}/${name}`;
  write(find("#empty-from"), many_hosts ? "https://HOST" : url);
  write(find("#empty-to"), many_hosts ? `${base}/https://HOST` : base);
  const port = anyPort ? "PORT is in the guard's log, after “listening for calls”. " : "";
  write(find("#empty-note"), `${port}Paths, headers and API keys stay as they are. If the guard `
    + "has a token, send it as Herdguard-Token.");
}

/**
 * @param {Hold[]} holds
 * @param {number} held The guard's own count, which can include requests that have no name here.
 * @param {boolean} observed
 */
function showHeld(holds, held, observed) {
  write(find("#held-title"), observed ? "Requests that would be held" : "Held requests");
  write(find("#held-refused"), observed ? "Would refuse" : "Refused");
  const rows = holds.toSorted((a, b) => a.request.localeCompare(b.request));
  list(find("#held"), "#held-row", rows, (hold) => hold.id, (row, hold) => {
    const why = hold.failures === null ? "Over max_repeats"
      : `${plural(hold.failures, "failure")} in a row`;
    write(find("code", row), hold.request);
    write(find(".caller", row), hold.caller ?? "");
    write(find(".why", row), why);
    write(find(".count", row), count(hold.refused));
    find(".count", row).dataset.label = find("#held-refused").textContent ?? "";
    write(find(".next", row), hold.wait > 0 ? `in ${duration(Math.ceil(hold.wait))}` : "next call");
  });
  find("#held-table").hidden = !rows.length;
  const none = observed ? "None."
    : "None. A request that keeps failing is held here, while all others pass.";
  const more = held - rows.length;
  write(find("#held-note"), more > 0 ? `${count(more)} not listed.` : rows.length ? "" : none);
}

/**
 * @param {Each[]} own
 * @param {Each[]} totals Those over all upstreams.
 */
function showEach(own, totals) {
  const rows = [
    ...own.map((each) => ({ each, title: each.kind })),
    ...totals.map((each) => ({ each, title: `${each.kind}, over all upstreams` })),
  ];
  find("#each").hidden = !rows.length;
  list(find("#each tbody"), "#each-row", rows, ({ title }) => title, (row, { each, title }) => {
    const { rate, quota, tokens, spend } = each;
    const concurrency = each.concurrency === null ? [] : [count(each.concurrency)];
    const limits = Object.entries({ concurrency, rate, quota, tokens, spend })
      .flatMap(([key, values]) => values.map((value) => `${key} ${value}`));
    const refused = each.unlabelled === "refuse" ? " refused" : "";
    write(find("b", row), title);
    write(find(".limits", row), limits.join(", "));
    write(find(".live", row), count(each.live));
    write(find(".unlabelled", row), count(each.unlabelled_calls) + refused);
    write(find(".overflowed", row), count(each.overflowed_calls));
  });
}

/** @param {string | undefined} name With none, the guard has no upstream at all. */
export function showMissing(name) {
  find("#detail").hidden = true;
  find("#missing").hidden = name === undefined;
  write(find("#missing code"), name ?? "");
}

/**
 * @param {Row} row
 * @param {History} history
 * @param {Overview} overview
 * @param {Status} status
 */
export function showDetail({ upstream, minute, held, troubles, state }, history, overview, status) {
  const { name, url, paused, in_flight, waiting } = upstream;
  find("#missing").hidden = true;
  find("#detail").hidden = false;
  write(find("#name"), name);
  const load = [`${count(in_flight)}\u00a0in\u00a0flight`, `${count(waiting)}\u00a0waiting`];
  write(find("#about"), `${url} · ${load.join(" · ")}`);
  const conditions = troubles.length ? troubles : [state];
  list(find("#conditions"), "#condition-row", conditions, ({ text }) => text, (item, each) => {
    write(item, each.text, each.tone);
  });
  const button = find("#steer");
  write(button, paused ? "Resume" : "Pause");
  button.classList.toggle("primary", paused);
  Object.assign(button.dataset, { name, action: paused ? "resume" : "pause" });

  const problem = overview.charts_problem;
  announce(find("#no-charts"), problem ? `This build has no charts, as uPlot could not be fetched `
    + `(${problem}). Build herdguard again where npm works.` : "", "warn");
  find("#licence").hidden = Boolean(problem);

  find("#empty").hidden = Boolean(minute);
  find("#traffic").hidden = !minute;
  find("#answers").hidden = !minute;
  if (minute) {
    const timeline = timelineOf(history.traffic);
    showTraffic(timeline, history.outages, upstream);
    showAnswers(timeline, minute);
  } else {
    showEmpty(upstream, overview);
  }
  const reasons = minute?.reasons.join(", ");
  write(find("#reasons"), reasons ? `Refused in the last minute for: ${reasons}` : "");
  showObserved(upstream);
  showStandIns(upstream);
  write(find("#learned h3"), `Learned limits${isObserved(upstream) ? " (not enforced)" : ""}`);
  showLearned(upstream.learned);
  showSpend(upstream, history.burns);
  showModels(upstream, status.price_table.date);
  showQuota(upstream, history.burns);
  find("#no-limits").hidden = upstream.quotas.length + upstream.each.length > 0
    || isMetered(upstream);
  showEach(upstream.each, status.each);
  showHeld(history.held, held, isObserved(upstream));
}
