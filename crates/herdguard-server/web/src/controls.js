/** Pause and resume, and the choice of theme. */

import { steer } from "./api.js";
import { announce, find, write } from "./dom.js";

const THEME = "herdguard-theme";

/**
 * Sends a resume at once, and a pause once it is confirmed.
 * @param {string} title What is paused or resumed.
 * @param {"pause" | "resume"} action
 * @param {() => Promise<{stored: boolean}>} send
 * @param {HTMLElement} notice Where to say that it went wrong.
 * @param {() => void} refresh
 */
export function perform(title, action, send, notice, refresh) {
  async function act() {
    try {
      const { stored } = await send();
      const warning = `The store is down, so the ${action} of ${title} holds only on this instance `
        + "until it is back.";
      announce(notice, stored ? "" : warning, "warn");
    } catch (error) {
      const why = /** @type {Error} */ (error).message;
      const stop = why.endsWith("?") ? "" : ".";
      announce(notice, `The ${action} of ${title} was not confirmed: ${why}${stop}`, "bad");
    }
    refresh();
  }

  if (action === "resume") return void act();
  const dialog = /** @type {HTMLDialogElement} */ (find("#confirm"));
  write(find("#confirm-title"), `Pause ${title}?`);
  dialog.returnValue = "";
  dialog.onclose = () => dialog.returnValue === "pause" && act();
  dialog.showModal();
}

/** @param {() => void} refresh */
export function wireSteering(refresh) {
  const button = find("#steer");
  button.addEventListener("click", () => {
    const { name } = button.dataset;
    const action = button.dataset.action === "resume" ? "resume" : "pause";
    // A button that is truly disabled would drop the focus.
    if (!name || button.ariaDisabled === "true") return;
    perform(name, action, () => steer(name, action), find("#steered"), refresh);
  });
}

/** @param {() => void} redraw */
export function wireTheme(redraw) {
  const choice = /** @type {HTMLSelectElement} */ (find("#theme"));
  /** @param {(storage: Storage) => void} use */
  function withStorage(use) {
    try {
      use(localStorage);
    } catch {
      // A browser that blocks storage forgets the choice, and no more.
    }
  }
  withStorage((storage) => (choice.value = storage.getItem(THEME) ?? ""));
  document.documentElement.dataset.theme = choice.value;
  choice.addEventListener("change", () => {
    document.documentElement.dataset.theme = choice.value;
    withStorage((storage) => storage.setItem(THEME, choice.value));
    redraw();
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}
