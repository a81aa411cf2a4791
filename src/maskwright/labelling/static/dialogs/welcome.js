/** The first screen: the classes, and what the model is to give. */

import { button, element, fill, row } from "../panels/dom.js";
import { drawable } from "../state/classes.js";
import { counted } from "../state/notices.js";
import {
  about,
  hasKeypoints,
  images,
  keysIn,
  refresh,
  rounds,
  skeleton,
  task,
} from "../state/project.js";
import { ask } from "../sync/server.js";
import { dialog, section, showDialog } from "./dialog.js";
import { steps } from "./help.js";
import { SIDES_ADVICE } from "./skeleton.js";

const TASKS = [
  ["masks", "Outlines", "Count and measure"],
  ["boxes", "Boxes", "Only find and count"],
  ["label_maps", "Label maps", "A class for every pixel"],
  ["keypoints", "Keypoints", "Follow parts of a body"],
];

const answered = () => `welcomed/${about.value.id}`;

/** Whether the task is still open: there are no labels, and no model. */
export const isBlank = () =>
  !keysIn("started", "partly", "finished").length && !rounds.value.length;

/** Until it has been answered in this tab. */
export const isWelcomeDue = () => isBlank() && !sessionStorage.getItem(answered());

/** @param {HTMLInputElement} field */
const namesIn = (field) => field.value.split(",").flatMap((name) => name.trim() || []);

export function showWelcome() {
  const first = hasKeypoints.value ? "keypoints" : task.value;
  const radios = TASKS.map(([value]) =>
    element("input", { type: "radio", name: "task", value, checked: value === first }),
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
  const points = element("input", { type: "text", ariaLabel: "Names of the points" });
  points.placeholder = "Such as: nose, left ear, right ear, tail";
  points.value = skeleton.value.points.map(({ name }) => name).join(", ");
  const chosen = () => radios.find((each) => each.checked)?.value;
  const [how, which] = [element("div", {}), element("div", {})];
  const follow = () => {
    const isPoints = chosen() === "keypoints";
    const title = "Which points, in the order in which you will click them?";
    fill(how, steps(isPoints));
    fill(which, section(title, points, element("p", "soft", SIDES_ADVICE)));
    which.hidden = !isPoints;
  };
  for (const radio of radios) radio.onchange = follow;
  follow();
  const begin = button(
    "primary",
    async () => {
      await ask(
        "task",
        { task: chosen(), classes: namesIn(names), points: namesIn(points) },
        "PUT",
      );
      await refresh();
      sessionStorage.setItem(answered(), "yes");
      dialog.close();
    },
    "Start labelling",
  );
  for (const field of [names, points])
    field.onkeydown = (event) => void (event.key === "Enter" && begin.click());
  (isUnnamed ? names : begin).autofocus = true;
  showDialog(
    `Teach a model from your ${counted(images.value.length, "image")}`,
    [
      how,
      isUnnamed && section("What are you looking for?", names),
      section("What should the model give?", element("div", "columns", ...choices)),
      which,
    ],
    [element("span", "soft grow", "Every change is saved at once. Press ? for the keys."), begin],
  );
}
