/** Pause and resume, and the choice of theme. */

import { steer } from "./api.js";
import { announce, find, write } from "./dom.js";

const THEME = "herdguard-theme";

/** @param {() => void} refresh */
export function wireSteering(refresh) {
  const button = find("#steer");
  const dialog = /** @type {HTMLDialogElement} */ (find("#confirm"));

  /** @type {(name: string, action: "pause" | "resume") => Promise<void>} */
  async function act(name, action) {
    try {
      const { stored } = await steer(name, action);
      const warning = `The store is down, so the ${action} of ${name} holds only on this instance `
        + "until it is back.";
      announce(find("#steered"), stored ? "" : warning, "warn");
    } catch (error) {
      const why = /** @type {Error} */ (error).message;
      announce(find("#steered"), `The ${action} of ${name} was not confirmed: ${why}.`, "bad");
    }
    refresh();
  }

  button.addEventListener("click", () => {
    const { name, action } = button.dataset;
    // A button that is truly disabled would drop the focus.
    if (!name || button.ariaDisabled === "true") return;
    if (action === "resume") return void act(name, action);
    write(find("#confirm-title"), `Pause ${name}?`);
    dialog.returnValue = "";
    dialog.onclose = () => dialog.returnValue === "pause" && act(name, "pause");
    dialog.showModal();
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
