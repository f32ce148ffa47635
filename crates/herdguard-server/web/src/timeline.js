/** The span of time that the charts of calls, failures and latency share. */

/** @import {History} from "./api.js" */
import { find } from "./dom.js";
import { clock, minute } from "./format.js";

/**
 * @typedef {Exclude<keyof History["traffic"], "end">} Column
 * @typedef {{seconds: number, title: string, times: number[], range: [number, number],
 *   column: (name: Column) => number[]}} Timeline
 */

const [SHORTEST, USUAL, LONGEST] = [10, 300, 900];

export const TIME_AXIS = {
  ticks: [2, 5, 10, 15, 30, 60, 120, 300, 600],
  /** @type {(time: number, step: number) => string} */
  tick: (time, step) => (step < 60 ? clock(time) : minute(time)),
  cursor: true,
};

/**
 * Back to the first call of the last five minutes, so that a short run of calls fills the chart.
 * @param {number[]} offered
 */
function fit(offered) {
  for (const most of [USUAL, LONGEST]) {
    const recent = offered.slice(-most);
    const first = recent.findIndex(Boolean);
    if (first >= 0) return Math.min(most, Math.max(SHORTEST, recent.length - first + 1));
  }
  return SHORTEST;
}

/**
 * @param {History["traffic"]} traffic
 * @returns {Timeline}
 */
export function timelineOf(traffic) {
  const seconds = Number(find("#span :checked").getAttribute("value")) || fit(traffic.offered);
  const { end } = traffic;
  const column = (/** @type {Column} */ name) => traffic[name].slice(-seconds);
  const times = column("offered").map((_, index, all) => end - (all.length - 1 - index));
  const parts = [[Math.floor(seconds / 60), "min"], [seconds % 60, "s"]];
  const title = parts.filter(([amount]) => amount).flat().join(" ");
  return { seconds, title, times, range: [end - seconds + 1, end], column };
}
