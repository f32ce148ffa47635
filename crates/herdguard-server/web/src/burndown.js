/** A panel for quotas or spend limits: the chosen one's figures, and its chart and forecast. */

/** @import {Burn} from "./api.js" */
import { Chart } from "./chart.js";
import { copy, find, list, write } from "./dom.js";
import { day, minute, moment, parseTime } from "./format.js";

/**
 * @typedef {[name: string, value: string, tone?: string]} Fact
 * @typedef {{used: number, reserved: number, projected: number, ceiling: number}} Use
 * @typedef {{route: string?, per: string, title: string, limit: number, troubled: boolean,
 *   use: Use?, facts: (burn: Burn | undefined) => Fact[]}} Limit
 */

const [HOUR, DAY] = [3600, 86_400];

/** A quota is drawn as what is left, so that overage is below zero. Spend is drawn as it rises. */
const KINDS = {
  quota: { line: "Left", description: "Units left", falls: true },
  spend: { line: "Spent", description: "Spend", falls: false },
};

/**
 * Each line as pairs of a time and the use, in the order of the chart's lines.
 * @param {number} limit
 * @param {Use} use
 * @param {Burn} burn
 * @returns {[number, number][][]}
 */
function linesOf(limit, { used, reserved, projected, ceiling }, burn) {
  const { start, end, since, at } = burn;
  const seen = burn.samples.filter(([time]) => time < at);
  seen.push([at, used]);
  // The forecast levels off where the guard will begin to refuse.
  const last = Math.max(used, Math.min(projected, ceiling));
  const levels = projected > last ? at + ((end - at) * (last - used)) / (projected - used) : end;
  return [
    [[start, limit], [end, limit]],
    [[start, 0], [end, limit]],
    [[since, 0], seen[0]],
    [[at, used], [Math.max(at, levels), last], [end, last]],
    reserved ? [[at, used + reserved]] : [],
    seen,
  ];
}

/**
 * A pace is a day's, and a time is in the limit's zone, as in `herdguard status`.
 * @param {{per_day: number | string, affordable_per_day: number | string,
 *   runs_out_at: string?}} forecast
 * @param {Burn} burn
 * @param {{used: number, left: number, timezone: string}} limit
 * @param {(amount: number) => string} spell
 * @returns {Record<"pace" | "lasting" | "runsOut" | "resets", Fact>}
 */
export function paceFacts(forecast, burn, { used, left, timezone }, spell) {
  const { per_day, affordable_per_day, runs_out_at } = forecast;
  /** @type {(daily: number | string, total: number) => string} */
  const pace = (daily, total) =>
    `${total && !Number(daily) ? `under ${spell(1)}` : spell(Number(daily))} a day`;
  return {
    pace: ["Pace", pace(per_day, used)],
    lasting: ["Pace that would last", pace(affordable_per_day, left)],
    runsOut: !left ? ["Runs out", "Already spent", "bad"]
      : runs_out_at ? ["Runs out", moment(parseTime(runs_out_at), timezone), "warn"]
        : ["Runs out", burn.per === "day" ? "Not today" : `Not this ${burn.per}`],
    resets: ["Resets", moment(burn.end, timezone)],
  };
}

export class BurnDown {
  #panel;
  #kind;
  #heading;
  #chart;

  /**
   * @param {HTMLElement} panel
   * @param {Burn["kind"]} kind
   * @param {string} heading
   */
  constructor(panel, kind, heading) {
    this.#panel = panel;
    this.#kind = kind;
    this.#heading = heading;
    panel.append(copy("#burn-down"));
    find("select", panel).ariaLabel = heading;
    write(find(".sent", panel), KINDS[kind].line);
    this.#chart = new Chart(find(".chart", panel), {
      lines: [
        { color: "bad", width: 1 },
        { color: "offered", width: 1 },
        { color: "accent", width: 2, dash: [2, 3] },
        { color: "refused", width: 2, dash: [6, 4] },
        { color: "warn", width: 2, dot: true },
        { color: "accent", width: 2, dot: true },
      ],
      ticks: [300, 600, 1800, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, 5 * DAY, 10 * DAY, 15 * DAY],
      tick: (time, step) => (step < DAY ? minute(time) : day(time)),
    });
  }

  /**
   * @param {string} owner Whose limits they are. A choice among them lasts while this is the same.
   * @param {Limit[]} limits With none, the panel is hidden.
   * @param {Burn[]} burns
   */
  show(owner, limits, burns) {
    const panel = this.#panel;
    const limit = this.#choose(owner, limits);
    panel.hidden = !limit;
    if (!limit) return;
    write(find("h3", panel), this.#heading + (limits.length > 1 ? "" : `: ${limit.title}`));
    find(".unknown", panel).hidden = Boolean(limit.use);
    find(".burn", panel).hidden = !limit.use;
    if (!limit.use) return;

    const burn = burns.find(
      ({ kind, route, per }) => kind === this.#kind && route === limit.route && per === limit.per,
    );
    list(find(".facts", panel), "#fact-row", limit.facts(burn), ([name]) => name, (row, fact) => {
      write(find("dt", row), fact[0]);
      write(find("dd", row), fact[1], fact[2]);
    });
    find(".plot", panel).hidden = !burn;
    find(".reserved", panel).hidden = !limit.use.reserved;
    if (burn) this.#draw(limit.limit, limit.use, burn);
  }

  /**
   * @param {string} owner
   * @param {Limit[]} limits
   */
  #choose(owner, limits) {
    const choice = /** @type {HTMLSelectElement} */ (find("select", this.#panel));
    const keyOf = (/** @type {Limit} */ { route, per }) => `${owner}/${route}/${per}`;
    const limit = limits.find((each) => keyOf(each) === choice.selectedOptions[0]?.dataset.key)
      ?? limits.find((each) => each.troubled)
      ?? limits.at(0);
    list(choice, "#limit-option", limits, keyOf, (option, each) => write(option, each.title));
    const index = limit ? limits.indexOf(limit) : -1;
    if (choice.selectedIndex !== index) choice.selectedIndex = index;
    choice.hidden = limits.length < 2;
    return limit;
  }

  /**
   * @param {number} limit
   * @param {Use} use
   * @param {Burn} burn
   */
  #draw(limit, use, burn) {
    const { description, falls } = KINDS[this.#kind];
    const points = linesOf(limit, use, burn);
    const times = [...new Set(points.flat().map(([time]) => time))].sort((a, b) => a - b);
    const columns = points.map((line) => {
      const heights = new Map(line.map(([time, used]) => [time, falls ? limit - used : used]));
      return times.map((time) => heights.get(time) ?? null);
    });
    const label = `${description} over this ${burn.per}`;
    this.#chart.draw([times, ...columns], [burn.start, burn.end], label);
  }
}
