/** Numbers and times, as the page spells them. Times are Unix seconds, shown in the local zone. */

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
export const moment = times({ day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });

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

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);
