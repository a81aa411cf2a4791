/** The places where the model is sure that a dataset's labels are wrong. */

import { framing, view } from "../canvas/viewport.js";
import { around, iou } from "../geometry/boxes.js";
import { commit } from "../state/history.js";
import { nameOf } from "../state/listing.js";
import { counted, tell } from "../state/notices.js";
import { checking, mistakes, model, task, watched } from "../state/project.js";
import { select } from "../state/selection.js";
import { marks, open, picture } from "../state/sheet.js";
import { newId } from "../sync/changes.js";
import { button, element, fileName, ICONS, iconButton } from "./dom.js";

const LEAST_MARGIN = 40;

/** How far the search has come. */
export function searchReport() {
  const { done, total, failed } = checking.value;
  let text = `${mistakes.value.length || "None"} found in ${counted(total - failed, "image")}.`;
  if (failed) text += ` ${counted(failed, "image")} could not be searched; the terminal says why.`;
  if (done < total) text = `Searching: ${done.toLocaleString("en")} of ${counted(total, "image")}.`;
  if (!model.value) text = "A model searches the imported labels, once there is one.";
  if (!total) text = "Only labels that came with a dataset are searched.";
  return element("p", "soft", text);
}

/** Show it with its surroundings, and select the label that is doubted. @param {Mistake} mistake */
async function visit({ key, box, labelled }) {
  if (watched.value !== key || picture.value?.key !== key) await open(key);
  if (picture.value?.key !== key) return false;
  const alike = marks.value.objects.filter((item) => item.class === labelled);
  const doubted =
    task.value === "label_maps"
      ? undefined
      : alike.sort((a, b) => iou(b.box, box) - iou(a.box, box)).at(0);
  const [x0, y0, x1, y1] = around(box, doubted?.box ?? box);
  const margin = Math.max(x1 - x0, y1 - y0, LEAST_MARGIN) / 2;
  const [close, whole] = [
    framing([x0 - margin, y0 - margin, x1 + margin, y1 + margin]),
    framing([0, 0, ...picture.value.size]),
  ];
  view.value = close.scale > whole.scale ? close : whole;
  select(doubted ? [doubted] : []);
  if (task.value === "label_maps") tell("If the model is right, paint over it with the brush (B).");
  else if (doubted) tell("If the model is right, choose the class in the menu above.");
  else tell("If the model is right, click its dashed proposal.");
  return true;
}

/** @param {Mistake} mistake */
export function mistakeRow(mistake) {
  const { key, text, box } = mistake;
  const dismiss = async () =>
    (await visit(mistake)) && commit({ rejected: [{ id: newId(), box }] });
  return element(
    "div",
    {
      className: "entry mistake",
      title: `${nameOf(key)}: ${text}`,
      ariaCurrent: `${key === watched.value}`,
    },
    button(
      "grow lines",
      () => visit(mistake),
      element("span", "name", text),
      fileName(nameOf(key), "soft"),
    ),
    iconButton(ICONS.close, "The labels are right", dismiss),
  );
}
