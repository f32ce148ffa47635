/** The spend limits of an upstream, and those over all upstreams, as burn-downs. */

/** @import {Burn, Spend, Upstream} from "./api.js" */
/** @import {Fact, Limit} from "./burndown.js" */
import { BurnDown, paceFacts } from "./burndown.js";
import { find } from "./dom.js";
import { every, money } from "./format.js";
import { isSpent } from "./health.js";

const own = new BurnDown(find("#spend"), "spend", "Spend");
const total = new BurnDown(find("#total"), "spend", "Spend of all upstreams");

/**
 * @param {Spend} spend
 * @param {Burn | undefined} burn The cap on one run has none, and no forecast.
 */
function factsOf(spend, burn) {
  const { used, reserved, remaining, currency, timezone, forecast } = spend;
  const spell = (/** @type {string | number | null} */ amount) => money(amount ?? 0, currency);
  /** @type {Fact[]} */
  const facts = [
    ["Used", spell(used)],
    ["Reserved", spell(reserved)],
    ["Left", spell(remaining), isSpent(spend) ? "bad" : undefined],
  ];
  if (forecast && burn) {
    facts.push(["Forecast, if not capped", spell(forecast.projected)]);
    const limit = { used: Number(used), left: Number(remaining), timezone };
    facts.push(...Object.values(paceFacts(forecast, burn, limit, spell)));
  }
  return facts;
}

/**
 * @param {Spend} spend
 * @returns {Limit}
 */
function limitOf(spend) {
  const { route, per, currency, used, reserved, forecast } = spend;
  const limit = Number(spend.limit);
  const period = per === "run" ? "for this run" : every(per);
  return {
    route,
    per,
    limit,
    title: `${route ? `${route}: ` : ""}${money(limit, currency)} ${period}`,
    troubled: isSpent(spend) || Boolean(forecast?.runs_out_at),
    use: used === null ? null : {
      used: Number(used),
      reserved: Number(reserved),
      projected: Number(forecast?.projected ?? used),
      ceiling: limit,
    },
    facts: (burn) => factsOf(spend, burn),
  };
}

/**
 * @param {Upstream} upstream
 * @param {Burn[]} burns
 */
export function showSpend({ name, spend }, burns) {
  own.show(name, spend.map(limitOf), burns);
}

/**
 * @param {Spend[]} spend
 * @param {Burn[]} burns
 */
export function showTotalSpend(spend, burns) {
  total.show("", spend.map(limitOf), burns);
}
