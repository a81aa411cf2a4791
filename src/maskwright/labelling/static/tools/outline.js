/** Outlining with SAM: a click or a box makes an object, and further clicks correct it. */

import { boxPath, dot, trace } from "../canvas/pen.js";
import { holds } from "../geometry/boxes.js";
import { shapeAt } from "../geometry/shapes.js";
import { select, selected } from "../state/editing.js";
import { promptOf, requestOutline, waiting } from "../state/outlining.js";
import { accept, reject, shown } from "../state/proposals.js";
import { marks, picture } from "../state/sheet.js";
import { band } from "./band.js";

const boxing = band((box) => requestOutline({ points: [], labels: [], box }));

/** @type {Tool} */
export const outlineTool = {
  ...boxing,
  name: "outline",
  key: "S",
  title: "Outline by clicking",
  icon: "M4 20 14.5 9.5M13 8l3 3M17 3v3M15.5 4.5h3M20 11v3M18.5 12.5h3M8.5 4v3M7 5.5h3",
  hint: "Click an object, or drag a box round it. Shift-click adds a part, right-click removes one.",
  cursor: "crosshair",

  click({ at, shift, negative }) {
    if (!picture.value || !holds([0, 0, ...picture.value.size], at)) return select([]);
    const [item, proposal] = [shapeAt(marks.value.objects, at), shapeAt(shown.value, at)];
    const prompt = { points: [at], labels: [negative ? 0 : 1], box: null };
    const hasOwn = selected.value.length === 1 || waiting.value.length > 0;
    if (negative) {
      if (item) select([item], false);
      if (item || waiting.value.length) requestOutline(prompt, true);
      else if (proposal) reject([proposal]);
    } else if (shift && hasOwn) requestOutline(prompt, true);
    else if (item?.mask) select([item]);
    else if (proposal) accept([proposal]);
    else if (item) select([item]);
    else requestOutline(prompt);
  },

  press(key) {
    if (key !== "Escape" || !waiting.value.length) return false;
    waiting.value = [];
    return true;
  },

  draw(context, pixel, pointer) {
    boxing.draw(context, pixel, pointer);
    for (const { box } of waiting.value) if (box) trace(context, boxPath(box), pixel);
    const own = selected.value.flatMap((item) => promptOf.get(item) ?? []);
    for (const { points, labels } of [...own, ...waiting.value]) {
      points.forEach((at, i) => void dot(context, at, pixel, labels[i] ? "#22c55e" : "#ef4444"));
    }
  },
};
