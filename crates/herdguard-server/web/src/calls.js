/** What an upstream's latest calls say about it. This needs no alert and no breaker. */

/** @import {Minute, Upstream} from "./api.js" */
/** @import {Condition} from "./health.js" */
import { duration, latency, percent } from "./format.js";

/** Shares of the latest attempts, or for refusals of the latest calls. */
const [SOME_FAIL, MANY_FAIL, MANY_SLOW, MANY_REFUSED, MOST] = [0.05, 0.25, 0.25, 0.1, 0.5];

/** Silence is trouble once it has lasted this long, and this many times the usual wait. */
const [SILENT_SECONDS, SILENT_FACTOR] = [10, 4];

/**
 * One mishap among good calls says nothing, but a lone call that went wrong is all that is known.
 * @param {number} part
 * @param {number} whole
 * @param {number} share
 */
const stands = (part, whole, share) => part >= whole * share && (part > 1 || part * whole === 1);

/**
 * @param {Upstream} upstream
 * @param {Minute} minute
 * @returns {Condition[]}
 */
function failing({ many_hosts }, { recent }) {
  // Some of many hosts are always down.
  const [some, many] = many_hosts ? [MOST, MOST] : [SOME_FAIL, MANY_FAIL];
  /** @type {[number, number, string][]} */
  const groups = [
    [recent.failed, recent.ended, "attempts"],
    [recent.writes_failed, recent.writes_ended, "writes"],
  ];
  for (const [share, tone] of /** @type {const} */ ([[many, "bad"], [some, "warn"]])) {
    for (const [failed, ended, noun] of groups) {
      const text = `${percent(failed, ended)} of ${noun} fail`;
      if (stands(failed, ended, share)) return [{ tone, text, rule: "errors" }];
    }
  }
  return [];
}

/**
 * @param {Upstream} upstream
 * @param {Minute} minute
 */
export function answerTroubles(upstream, minute) {
  const { recent: { ended, throttled, slow, slow_seconds }, usual, unanswered_for } = minute;
  const found = failing(upstream, minute);
  if (stands(throttled, ended, upstream.many_hosts ? MOST : SOME_FAIL)) {
    const text = `The API throttles ${percent(throttled, ended)} of attempts`;
    found.push({ tone: "warn", text, rule: "budget-empty" });
  }
  if (usual !== null && stands(slow, ended, MANY_SLOW)) {
    const text = `Slow: ${latency(slow_seconds / slow)}, usually ${latency(usual)}`;
    found.push({ tone: "warn", text, rule: "slow" });
  }
  const patience = Math.max(SILENT_SECONDS, SILENT_FACTOR * (usual ?? 0));
  if (upstream.in_flight && unanswered_for > patience) {
    found.push({ tone: "warn", text: `No answer for ${duration(unanswered_for)}` });
  }
  return found;
}

/**
 * Rate and concurrency limits refuse calls with no state to show for it.
 * @param {Minute} minute
 * @param {Condition[]} state What else is wrong, which may be the cause and then comes first.
 * @returns {Condition[]}
 */
export function refusalTroubles(minute, state) {
  const { refused, would_refuse, offered } = minute.recent;
  const rule = "refusals";
  /** @type {Condition[]} */
  const found = [];
  if (minute.refused && refused > offered * MANY_REFUSED) {
    const tone = refused >= offered * MOST && !state.length ? "bad" : "warn";
    found.push({ tone, text: `${percent(refused, offered)} of calls refused`, rule });
  }
  if (minute.would_refuse && would_refuse > offered * MANY_REFUSED) {
    const text = `Would refuse ${percent(would_refuse, offered)} of calls`;
    found.push({ tone: "warn", text, rule });
  }
  return found;
}
