/** Decides what is wrong with each upstream and total, and which needs attention first. */

/** @import {Alert, Alerts, Minute, Overview, Pause, Quota} from "./api.js" */
/** @import {Spend, Status, Upstream} from "./api.js" */
import { answerTroubles, refusalTroubles } from "./calls.js";
import { plural, sum } from "./format.js";
import { isObserved, observes, unenforced } from "./modes.js";

/**
 * @typedef {{tone: "bad" | "warn" | "good" | "idle", text: string, rule?: string}} Condition
 * @typedef {{name: string, troubles: Condition[], state: Condition}} Verdict
 * @typedef {Verdict & {upstream: Upstream, minute: Minute | undefined, held: number}} Row
 */

const ORDER = ["bad", "warn", "good", "idle"];

/** These rules give notice; the others mean that calls are going wrong now. */
const WARNINGS = ["quota-pace", "quota-low", "usage-drift", "spend-pace", "spend-low", "unpriced",
  "budget-empty", "slow"];

/** For the rules whose names would mislead, or say too little, as a title. */
const TITLES = new Map([
  ["budget-empty", "Too many failures to retry"],
  ["spend-spent", "Spend limit reached"],
  ["spend-low", "Spend limit nearly reached"],
  ["errors", "Calls failing"],
  ["slow", "Slow answers"],
]);

/** The names that alerts give to the limits over all upstreams. No upstream can have either. */
const [ALL, RUN] = ["*", "this run"];

/** @param {string} name */
export const isTotal = (name) => name === ALL || name === RUN;

/** @param {string} name */
export const placeTitle = (name) => (name === ALL ? "all upstreams" : name);

/** @param {Spend} spend */
export const isSpent = ({ remaining }) => remaining !== null && Number(remaining) === 0;

/** @param {Upstream} upstream */
export const isMetered = ({ spend, models, unmetered }) =>
  spend.length + models.length + unmetered > 0;

/** @type {(a: Condition, b: Condition) => number} */
export const worstFirst = (a, b) => ORDER.indexOf(a.tone) - ORDER.indexOf(b.tone);

/** @param {Alert} alert */
export const toneOf = (alert) => (WARNINGS.includes(alert.rule) ? "warn" : "bad");

/** @param {string} rule */
export const ruleTitle = (rule) =>
  TITLES.get(rule) ?? rule[0].toUpperCase() + rule.slice(1).replaceAll("-", " ");

/**
 * @param {Quota} quota
 * @returns {Condition[]}
 */
function quotaTroubles({ route, used, remaining, forecast, on_limit, limit, max_spend }) {
  const on = route ? ` on ${route}` : "";
  const rule = "quota-spent";
  // The cap is seldom a whole number of units. It is reached when no more will be let through.
  if (max_spend !== null && used && forecast && forecast.projected > used) {
    const text = `Overage cap reached${on}`;
    if (used >= limit + forecast.overage) return [{ tone: "bad", text, rule }];
  }
  // A limit of 0 only puts a price on every call.
  if (limit === 0) return [];
  if (remaining === 0) {
    const text = on_limit === "allow" ? `Over quota${on}` : `Quota spent${on}`;
    return [{ tone: "bad", text, rule }];
  }
  const text = `Quota will run out${on}`;
  return forecast?.runs_out_at ? [{ tone: "warn", text, rule: "quota-pace" }] : [];
}

/**
 * A spend limit seldom reaches zero, as it refuses a call that would not fit. Its alert says so.
 * @param {Spend[]} limits
 * @param {Alert[]} firing
 * @returns {Condition[]}
 */
function spendTroubles(limits, firing) {
  return limits.flatMap(/** @returns {Condition[]} */ (spend) => {
    const on = spend.route ? ` on ${spend.route}` : "";
    const rule = "spend-spent";
    if (isSpent(spend) || firing.some((it) => it.rule === rule && it.route === spend.route)) {
      return [{ tone: "bad", text: `Spend limit reached${on}`, rule }];
    }
    const text = `Spend limit will run out${on}`;
    return spend.forecast?.runs_out_at ? [{ tone: "warn", text, rule: "spend-pace" }] : [];
  });
}

/**
 * The state comes first, as it is known at once and also where a rule is turned off.
 * @param {Condition[]} state
 * @param {Alert[]} firing
 */
function withAlerts(state, firing) {
  const found = [...state];
  for (const alert of firing) {
    if (found.some(({ rule }) => rule === alert.rule)) continue;
    // That alert goes on for a while after the breaker has closed, in case it opens again.
    if (alert.rule === "breaker-open") found.push({ tone: "warn", text: "Breaker was open" });
    else found.push({ tone: toneOf(alert), text: ruleTitle(alert.rule), rule: alert.rule });
  }
  const isForecast = (/** @type {Condition} */ { rule }) => (rule?.endsWith("-pace") ? 1 : 0);
  const distinct = [...new Map(found.map((each) => [each.text, each])).values()];
  return distinct.sort((a, b) => worstFirst(a, b) || isForecast(a) - isForecast(b));
}

/**
 * The limits over all upstreams that need attention.
 * @param {Status} status
 * @param {Alerts} alerts
 * @returns {Verdict[]}
 */
export function assessTotals(status, alerts) {
  return [RUN, ALL].flatMap((name) => {
    const limits = status.spend.filter(({ per }) => (per === "run") === (name === RUN));
    const firing = alerts.firing.filter((alert) => alert.upstream === name);
    const observed = status.upstreams.every((upstream) => isObserved(upstream));
    const troubles = withAlerts(unenforced(spendTroubles(limits, firing), observed), firing);
    return troubles.length ? [{ name, troubles, state: troubles[0] }] : [];
  });
}

/**
 * @param {Upstream} upstream
 * @param {Upstream | Upstream["routes"][number]} place
 * @returns {Condition[]}
 */
function breakerTroubles(upstream, place) {
  const on = place === upstream ? "" : ` on ${place.name}`;
  const rule = "breaker-open";
  if (upstream.many_hosts) {
    // Each host has breakers of its own, and says nothing of the others.
    const text = `${plural(place.open_breakers, "host breaker")} open${on}`;
    return place.open_breakers > 0 ? [{ tone: "warn", text, rule }] : [];
  }
  if (place.breaker === "open") return [{ tone: "bad", text: `Breaker open${on}`, rule }];
  if (place.open_breakers > 0) return [{ tone: "bad", text: `Breaker partly open${on}`, rule }];
  return place.breaker === "recovering" ? [{ tone: "warn", text: `Recovering${on}`, rule }] : [];
}

/**
 * @param {Upstream} upstream
 * @param {Alert[]} firing
 */
function stateOf(upstream, firing) {
  /** @type {(applies: number | boolean, text: string) => Condition[]} */
  const warning = (applies, text) => (applies ? [{ tone: "warn", text }] : []);
  const places = [upstream, ...upstream.routes];
  const found = warning(upstream.paused, "Paused");
  for (const place of places) {
    const on = place === upstream ? "" : ` on ${place.name}`;
    const waits = warning(place.provider_pauses, `Provider asked to wait${on}`);
    found.push(...unenforced([...breakerTroubles(upstream, place), ...waits], observes(place)));
  }
  for (const observed of [false, true]) {
    const learned = upstream.learned.filter((it) => isObserved(upstream, it.route) === observed);
    const held = sum(places.filter((it) => observes(it) === observed).map((it) => it.held));
    const limits = plural(learned.length, "learned limit");
    const slowed = observed ? "Would be slowed" : "Slowed";
    found.push(...warning(learned.length, `${slowed} by ${limits}`));
    found.push(...warning(held, `${plural(held, "request")} ${observed ? "would be " : ""}held`));
  }
  for (const quota of upstream.quotas) {
    found.push(...unenforced(quotaTroubles(quota), isObserved(upstream, quota.route)));
  }
  for (const spend of upstream.spend) {
    found.push(...unenforced(spendTroubles([spend], firing), isObserved(upstream, spend.route)));
  }
  return found;
}

/**
 * What a pause has refused is no trouble once the pause is lifted.
 * @param {Upstream} upstream
 * @param {Pause[]} pauses
 * @param {Minute | undefined} minute
 * @returns {Condition[]}
 */
function pauseTroubles(upstream, pauses, minute) {
  const own = pauses.filter(({ upstream: on }) => on === null || on === upstream.name);
  const texts = own.filter(({ kind }) => kind === "route").map(({ name }) => `Paused on ${name}`);
  const refuses = minute?.refused && minute.recent.paused;
  if (refuses && own.length && !texts.length && !upstream.paused) texts.push("Some calls paused");
  return texts.map((text) => ({ tone: "warn", text }));
}

/**
 * The worst first, and then by name, so that rows move only when a state changes.
 * @param {Status} status
 * @param {Alerts} alerts
 * @param {Overview} overview
 * @param {Verdict[]} totals
 * @returns {Row[]}
 */
export function assess(status, alerts, overview, totals) {
  const spent = totals.find(({ state }) => state.rule === "spend-spent");
  const minutes = new Map(Object.entries(overview.last_minute));
  const rows = status.upstreams.map((upstream) => {
    const minute = minutes.get(upstream.name);
    const held = sum([upstream, ...upstream.routes].map((place) => place.held));
    // `refusals` goes on for a minute after a pause is lifted, or a limit is raised.
    const refuses = minute && minute.recent.refused + minute.recent.would_refuse > 0;
    const firing = alerts.firing.filter((alert) => alert.upstream === upstream.name)
      .filter(({ rule }) => rule !== "refusals" || refuses);
    const state = stateOf(upstream, firing);
    state.push(...pauseTroubles(upstream, status.pauses, minute));
    const refusedForSpend = minute?.reasons.includes("spend");
    if (spent && (refusedForSpend || isMetered(upstream))) {
      /** @type {Condition} */
      const reached = { tone: "bad", text: `Spend limit of ${placeTitle(spent.name)} reached` };
      state.push(...unenforced([reached], isObserved(upstream)));
    } else if (refusedForSpend && !state.some(({ rule }) => rule === "spend-spent")) {
      state.push({ tone: "warn", text: "Calls refused for spend" });
    }
    if (minute) state.push(...answerTroubles(upstream, minute));
    if (minute) state.push(...refusalTroubles(minute, state));
    const troubles = withAlerts(state, firing);
    /** @type {Condition} */
    const calm = minute?.offered ? { tone: "good", text: "OK" }
      : { tone: "idle", text: minute ? "Idle" : "No calls" };
    return { name: upstream.name, upstream, minute, held, troubles, state: troubles[0] ?? calm };
  });
  return rows.sort((a, b) => worstFirst(a.state, b.state));
}
