/** Making elements. Strings always become text, so no name can be taken for markup. */

import { effect, Signal, untracked } from "../signal.js";
import { complain } from "../state/notices.js";

/** @typedef {Node | string | false | null | undefined} Child */

const SVG = "http://www.w3.org/2000/svg";
const NAME_END = 12;
export const ICONS = {
  previous: "M14.5 6l-6 6 6 6",
  next: "M9.5 6l6 6-6 6",
  up: "M6 14.5l6-6 6 6",
  undo: "M9 5 4.5 9.5 9 14M4.5 9.5H15a4.75 4.75 0 0 1 0 9.5h-4",
  redo: "M15 5l4.5 4.5L15 14M19.5 9.5H9A4.75 4.75 0 0 0 9 19h4",
  help: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M9.5 9.5a2.5 2.5 0 1 1 3.6 2.2c-.8.4-1.1 1-1.1 1.8M12 16.5v.1",
  export: "M12 4v11M7.5 10.5 12 15l4.5-4.5M5 19.5h14",
  contrast: "M4 12a8 8 0 1 0 16 0a8 8 0 1 0-16 0M12 4v16M12 8h6.5M12 12h8M12 16h6.5",
  fit: "M14 4h6v6M20 4l-6 6M10 20H4v-6M4 20l6-6",
  eye: "M3 12c2-4 5-6 9-6s7 2 9 6c-2 4-5 6-9 6s-7-2-9-6zM9.5 12a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0",
  check: "M5 12.5l4.5 4.5L19 7.5",
  rename: "M5 19l1-4L16 5l3 3L9 18z",
  close: "M7 7l10 10M17 7 7 17",
  settings:
    "M4 7h9M17 7h3M4 17h3M11 17h9M13 7a2 2 0 1 0 4 0a2 2 0 1 0-4 0M7 17a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
  chart: "M4 18l5-6 4 3 7-9M15 6h5v5",
};

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} properties or only its class
 * @param {Child[]} children
 */
export function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, typeof properties === "string" ? { className: properties } : properties);
  return fill(made, ...children);
}

/** @template {Element} T @param {T} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flatMap((child) => child || []));
  return parent;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** The button that the pointer is down on. */
const pressed = new Signal(/** @type {Element | null} */ (null));
addEventListener("pointerdown", ({ target }) =>
  pressed.set(/** @type {Element} */ (target).closest("button")),
);
for (const type of ["pointerup", "pointercancel"])
  addEventListener(type, () => setTimeout(() => pressed.set(null)));

/** Keep an element's children as the signals say. @template {Element} T @param {T} parent @param {() => Child[]} children */
export function live(parent, children) {
  effect(() => {
    // A button that is replaced between the press and the release would never get its click.
    if (parent.contains(untracked(() => pressed.value))) void pressed.value;
    else fill(parent, ...children());
  });
  return parent;
}

/** @param {string} outline @param {string} [className] @param {string} [viewBox] */
export function icon(outline, className = "icon", viewBox = "0 0 24 24") {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  path.setAttribute("d", outline);
  const attributes = {
    class: className,
    viewBox,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  };
  for (const [name, value] of Object.entries(attributes)) svg.setAttribute(name, value);
  return fill(svg, path);
}

/** A handler whose failure is shown to the person. @param {() => unknown} action */
export const attempt = (action) => () => void (async () => action())().catch(complain);

/** @param {string} className @param {() => unknown} action @param {Child[]} children */
export const button = (className, action, ...children) =>
  element("button", { className, type: "button", onclick: attempt(action) }, ...children);

/** @param {string} outline @param {string} title @param {() => unknown} action */
export const iconButton = (outline, title, action, disabled = false) =>
  Object.assign(button("square", action, icon(outline)), { title, ariaLabel: title, disabled });

/** @param {string} name */
export const key = (name) => element("kbd", { ariaHidden: "true" }, name);

/** @param {Child[]} children */
export const row = (...children) => element("div", "row", ...children);

/** @param {[value: string, text: string][]} options @param {string} ariaLabel */
export const menu = (options, ariaLabel) =>
  element("select", { ariaLabel }, ...options.map(([value, text]) => new Option(text, value)));

/** @param {string} ariaLabel @param {[number, number, number]} range @param {(value: number) => void} use */
export function slider(ariaLabel, [min, max, step], use) {
  const limits = { min: `${min}`, max: `${max}`, step: `${step}` };
  const made = element("input", { type: "range", ariaLabel, ...limits });
  made.oninput = () => use(made.valueAsNumber);
  made.onpointerup = () => made.blur();
  return made;
}

/** @param {{value: boolean}} signal */
export const toggle = (signal) => () => {
  signal.value = !signal.value;
};

/** A long one is cut in the middle, since names mostly differ at their ends. @param {string} name */
export function fileName(name, className = "") {
  const letters = [...name];
  const cut = Math.max(letters.length - NAME_END, 0);
  const [start, end] = [letters.slice(0, cut).join(""), letters.slice(cut).join("")];
  const properties = { className: `file ${className}`, title: name };
  return element("span", properties, element("span", "name", start), element("span", "fixed", end));
}
