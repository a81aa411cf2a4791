/** The first screen, and the list of keys. */

import { addClass, changeClass, drawable } from "../state/classes.js";
import { counted } from "../state/notices.js";
import { images, refresh, task } from "../state/project.js";
import { ask } from "../state/server.js";
import { outlineTool } from "../tools/outline.js";
import { regionTool } from "../tools/region.js";
import { tools } from "../tools/toolbox.js";
import { button, dialog, element, footer, ICONS, icon, key, row, showDialog } from "./dom.js";

const STEPS = [
  [
    outlineTool.icon,
    "1. Click",
    "Click an object, and it is outlined. Mend it with more clicks or a brush.",
  ],
  [
    regionTool.icon,
    "2. Finish",
    "When an image, or a rectangle of it, is all labelled, mark it as finished.",
  ],
  [
    ICONS.chart,
    "3. Train",
    "After a few images, train. The model proposes the rest, and you correct it.",
  ],
];
const TASKS = [
  ["masks", "Outlines", "Count and measure"],
  ["boxes", "Boxes", "Only find and count"],
  ["label_maps", "Areas", "A class for every pixel"],
];
const KEYS = {
  Objects: [
    ["1 … 0", "Choose a class"],
    ["Shift-click", "Add a part"],
    ["Right-click", "Remove a part, or reject"],
    ["M", "Merge the selected"],
    ["Del", "Delete the selected"],
    ["Esc", "Deselect"],
    ["Y", "Accept all proposals"],
    ["Ctrl+Z", "Undo"],
    ["Ctrl+Shift+Z", "Redo"],
    ["T", "Train"],
  ],
  Images: [
    ["Enter", "Finish, then go on"],
    ["A  D", "Previous and next"],
    ["N", "The suggested image"],
    [",  .", "Planes of a stack"],
    ["Wheel  +  −", "Zoom"],
    ["Space-drag", "Pan; or right-drag"],
    ["F", "Fit the image"],
    ["C", "Contrast and channels"],
    ["H", "Hide the labels"],
  ],
};

/** @param {string} title @param {Node[]} children */
const section = (title, ...children) =>
  element("section", {}, element("h2", {}, title), ...children);

const steps = () =>
  element(
    "div",
    "columns",
    ...STEPS.map(([outline, title, text]) => {
      const made = section(title, element("p", "soft", text));
      made.prepend(element("span", "step-icon", icon(outline)));
      return made;
    }),
  );

export function showHelp() {
  const own = [...tools.value.map((tool) => [tool.key, tool.title]), ["[  ]", "Brush size"]];
  const groups = Object.entries({ Tools: own, ...KEYS }).map(([title, keys]) =>
    section(title, ...keys.map(([name, use]) => row(element("span", "grow soft", use), key(name)))),
  );
  const close = button("plain", () => dialog.close(), "Close");
  showDialog("How it works", steps(), element("div", "columns keys", ...groups), footer(close));
}

/** For a project with no labels yet. */
export function showWelcome() {
  const choices = TASKS.map(([value, title, text]) => {
    const radio = element("input", {
      type: "radio",
      name: "task",
      value,
      checked: value === task.value,
    });
    return element(
      "label",
      "choice",
      row(radio, element("b", {}, title)),
      element("p", "soft", text),
    );
  });
  const isUnnamed = drawable.value.length === 1 && drawable.value[0].name === "object";
  const names = element("input", { type: "text", ariaLabel: "Classes" });
  names.placeholder = "Such as: nucleus. Put commas between several classes";
  const begin = button(
    "primary",
    async () => {
      const chosen = /** @type {HTMLInputElement} */ (dialog.querySelector(":checked")).value;
      dialog.close();
      await ask("task", { task: chosen }, "PUT").then(refresh);
      const [first, ...others] = new Set(
        names.value.split(",").flatMap((name) => name.trim() || []),
      );
      if (first) await changeClass(drawable.value[0], { name: first });
      for (const name of others) await addClass(name, false);
    },
    "Start labelling",
  );
  names.onkeydown = (event) => {
    if (event.key === "Enter") begin.click();
  };
  (isUnnamed ? names : begin).autofocus = true;
  showDialog(
    `Teach a model from your ${counted(images.value.length, "image")}`,
    steps(),
    isUnnamed && section("What are you looking for?", names),
    section("What should the model give?", element("div", "columns", ...choices)),
    footer(
      element("span", "soft grow", "Every change is saved at once. Press ? for the keys."),
      begin,
    ),
  );
}
