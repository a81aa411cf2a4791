/** The list of classes. */

import { effect, Signal } from "../signal.js";
import {
  addClass,
  changeClass,
  chooseClass,
  current,
  drawable,
  removeClass,
} from "../state/classes.js";
import { classCounts } from "../state/project.js";
import { attempt, button, byId, element, ICONS, iconButton, key, live } from "./dom.js";

const NEW = -1;
/** The class whose name is being typed. */
const naming = new Signal(/** @type {number | null} */ (null));

export function startClasses() {
  const add = button("", () => naming.set(NEW), "Add class");
  const entries = live(element("div", "entries"), () => [
    ...drawable.value.map(entryOf),
    naming.value === NEW && element("div", "entry", nameField("", addClass)),
  ]);
  // Apart from the list, which would else be rebuilt under a name that is being typed.
  effect(() => {
    void [drawable.value, naming.value];
    for (const entry of /** @type {Iterable<HTMLElement>} */ (
      entries.querySelectorAll("[data-id]")
    )) {
      entry.ariaCurrent = `${entry.dataset.id === `${current.value?.id}`}`;
      const count = classCounts.value[entry.dataset.id ?? ""] ?? 0;
      entry.querySelector(".count")?.replaceChildren(count.toLocaleString("en"));
    }
  });
  byId("classes").append(
    element("div", "row heading", element("h2", "grow", "Classes"), add),
    entries,
  );
}

/** @param {LabelClass} entry @param {number} place */
function entryOf(entry, place) {
  const ariaLabel = `Colour of ${entry.name}`;
  const colour = element("input", { type: "color", value: entry.colour, ariaLabel });
  colour.onchange = attempt(() => changeClass(entry, { colour: colour.value }));
  if (naming.value === entry.id) {
    const field = nameField(entry.name, (name) => changeClass(entry, { name }));
    return element("div", "entry", colour, field);
  }
  const rename = () => naming.set(entry.id);
  const made = element(
    "div",
    "entry",
    place < 10 && key(`${(place + 1) % 10}`),
    colour,
    element("span", "name grow", entry.name),
    iconButton(ICONS.rename, `Rename ${entry.name}`, rename),
    iconButton(ICONS.close, `Remove ${entry.name}`, () => removeClass(entry)),
    element("span", { className: "count soft", title: "Labelled in all images" }),
  );
  const isOnRow = (/** @type {Event} */ { target }) =>
    !(/** @type {Element} */ (target).closest("button, input"));
  made.onclick = (event) => void (isOnRow(event) && chooseClass(entry));
  made.ondblclick = (event) => void (isOnRow(event) && rename());
  made.dataset.id = `${entry.id}`;
  return made;
}

/** @param {string} value @param {(name: string) => Promise<void>} use */
function nameField(value, use) {
  const field = element("input", {
    type: "text",
    className: "grow",
    value,
    ariaLabel: "Class name",
  });
  field.onkeydown = ({ key: pressed }) => {
    if (pressed === "Escape") field.value = value;
  };
  field.onblur = attempt(() => {
    field.onblur = null;
    naming.value = null;
    const name = field.value.trim();
    return name && name !== value && use(name);
  });
  queueMicrotask(() => field.select());
  return field;
}
