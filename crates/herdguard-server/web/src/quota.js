/** A quota's figures, and its burn-down with the forecast. */

/** @import {Burn, Forecast, Quota} from "./api.js" */
import { Chart } from "./chart.js";
import { find, list, write } from "./dom.js";
import { count, day, minute, moment, money, parseTime } from "./format.js";

const [HOUR, DAY] = [3600, 86_400];

const chart = new Chart(find("#quota-chart"), {
  lines: [
    { color: "offered", width: 1 },
    { color: "accent", width: 2, dash: [2, 3] },
    { color: "refused", width: 2, dash: [6, 4] },
    { color: "accent", width: 2, dot: true },
  ],
  ticks: [300, 600, 1800, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, 5 * DAY, 10 * DAY, 15 * DAY],
  tick: (time, step) => (step < DAY ? minute(time) : day(time)),
});

/** @param {Quota} quota */
function titleOf({ route, limit, per }) {
  return `${route ? `${route}: ` : ""}${count(limit)} ${per === "hour" ? "an" : "a"} ${per}`;
}

/**
 * Each line as pairs of a time and the units left. Below zero is overage.
 * @param {number} limit
 * @param {number} used
 * @param {Forecast} forecast
 * @param {Burn} burn
 * @returns {[number, number][][]}
 */
function linesOf(limit, used, { projected, overage }, { start, end, since, at, samples }) {
  /** @type {[number, number][]} */
  const seen = samples.filter(([time]) => time < at).map(([time, spent]) => [time, limit - spent]);
  seen.push([at, limit - used]);
  // The forecast levels off where the guard will begin to refuse.
  const last = Math.min(projected, limit + overage);
  const levels = projected > last ? at + ((end - at) * (last - used)) / (projected - used) : end;
  return [
    [[start, limit], [end, 0]],
    [[since, limit], seen[0]],
    [[at, limit - used], [Math.max(at, levels), limit - last], [end, limit - last]],
    seen,
  ];
}

/**
 * @param {Quota} quota
 * @param {Forecast} forecast
 * @param {Burn} burn
 * @returns {[name: string, value: string, tone?: string][]}
 */
function factsOf({ limit, remaining, per, drift, spend, currency }, forecast, burn) {
  const [unit, share] = per === "month" ? ["a day", 1] : ["an hour", 24];
  const pace = (/** @type {number} */ daily) => `${count(Math.round(daily / share))} ${unit}`;
  const runsOut = forecast.runs_out_at && moment(parseTime(forecast.runs_out_at));
  /** @type {ReturnType<typeof factsOf>} */
  const facts = [
    ["Left", `${count(remaining ?? 0)} of ${count(limit)}`],
    ["Pace", pace(forecast.per_day)],
    ["Pace that would last", pace(forecast.affordable_per_day)],
    remaining === 0 ? ["Runs out", "Already spent", "bad"]
      : runsOut ? ["Runs out", runsOut, "warn"] : ["Runs out", `Not this ${per}`],
    ["Resets", moment(burn.end)],
  ];
  if (drift) facts.push(["Used outside the guard", count(drift)]);
  if (Number(spend)) facts.push(["Overage so far", money(Number(spend), currency), "bad"]);
  if (forecast.overage) {
    const price = forecast.spend && money(Number(forecast.spend), currency);
    facts.push(["Overage forecast", price ?? `${count(forecast.overage)} units`, "warn"]);
  }
  return facts;
}

/**
 * @param {string} name
 * @param {Quota[]} quotas
 * @param {Burn[]} burns
 */
export function showQuota(name, quotas, burns) {
  const choice = /** @type {HTMLSelectElement} */ (find("#quota-choice"));
  const keyOf = (/** @type {Quota} */ quota) => `${name}/${quota.route}/${quota.per}`;
  const quota = quotas.find((each) => keyOf(each) === choice.selectedOptions[0]?.dataset.key)
    ?? quotas.find((each) => each.remaining === 0 || each.forecast?.runs_out_at)
    ?? quotas.at(0);
  list(choice, "#quota-option", quotas, keyOf, (option, each) => write(option, titleOf(each)));
  const index = quota ? quotas.indexOf(quota) : -1;
  if (choice.selectedIndex !== index) choice.selectedIndex = index;
  choice.hidden = quotas.length < 2;

  const burn = burns.find(({ route, per }) => route === (quota?.route ?? "") && per === quota?.per);
  const known = quota?.forecast && burn;
  const why = quota ? "Its use is unknown until the store answers."
    : "None is set. Give this upstream a quota, with a price, to see what it will cost.";
  write(find("#quota h3"), quota && choice.hidden ? `Quota: ${titleOf(quota)}` : "Quota");
  write(find("#quota-note"), known ? "" : why);
  find("#quota-body").hidden = !known;
  if (!quota?.forecast || !burn) return;

  const facts = factsOf(quota, quota.forecast, burn);
  list(find("#quota-facts"), "#fact-row", facts, ([key]) => key, (row, [key, value, tone]) => {
    write(find("dt", row), key);
    write(find("dd", row), value, tone);
  });
  const points = linesOf(quota.limit, quota.used ?? 0, quota.forecast, burn);
  const times = [...new Set(points.flat().map(([time]) => time))].sort((a, b) => a - b);
  const lines = points.map((line) => new Map(line));
  const columns = lines.map((line) => times.map((time) => line.get(time) ?? null));
  chart.draw([times, ...columns], [burn.start, burn.end], `Units left over this ${quota.per}`);
}
