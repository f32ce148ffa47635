/** Numbers and times, as the page spells them. Times are Unix seconds. */

/** @param {Intl.NumberFormatOptions} options */
const numbers = (options) => new Intl.NumberFormat("en", options).format;

/** @param {Intl.DateTimeFormatOptions} options */
function times(options) {
  const { format } = new Intl.DateTimeFormat("en-GB", options);
  return (/** @type {number} */ seconds) => format(seconds * 1000);
}

export const count = numbers({});
export const compact = numbers({ notation: "compact", maximumSignificantDigits: 3 });
export const clock = times({ timeStyle: "medium" });
export const minute = times({ timeStyle: "short" });
export const day = times({ day: "numeric", month: "short" });

/**
 * In a limit's own zone, as `herdguard status` gives it. There a reset falls on a round hour.
 * @param {number} seconds
 * @param {string} timeZone
 * @returns {string}
 */
export function moment(seconds, timeZone) {
  try {
    // Each locale has abbreviations only for the zones near it, and offsets for the rest.
    const names = ["en-GB", "en-US"].map((locale) => {
      const format = new Intl.DateTimeFormat(locale, { timeZone, timeZoneName: "short" });
      return format.formatToParts(seconds * 1000).at(-1)?.value ?? timeZone;
    });
    const [hour, minute] = /** @type {const} */ (["2-digit", "2-digit"]);
    const time = times({ day: "numeric", month: "short", hour, minute, timeZone })(seconds);
    return `${time} ${names.find((name) => !/\d/.test(name)) ?? names[0]}`;
  } catch {
    // The guard's zones can be newer than the browser's.
    return moment(seconds, "UTC");
  }
}

const cents = numbers({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
const tiny = numbers({ maximumSignificantDigits: 2 });

/** @param {string} text RFC 3339 */
export const parseTime = (text) => Date.parse(text) / 1000;

/**
 * @param {number | string} figure
 * @param {string?} currency
 */
export function money(figure, currency) {
  const amount = Number(figure);
  const spell = Number.isInteger(amount) ? count : amount < 0.1 ? tiny : cents;
  return `${spell(amount)} ${currency ?? ""}`.trim();
}

/**
 * @param {number} number
 * @param {string} noun
 */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} per */
export const every = (per) => `${per === "hour" ? "an" : "a"} ${per}`;

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}

/** @param {number} seconds */
export function latency(seconds) {
  const [amount, unit] = seconds < 0.9995 ? [seconds * 1000, "ms"] : [seconds, "s"];
  return `${count(amount < 10 ? Math.round(amount * 10) / 10 : Math.round(amount))}\u00a0${unit}`;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const share = Math.min(100, Math.round((100 * part) / Math.max(1, whole)));
  return part && !share ? "<1%" : `${share}%`;
}

/** @param {number} size */
export function bytes(size) {
  const [unit, scale] = size < 2 ** 20 ? ["KiB", 2 ** 10] : ["MiB", 2 ** 20];
  return `${count(Math.ceil(size / scale))} ${unit}`;
}

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);
