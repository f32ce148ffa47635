/** Which calls are only observed. For those a policy has a state, but refuses nothing. */

/** @import {Upstream} from "./api.js" */

/** @param {{mode: string}} place An upstream's calls that match no route, or a route. */
export const observes = ({ mode }) => mode === "observe";

/**
 * Whether all the calls of a route, or with none all of the upstream's, are only observed.
 * @param {Upstream} upstream
 * @param {string?} [route]
 */
export function isObserved(upstream, route) {
  const named = upstream.routes.find(({ name }) => name === route);
  return named ? observes(named) : [upstream, ...upstream.routes].every(observes);
}

/** @param {Upstream} upstream */
export const isAnyObserved = (upstream) => [upstream, ...upstream.routes].some(observes);

/**
 * Marks a policy's state that would otherwise read as if calls were being refused.
 * @template {{text: string}} T
 * @param {T[]} conditions
 * @param {boolean} observed
 */
export const unenforced = (conditions, observed) =>
  conditions.map((it) => (observed ? { ...it, text: `${it.text} (not enforced)` } : it));
