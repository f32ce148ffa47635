/** A uPlot chart that follows its box and the theme. */

/** @import uPlot from "uplot" */
import { compact } from "./format.js";

/**
 * @typedef {{color: string, width: number, dash?: number[], fill?: boolean, dot?: boolean,
 *   gaps?: boolean}} Line
 * @typedef {{lines: Line[], ticks: number[], tick: (time: number, step: number) => string,
 *   amount?: (value: number) => string, hooks?: uPlot.Hooks.Arrays, cursor?: boolean}} Look
 */

const LIBRARY = "./uplot.js";
const FONT = "11px system-ui, sans-serif";

/** @type {typeof uPlot | undefined} */
let Plot;

/** Not a static import, as a build can lack the library and the rest of the page must work. */
export async function loadCharts() {
  Plot ??= (await import(LIBRARY)).default;
}

/**
 * A canvas cannot read the style sheet's variables, so an element resolves them.
 * @param {string} name
 * @param {number} [alpha]
 */
export function color(name, alpha = 1) {
  const probe = document.head;
  probe.style.color = `var(--${name})`;
  return getComputedStyle(probe).color.replace(")", `, ${alpha})`);
}

export class Chart {
  /** @type {uPlot | undefined} */
  #plot;
  /** @type {[number, number]} */
  #range = [0, 1];
  #box;
  #look;

  /**
   * @param {HTMLElement} box
   * @param {Look} look
   */
  constructor(box, look) {
    this.#box = box;
    this.#look = look;
    new ResizeObserver(() => box.clientWidth && this.#plot?.setSize(this.#size())).observe(box);
  }

  /**
   * @param {uPlot.AlignedData} data
   * @param {[number, number]} range
   * @param {string} description For a screen reader.
   */
  draw(data, range, description) {
    this.#range = range;
    this.#box.hidden = !Plot;
    this.#box.setAttribute("aria-label", description);
    if (this.#plot) this.#plot.setData(data);
    else if (Plot) this.#plot = new Plot(this.#options(), data, this.#box);
  }

  #size() {
    return { width: this.#box.clientWidth, height: this.#box.clientHeight };
  }

  /** @returns {uPlot.Options} */
  #options() {
    const { lines, ticks, tick, amount = compact, hooks = {}, cursor = false } = this.#look;
    const axis = { font: FONT, stroke: () => color("quiet"), ticks: { show: false } };
    return {
      ...this.#size(),
      padding: [12, 22, 0, 0],
      legend: { show: false },
      cursor: { show: cursor, y: false, drag: { x: false }, points: { show: false } },
      hooks,
      scales: {
        x: { range: () => this.#range },
        y: { range: (_, least, most) => [Math.min(0, least * 1.1), most > 0 ? most * 1.08 : 1] },
      },
      axes: [
        {
          ...axis,
          size: 28,
          space: 70,
          incrs: ticks,
          grid: { show: false },
          values: (_, times, _axis, _space, step) => times.map((time) => tick(time, step)),
        },
        {
          ...axis,
          size: (_, labels) => Math.max(46, ...(labels ?? []).map(({ length }) => 16 + 7 * length)),
          grid: { stroke: () => color("line"), width: 1 },
          values: (_, values) => values.map((value) => amount(value || 0)),
        },
      ],
      series: [{}, ...lines.map(seriesOf)],
    };
  }
}

/**
 * @param {Line} line
 * @returns {uPlot.Series}
 */
function seriesOf(line) {
  const stroke = () => color(line.color);
  /** @type {uPlot.Series.Points.Filter} */
  const last = (plot, index) => [[...plot.data[index]].findLastIndex((value) => value !== null)];
  /** @type {uPlot.Series.Points.Filter} */
  const lone = (plot, index) => [...plot.data[index]].flatMap((value, at, all) =>
    (value !== null && (all[at - 1] ?? all[at + 1] ?? null) === null ? [at] : []));
  // A line needs two values in a row, so one that stands alone is a dot.
  const dots = line.dot ? { size: 8, filter: last } : line.gaps && { size: 4, filter: lone };
  return {
    stroke,
    width: line.width,
    dash: line.dash?.map((length) => length * devicePixelRatio),
    fill: line.fill ? () => color(line.color, 0.18) : undefined,
    spanGaps: !line.gaps,
    points: dots ? { show: true, fill: stroke, ...dots } : { show: false },
  };
}
