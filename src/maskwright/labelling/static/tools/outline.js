/** Outlining with SAM: a click or a box makes an object, and further clicks correct it. */

import { promptOf, requestOutline } from "../actions/outlining.js";
import { boxPath, dot, trace } from "../canvas/pen.js";
import { holds } from "../geometry/boxes.js";
import { shapeAt } from "../geometry/shapes.js";
import { waiting } from "../state/drafts.js";
import { inHand, select } from "../state/selection.js";
import { wholeImage } from "../state/sheet.js";
import { band } from "./band.js";
import { withHandles } from "./handles.js";
import { objectAt, pick, thingAt } from "./select.js";

const boxing = band((box) => requestOutline({ points: [], labels: [], box }));

export const outlineTool = withHandles({
  ...boxing,
  name: "outline",
  key: "S",
  title: "Outline by clicking",
  icon: "M4 20 14.5 9.5M13 8l3 3M17 3v3M15.5 4.5h3M20 11v3M18.5 12.5h3M8.5 4v3M7 5.5h3",
  hint: "Click an object, or drag a box round it. Shift-click adds a part, right-click removes one.",
  cursor: "crosshair",

  click(touch) {
    const { at, shift, negative } = touch;
    if (!holds(wholeImage(), at)) return select([]);
    const prompt = { points: [at], labels: [negative ? 0 : 1], box: null };
    const [latest, own] = [waiting.value.at(-1), inHand.value.length === 1 ? inHand.value : []];
    const item = objectAt(at);
    if (negative) {
      const target = item ? (shapeAt(own, at) ?? item) : !thingAt(at) && latest;
      if (target) return requestOutline(prompt, target);
    } else if (shift && !item && (latest || own.length))
      return requestOutline(prompt, latest ?? own[0]);
    if (thingAt(at)) pick(touch);
    else if (!negative) requestOutline(prompt);
  },

  draw(context, pixel, pointer) {
    boxing.draw(context, pixel, pointer);
    for (const { box } of waiting.value) if (box) trace(context, boxPath(box), pixel);
    const own = inHand.value.flatMap((item) => promptOf.get(item) ?? []);
    for (const { points, labels } of [...own, ...waiting.value]) {
      points.forEach((at, i) => void dot(context, at, pixel, labels[i] ? "#22c55e" : "#ef4444"));
    }
  },
});
