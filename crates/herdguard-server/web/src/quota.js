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
function factsOf(quota, burn) {
  const { limit, drift, spend, max_spend, currency, timezone, forecast } = quota;
  const [used, left] = [quota.used ?? 0, quota.remaining ?? 0];
  /** @type {Fact[]} */
  const facts = [["Used", count(used)]];
  // A limit of 0 only puts a price on every call, so it has nothing to run out of.
  if (limit) facts.push(["Left", `${count(left)} of ${count(limit)}`]);
  if (forecast && burn) {
    const paces = paceFacts(forecast, burn, { used, left, timezone }, count);
    facts.push(...(limit ? Object.values(paces) : [paces.pace, paces.resets]));
  }
  if (drift) facts.push(["Used outside the guard", count(drift)]);
  if (spend !== null) {
    facts.push(["Overage so far", money(spend, currency), limit && Number(spend) ? "bad" : ""]);
  }
  if (max_spend !== null) facts.push(["Overage cap", money(max_spend, currency)]);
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
    troubled: (limit > 0 && remaining === 0) || Boolean(forecast?.runs_out_at),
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
