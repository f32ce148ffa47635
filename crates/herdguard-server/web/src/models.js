/** What an upstream's calls have cost, by model. */

/** @import {Model, Upstream} from "./api.js" */
import { announce, find, list, write } from "./dom.js";
import { count, money, plural } from "./format.js";
import { isMetered } from "./health.js";

/**
 * The calls whose cost may differ from the provider's bill.
 * @param {Model} model
 */
function doubtsOf({ estimated_calls, unpriced_calls }) {
  return [
    estimated_calls ? `${count(estimated_calls)} estimated` : "",
    unpriced_calls ? `${count(unpriced_calls)} at the default price` : "",
  ].filter(Boolean).join(" · ");
}

/**
 * @param {Upstream} upstream
 * @param {string} pricesOf The price table's date.
 */
export function showModels(upstream, pricesOf) {
  const { models, currency, unmetered } = upstream;
  find("#costs").hidden = !isMetered(upstream);
  find("#costs table").hidden = !models.length;
  list(find("#models"), "#model-row", models, ({ model }) => model ?? "", (row, each) => {
    const input = each.input_tokens + each.cached_input_tokens + each.cache_write_tokens;
    write(find("code", row), each.model ?? "(no model)");
    announce(find(".doubts", row), doubtsOf(each), "warn");
    write(find(".calls", row), count(each.calls));
    write(find(".input", row), count(input));
    write(find(".output", row), count(each.output_tokens));
    write(find(".cost", row), money(each.cost, currency));
  });
  const unread = `${plural(unmetered, "unmetered call")}, whose cost is in no figure or limit.`;
  announce(find("#unmetered"), unmetered ? unread : "", "warn");
  const scope = `${models.length ? "Calls" : "No metered call"} since this instance started.`;
  write(find("#costs-note"), `${scope} The price table is of ${pricesOf}.`);
}
