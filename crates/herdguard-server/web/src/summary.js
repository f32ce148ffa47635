/** The top of the page: is anything wrong, with whom, and what is it costing? */

/** @import {Counts, Quota, Status} from "./api.js" */
/** @import {Row} from "./health.js" */
import { find, linkTo, list, write } from "./dom.js";
import { count, money, plural, sum } from "./format.js";

const MOST_NAMED = 3;

/**
 * @param {Row[]} rows
 * @param {Row[]} troubled
 * @param {Status["store"]} store
 * @returns {[tone: string, headline: string, note: string]}
 */
function verdict(rows, troubled, store) {
  const more = troubled.length - MOST_NAMED;
  if (!store.healthy) return ["bad", "The store is down", store.error ?? ""];
  if (troubled.length) {
    const who = troubled.length === 1 ? `${troubled[0].upstream.name} needs`
      : `${count(troubled.length)} of ${count(rows.length)} upstreams need`;
    return [troubled[0].state.tone, `${who} attention`, more > 0 ? `and ${count(more)} more` : ""];
  }
  const watched = `Guarding ${plural(rows.length, "upstream")}.`;
  return rows.some((row) => row.minute) ? ["good", "All clear", `${watched} No alert is firing.`]
    : ["idle", "Waiting for the first call", watched];
}

/**
 * One sum for each currency.
 * @param {Quota[]} quotas
 * @param {(quota: Quota) => string | null | undefined} amountOf
 */
function total(quotas, amountOf) {
  /** @type {Map<string?, number>} */
  const sums = new Map();
  for (const quota of quotas) {
    sums.set(quota.currency, (sums.get(quota.currency) ?? 0) + Number(amountOf(quota) ?? 0));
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
  const share = Math.min(100, Math.round((100 * refused) / Math.max(1, offered)));
  const priced = rows.flatMap((row) => row.upstream.quotas).filter(({ spend }) => spend !== null);
  const forecast = total(priced, (quota) => quota.forecast?.spend);
  return [
    ["Sent, last minute", count(calls("sent")), `for ${count(offered)} offered`],
    ["Refused", count(refused), `${share}% of offered`],
    priced.length
      ? ["Overage forecast", forecast, `${total(priced, (quota) => quota.spend)} so far`]
      : ["Overage forecast", "–", "No quota has a price"],
  ];
}

/**
 * @param {Row[]} rows
 * @param {Status} status
 * @returns {string} The headline.
 */
export function showSummary(rows, { store, version }) {
  const troubled = rows.filter((row) => row.troubles.length);
  const [tone, headline, note] = verdict(rows, troubled, store);
  find("#verdict").dataset.tone = tone;
  write(find("#headline"), headline);
  write(find("#verdict-note"), note);
  const named = troubled.slice(0, MOST_NAMED);
  list(find("#troubles"), "#trouble-row", named, (row) => row.upstream.name, (item, row) => {
    write(find("a", item), row.upstream.name);
    linkTo(find("a", item), row.upstream.name);
    write(find("span", item), row.troubles.slice(0, 3).map(({ text }) => text).join(" · "));
  });
  list(find("#figures"), "#figure-row", figures(rows), ([name]) => name, (item, texts) => {
    ["dt", ".value", ".quiet"].forEach((part, index) => write(find(part, item), texts[index]));
  });
  const fleet = ` · One of ${store.fleet_size} instances: calls are its own, quotas the fleet's`;
  write(find("#build"), `herdguard ${version}${store.fleet_size > 1 ? fleet : ""}`);
  return headline;
}
