/** The top of the page: is anything wrong, with whom, and what is it costing? */

/** @import {Counts, Overview, Status} from "./api.js" */
/** @import {Row, Verdict} from "./health.js" */
import { find, linkTo, list, write, writeProse } from "./dom.js";
import { count, duration, money, percent, plural, sum } from "./format.js";
import { isTotal, placeTitle, worstFirst } from "./health.js";
import { isAnyObserved, isObserved } from "./modes.js";

const MOST_NAMED = 3;

/**
 * What the guard protects, and what it only watches.
 * @param {Status} status
 */
function coverage({ upstreams, unguarded_hosts: { length: hosts } }) {
  const observed = upstreams.filter((upstream) => isObserved(upstream)).length;
  const enforced = upstreams.length - observed;
  return {
    guarded: enforced ? `Guarding ${plural(enforced, "upstream")}.` : "",
    gaps: [
      observed ? `Only observing ${plural(observed, "upstream")}.` : "",
      hosts ? `${plural(hosts, "host")} ${hosts === 1 ? "is" : "are"} not guarded.` : "",
    ],
  };
}

/**
 * @param {Row[]} rows
 * @param {Verdict[]} troubled
 * @param {Status} status
 * @param {Overview} overview
 * @returns {[tone: string, headline: string, ...notes: string[]]}
 */
function verdict(rows, troubled, status, { now, started }) {
  const more = troubled.length - MOST_NAMED;
  const { guarded, gaps } = coverage(status);
  if (!status.store.healthy) return ["bad", "The store is down", status.store.error ?? ""];
  if (troubled.length) {
    const [{ name, state }] = troubled;
    const many = troubled.filter((each) => !isTotal(each.name)).length;
    const who = many === 1 ? `${name} needs`
      : `${count(many)} of ${count(rows.length)} upstreams need`;
    const headline = isTotal(name) ? `${state.text} for ${placeTitle(name)}` : `${who} attention`;
    return [state.tone, headline, more > 0 ? `And ${count(more)} more.` : "", ...gaps];
  }
  if (!rows.length) return ["idle", "No upstream is guarded", ...gaps];
  if (rows.some((row) => row.minute)) return ["good", "All clear", guarded, ...gaps];
  const age = `Started ${duration(now - started)} ago.`;
  return ["idle", "No calls since the start", guarded, ...gaps, age];
}

/**
 * One sum for each currency.
 * @template {{currency: string?}} T
 * @param {T[]} items
 * @param {(item: T) => string | number | null | undefined} amountOf
 */
function total(items, amountOf) {
  /** @type {Map<string?, number>} */
  const sums = new Map();
  for (const item of items) {
    sums.set(item.currency, (sums.get(item.currency) ?? 0) + Number(amountOf(item) ?? 0));
  }
  const owed = [...sums].filter(([, amount]) => amount > 0);
  const shown = owed.length ? owed : [...sums].slice(0, 1);
  return shown.map(([currency, amount]) => money(amount, currency)).join(" + ");
}

/** @param {Row[]} rows */
function figures(rows) {
  /** @param {keyof Counts} key */
  const calls = (key) => sum(rows.map((row) => row.minute?.[key] ?? 0));
  const [offered, refused] = [calls("offered"), calls("refused")];
  const priced = rows.flatMap((row) => row.upstream.quotas).filter(({ spend }) => spend !== null);
  const forecast = total(priced, (quota) => quota.forecast?.spend);
  const metered = rows.map((row) => row.upstream).filter(({ models }) => models.length);
  const cost = total(metered, ({ models }) => sum(models.map((model) => Number(model.cost))));
  const all = [
    ["Sent, last minute", count(calls("sent")), `for ${count(offered)} offered`],
    ["Failed", count(calls("failed")), `${percent(calls("failed"), calls("ended"))} of attempts`],
  ];
  // Where all is observed, only a pause refuses.
  if (refused || !rows.every(({ upstream }) => isObserved(upstream))) {
    all.push(["Refused", count(refused), `${percent(refused, offered)} of offered`]);
  }
  if (rows.some(({ upstream }) => isAnyObserved(upstream))) {
    const would = calls("would_refuse");
    all.push(["Would refuse", count(would), `${percent(would, offered)} of offered`]);
  }
  if (metered.length) all.push(["Metered cost", cost, "since the start"]);
  if (priced.length) {
    all.push(["Overage forecast", forecast, `${total(priced, (quota) => quota.spend)} so far`]);
  }
  return all;
}

/**
 * @param {Row[]} rows
 * @param {Verdict[]} totals Those that need attention.
 * @param {Status} status
 * @param {Overview} overview
 * @returns {string} The headline.
 */
export function showSummary(rows, totals, status, overview) {
  const { store, version } = status;
  const troubled = [...totals, ...rows.filter((row) => row.troubles.length)]
    .sort((a, b) => worstFirst(a.state, b.state));
  const [tone, headline, ...notes] = verdict(rows, troubled, status, overview);
  find("#verdict").dataset.tone = tone;
  write(find("#headline"), headline);
  writeProse(find("#verdict-note"), notes.filter(Boolean).join(" "));
  const named = troubled.slice(0, MOST_NAMED);
  list(find("#troubles"), "#trouble-row", named, (row) => row.name, (item, row) => {
    write(find("a", item), placeTitle(row.name));
    linkTo(find("a", item), isTotal(row.name) ? null : row.name);
    write(find("span", item), row.troubles.slice(0, 3).map(({ text }) => text).join(" · "));
  });
  list(find("#figures"), "#figure-row", figures(rows), ([name]) => name, (item, texts) => {
    ["dt", ".value", ".quiet"].forEach((part, index) => write(find(part, item), texts[index]));
  });
  const fleet = ` · One of ${store.fleet_size} instances: calls are its own, limits the fleet's`;
  write(find("#build"), `herdguard ${version}${store.fleet_size > 1 ? fleet : ""}`);
  write(find("#zone"), `Charts are in ${Intl.DateTimeFormat().resolvedOptions().timeZone} time`);
  return headline;
}
