/** The admin API, and the parts of its JSON that the page reads. */

/**
 * @typedef {{breaker: string, open_breakers: number, held: number, provider_pauses: number,
 *   mode: string}} Health
 * @typedef {{per_day: number, affordable_per_day: number, projected: number,
 *   runs_out_at: string?, overage: number, spend: string?}} Forecast
 * @typedef {{route: string?, per: string, limit: number, on_limit: string, currency: string?,
 *   timezone: string, max_spend: string?, used: number?, remaining: number?, drift: number?,
 *   spend: string?, forecast: Forecast?}} Quota
 * @typedef {{per_day: string, affordable_per_day: string, projected: string,
 *   runs_out_at: string?}} SpendForecast
 * @typedef {{route: string?, per: string, limit: string, currency: string, used: string?,
 *   reserved: string?, remaining: string?, timezone: string, forecast: SpendForecast?}} Spend
 * @typedef {{model: string?, calls: number, estimated_calls: number, unpriced_calls: number,
 *   input_tokens: number, cached_input_tokens: number, cache_write_tokens: number,
 *   output_tokens: number, cost: string}} Model
 * @typedef {{kind: string, concurrency: number?, rate: string[], quota: string[], tokens: string[],
 *   spend: string[], unlabelled: string, live: number, unlabelled_calls: number,
 *   overflowed_calls: number}} Each
 * @typedef {{kind: string, name: string, upstream: string?}} Pause
 * @typedef {Health & {name: string, url: string, paused: boolean, in_flight: number,
 *   waiting: number, quotas: Quota[], routes: (Health & {name: string})[], spend: Spend[],
 *   currency: string, unmetered: number, models: Model[], each: Each[],
 *   many_hosts: boolean, learned: Learned[], cache: Cache?, fallbacks: Fallback[],
 *   would_refuse: number, would_refuse_reasons: Record<string, number>,
 *   would_time_out: number}} Upstream
 * @typedef {{url: string, calls: number, tunnels: number, last_seen: string,
 *   callers: {name: string, calls: number}[]}} UnguardedHost
 * @typedef {{entries: number, bytes: number, joined: number, stale: number}} Cache
 * @typedef {{to: string, served: number, failed: number, refused: number}} Fallback
 * @typedef {{route: string?, host: string?, calls: string, measure: string, limit: number,
 *   from: string, why: string, on_trial: boolean, age_seconds: number}} Learned
 * @typedef {{version: string, upstreams: Upstream[], spend: Spend[], price_table: {date: string},
 *   each: Each[], pauses: Pause[], unguarded_hosts: UnguardedHost[],
 *   store: {shared: boolean, healthy: boolean, error: string?, fleet_size: number}}} Status
 *
 * @typedef {{rule: string, upstream: string, route: string?, request: string?, summary: string,
 *   action: string, advice: string, started_at: string, ended_at: string?, caller: string?,
 *   caller_basis: string?}} Alert
 * @typedef {{firing: Alert[], recent: Alert[]}} Alerts
 *
 * @typedef {{name: string?, peer: string?, user_agent: string?, calls: number, failures: number,
 *   refusals: number, spend: Record<string, string>}} TopRow
 * @typedef {{upstream: string?, by: string, window_seconds: number, spend_window_seconds: number,
 *   approximate: boolean, callers: TopRow[], tenants: TopRow[], jobs: TopRow[]}} Top
 *
 * @typedef {{offered: number, sent: number, refused: number, would_refuse: number, ended: number,
 *   failed: number}} Counts
 * @typedef {{offered: number, refused: number, paused: number, ended: number, failed: number,
 *   throttled: number, writes_ended: number, writes_failed: number, slow: number,
 *   slow_seconds: number, would_refuse: number}} Recent
 * @typedef {Counts & {reasons: string[], failures: string[], recent: Recent, usual: number?,
 *   quiet_for: number, unanswered_for: number}} Minute
 * @typedef {{now: number, started: number, callers: string, scheme: string,
 *   charts_problem: string?, last_minute: Record<string, Minute>, burns: Burn[]}} Overview
 * @typedef {{id: string, request: string, caller: string?, failures: number?, refused: number,
 *   wait: number}} Hold
 * @typedef {{kind: "quota" | "spend", route: string?, per: string, start: number, end: number,
 *   since: number, at: number, samples: [number, number][]}} Burn
 * @typedef {{traffic: {end: number} & Record<keyof Counts | "millis" | "slowest", number[]>,
 *   outages: [number, number?][], held: Hold[], burns: Burn[]}} History
 */

const PATIENCE_MS = 10_000;

/** The guard has answered, and will not do as it was asked. */
export class Rejection extends Error {
  /**
   * @param {string} message
   * @param {string | undefined} code
   */
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

/**
 * A reload can remove an upstream between two requests.
 * @param {unknown} error
 */
function unlessGone(error) {
  if (error instanceof Rejection && error.code === "unknown-upstream") return null;
  throw error;
}

/**
 * @param {string} path
 * @param {string} [method]
 * @param {string} [body]
 */
async function ask(path, method = "GET", body) {
  // A relative URL would inherit a login typed into the address bar, which fetch rejects.
  const url = new URL(path, location.origin + location.pathname);
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(url, { method, body, signal, cache: "no-store" }).catch(() => {
    throw new Error("the guard does not answer");
  });
  if (response.status === 401) throw new Error("the guard needs its token; reload to sign in");
  if (response.ok) return response.json();
  const answer = await response.json().catch(() => null);
  if (answer?.error?.message) throw new Rejection(answer.error.message, answer.error.code);
  throw new Error(`the answer was HTTP ${response.status}`);
}

/** @returns {Promise<[Status, Alerts, Overview]>} */
export function fetchAll() {
  return Promise.all([ask("api/status"), ask("api/alerts"), ask("api/dashboard/overview")]);
}

/**
 * @param {string} name
 * @returns {Promise<History?>}
 */
export function fetchHistory(name) {
  return ask(`api/dashboard/upstreams/${encodeURIComponent(name)}`).catch(unlessGone);
}

/**
 * @param {string} name
 * @param {"pause" | "resume"} action
 * @returns {Promise<{stored: boolean}>}
 */
export function steer(name, action) {
  return ask(`api/upstreams/${encodeURIComponent(name)}/${action}`, "POST");
}

/**
 * @param {{upstream: string?, by: string}} query
 * @returns {Promise<Top?>}
 */
export function fetchTop({ upstream, by }) {
  const query = new URLSearchParams(upstream === null ? { by } : { by, upstream });
  return ask(`api/top?${query}`).catch(unlessGone);
}

/**
 * @param {Pause} pause
 * @param {"pause" | "resume"} action
 * @returns {Promise<{stored: boolean}>}
 */
export function steerPart({ kind, name, upstream }, action) {
  return ask(`api/${action}`, "POST", JSON.stringify({ upstream, [kind]: name }));
}
