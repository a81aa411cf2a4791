/** The first screen: the classes, and what the model is to give. */

import { button, element, row } from "../panels/dom.js";
import { drawable } from "../state/classes.js";
import { counted } from "../state/notices.js";
import { about, images, keysIn, refresh, rounds, task } from "../state/project.js";
import { ask } from "../sync/server.js";
import { dialog, section, showDialog } from "./dialog.js";
import { steps } from "./help.js";

const TASKS = [
  ["masks", "Outlines", "Count and measure"],
  ["boxes", "Boxes", "Only find and count"],
  ["label_maps", "Label maps", "A class for every pixel"],
];

const answered = () => `welcomed/${about.value.id}`;

/** Whether the task is still open: there are no labels, and no model. */
export const isBlank = () =>
  !keysIn("started", "partly", "finished").length && !rounds.value.length;

/** Until it has been answered in this tab. */
export const isWelcomeDue = () => isBlank() && !sessionStorage.getItem(answered());

export function showWelcome() {
  const radios = TASKS.map(([value]) =>
    element("input", { type: "radio", name: "task", value, checked: value === task.value }),
  );
  const choices = TASKS.map(([, title, text], at) =>
    element(
      "label",
      "choice",
      row(radios[at], element("b", {}, title)),
      element("p", "soft", text),
    ),
  );
  const isUnnamed = drawable.value.length === 1 && drawable.value[0].name === "object";
  const names = element("input", { type: "text", ariaLabel: "Classes" });
  names.placeholder = "Such as: nucleus. Put commas between several classes";
  const begin = button(
    "primary",
    async () => {
      const classes = names.value.split(",").flatMap((name) => name.trim() || []);
      await ask("task", { task: radios.find((each) => each.checked)?.value, classes }, "PUT");
      await refresh();
      sessionStorage.setItem(answered(), "yes");
      dialog.close();
    },
    "Start labelling",
  );
  names.onkeydown = (event) => {
    if (event.key === "Enter") begin.click();
  };
  (isUnnamed ? names : begin).autofocus = true;
  showDialog(
    `Teach a model from your ${counted(images.value.length, "image")}`,
    [
      steps(),
      isUnnamed && section("What are you looking for?", names),
      section("What should the model give?", element("div", "columns", ...choices)),
    ],
    [element("span", "soft grow", "Every change is saved at once. Press ? for the keys."), begin],
  );
}
