/** Changes the page in place, so that focus, selected text and open details outlast a refresh. */

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 * @returns {HTMLElement}
 */
export function find(selector, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @param {HTMLElement} element
 * @param {string} text
 * @param {string} [tone]
 */
export function write(element, text, tone) {
  if (element.textContent !== text) element.textContent = text;
  if (tone) element.dataset.tone = tone;
  else delete element.dataset.tone;
}

/**
 * Writes one of the guard's messages, in which backticks mark code. Every part stays text.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function writeProse(element, text) {
  if (element.dataset.prose === text) return;
  element.dataset.prose = text;
  const code = (/** @type {string} */ textContent) =>
    Object.assign(document.createElement("code"), { textContent });
  const parts = text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));
  element.replaceChildren(...parts.filter(Boolean));
}

/**
 * Shows an element only while it has something to say.
 * @param {HTMLElement} element
 * @param {string} text
 * @param {string} [tone]
 */
export function announce(element, text, tone) {
  element.hidden = !text;
  write(element, text, tone);
}

/**
 * @param {HTMLElement} link
 * @param {string?} name The upstream. With none, the link is plain text.
 */
export function linkTo(link, name) {
  if (name) link.setAttribute("href", `#/${name}`);
  else link.removeAttribute("href");
}

/** @param {string} template */
export function copy(template) {
  const { content } = /** @type {HTMLTemplateElement} */ (find(template));
  return document.importNode(find("*", content), true);
}

/**
 * Gives `parent` one copy of the template for each item, and keeps those that it already has.
 * @template T
 * @param {HTMLElement} parent
 * @param {string} template
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @param {(row: HTMLElement, item: T) => void} fill
 */
export function list(parent, template, items, keyOf, fill) {
  const children = /** @type {HTMLElement[]} */ ([...parent.children]);
  const old = new Map(children.map((row) => [row.dataset.key, row]));
  const rows = items.map((item) => {
    const key = keyOf(item);
    const row = old.get(key) ?? copy(template);
    old.delete(key);
    row.dataset.key = key;
    fill(row, item);
    return row;
  });
  const kept = new Set(rows);
  children.filter((row) => !kept.has(row)).forEach((row) => row.remove());
  rows.forEach((row, index) => {
    while (parent.children[index] !== row) {
      // Moving the focused row would blur it, so the others go round it.
      if (row.contains(document.activeElement)) parent.append(parent.children[index]);
      else parent.insertBefore(row, parent.children[index] ?? null);
    }
  });
}
