/** An upstream's quotas, as a burn-down. */

/** @import {Burn, Quota, Upstream} from "./api.js" */
/** @import {Fact, Limit} from "./burndown.js" */
import { BurnDown, paceFacts } from "./burndown.js";
import { find } from "./dom.js";
import { count, every, money } from "./format.js";

const panel = new BurnDown(find("#quota"), "quota", "Quota");

/**
 * @param {Quota} quota
 * @param {Burn | undefined} burn
 */
function factsOf({ limit, remaining, drift, spend, currency, forecast }, burn) {
  /** @type {Fact[]} */
  const facts = [["Left", `${count(remaining ?? 0)} of ${count(limit)}`]];
  if (forecast && burn) {
    facts.push(...paceFacts(forecast, burn, remaining === 0, (units) => count(Math.round(units))));
  }
  if (drift) facts.push(["Used outside the guard", count(drift)]);
  if (spend && Number(spend)) facts.push(["Overage so far", money(spend, currency), "bad"]);
  if (forecast?.overage) {
    const price = forecast.spend && money(forecast.spend, currency);
    facts.push(["Overage forecast", price ?? `${count(forecast.overage)} units`, "warn"]);
  }
  return facts;
}

/**
 * @param {Quota} quota
 * @returns {Limit}
 */
function limitOf(quota) {
  const { route, per, limit, used, remaining, forecast } = quota;
  return {
    route,
    per,
    limit,
    title: `${route ? `${route}: ` : ""}${count(limit)} ${every(per)}`,
    troubled: remaining === 0 || Boolean(forecast?.runs_out_at),
    use: forecast && {
      used: used ?? 0,
      reserved: 0,
      projected: forecast.projected,
      ceiling: limit + forecast.overage,
    },
    facts: (burn) => factsOf(quota, burn),
  };
}

/**
 * @param {Upstream} upstream
 * @param {Burn[]} burns
 */
export function showQuota({ name, quotas }, burns) {
  panel.show(name, quotas.map(limitOf), burns);
}
