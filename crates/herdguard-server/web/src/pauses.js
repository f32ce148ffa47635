/** Pausing and resuming one caller, tenant, job or route. */

/** @import {Pause} from "./api.js" */
import { steerPart } from "./api.js";
import { perform } from "./controls.js";
import { find, list, write } from "./dom.js";
import { dismiss } from "./notice.js";

/** @type {WeakMap<Element, {pause: Pause, action: "pause" | "resume"}>} */
const offers = new WeakMap();

/** @param {Pause} pause */
const titleOf = ({ kind, name, upstream }) => `${kind} ${name} on ${upstream ?? "all upstreams"}`;

/**
 * Says what a button does.
 * @param {HTMLElement} button
 * @param {Pause} pause
 * @param {"pause" | "resume"} action
 */
export function offer(button, pause, action) {
  const verb = action === "pause" ? "Pause" : "Resume";
  write(button, verb);
  button.ariaLabel = `${verb} ${titleOf(pause)}`;
  button.classList.toggle("primary", action === "resume");
  offers.set(button, { pause, action });
}

/** @param {Pause[]} pauses */
export function showPauses(pauses) {
  find("#paused").hidden = !pauses.length;
  list(find("#pauses"), "#pause-row", pauses, (it) => JSON.stringify(it), (item, pause) => {
    write(find(".kind", item), pause.kind);
    write(find("b", item), pause.name);
    write(find(".place", item), pause.upstream ?? "all upstreams");
    offer(find("button", item), pause, "resume");
  });
}

/**
 * @param {() => string | undefined} chosen Gives the upstream that the page shows.
 * @param {() => void} refresh
 */
export function wirePauses(chosen, refresh) {
  /** @type {(pause: Pause, action: "pause" | "resume") => void} */
  function act(pause, action) {
    perform(titleOf(pause), action, () => steerPart(pause, action), refresh);
  }
  for (const card of ["#top", "#paused"]) {
    find(card).addEventListener("click", ({ target }) => {
      const offered = target instanceof Element && offers.get(target);
      if (offered) act(offered.pause, offered.action);
    });
  }
  const form = /** @type {HTMLFormElement} */ (find("#pause-form"));
  form.addEventListener("input", dismiss);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const [kind, name] = ["kind", "name"].map((field) => String(new FormData(form).get(field)));
    const upstream = chosen();
    if (upstream) act({ kind, name: name.trim(), upstream }, "pause");
  });
}
