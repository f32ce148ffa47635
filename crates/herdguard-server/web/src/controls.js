/** Pause and resume, and the choice of theme. */

import { Rejection, steer } from "./api.js";
import { find, write } from "./dom.js";
import { dismiss, notify } from "./notice.js";

const THEME = "herdguard-theme";

/**
 * Sends a resume at once, and a pause once it is confirmed.
 * @param {string} title What is paused or resumed.
 * @param {"pause" | "resume"} action
 * @param {() => Promise<{stored: boolean}>} send
 * @param {() => void} refresh
 */
export function perform(title, action, send, refresh) {
  async function act() {
    dismiss();
    try {
      const { stored } = await send();
      const warning = `The store is down, so the ${action} of ${title} holds only on this instance `
        + "until it is back.";
      if (!stored) notify(warning, "warn", ({ store }) => store.healthy);
      else notify(`${action === "pause" ? "Paused" : "Resumed"} ${title}.`, "good", () => true);
    } catch (error) {
      const why = /** @type {Error} */ (error).message;
      const text = `The ${action} of ${title} was not confirmed: ${why}`;
      // Once the guard answers again, the page itself shows whether it was done.
      notify(why.endsWith("?") ? text : `${text}.`, "bad", () => !(error instanceof Rejection));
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

/**
 * A press changes what is under the pointer or has the focus: Resume becomes Pause, or the next row
 * moves up. So the second half of a double click, and a key that is held down, press nothing.
 */
function ignoreRepeatedPresses() {
  /** @type {(event: Event, isRepeat: boolean) => void} */
  function drop(event, isRepeat) {
    if (!isRepeat || !(event.target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("click", (event) => drop(event, event.detail > 1), true);
  addEventListener("keydown", (event) => drop(event, event.repeat && event.key === "Enter"), true);
}

/** @param {() => void} refresh */
export function wireSteering(refresh) {
  ignoreRepeatedPresses();
  find("#notice button").addEventListener("click", dismiss);
  const button = find("#steer");
  button.addEventListener("click", () => {
    const { name } = button.dataset;
    const action = button.dataset.action === "resume" ? "resume" : "pause";
    // A button that is truly disabled would drop the focus.
    if (!name || button.ariaDisabled === "true") return;
    perform(name, action, () => steer(name, action), refresh);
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
