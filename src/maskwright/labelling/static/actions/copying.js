/** Starting a frame of a film, or a plane of a stack, from the objects of the one before. */

import { shapeOf, spansOf, unclaimed } from "../geometry/shapes.js";
import { computed } from "../signal.js";
import { counted, tell } from "../state/notices.js";
import { images, positions, summaries, task } from "../state/project.js";
import { isLabelled } from "../state/proposals.js";
import { select } from "../state/selection.js";
import { isOpening, keyOfPlane, marks, marksOf, picture } from "../state/sheet.js";
import { newId } from "../sync/changes.js";
import { replace } from "./replacing.js";

/** The key of the plane before, or else of the image before, if it has objects and the same size. */
export const previousFrame = computed(() => {
  if (!picture.value) return undefined;
  const { key, plane, planes, size } = picture.value;
  const image = planes > 1 ? undefined : images.value[(positions.value.get(key) ?? 0) - 1];
  const before = plane ? keyOfPlane(key, plane - 1) : image?.key;
  const summary = summaries.value[before ?? ""];
  return summary?.objects && `${summary.size}` === `${size}` ? before : undefined;
});

/** The copies are left selected, to be moved together. What is labelled here already is not copied. */
export async function copyPreviousFrame() {
  const [key, source] = [picture.value?.key, previousFrame.value];
  if (isOpening.value) return;
  if (!source) return tell("The frame before this one has no objects, or has another size.");
  const { objects } = await marksOf(source);
  if (picture.value?.key !== key || isOpening.value) return;
  const here = marks.value.objects;
  const copies = objects.flatMap((item) => {
    if (isLabelled(item, here)) return [];
    const { box, mask } =
      task.value === "label_maps" ? shapeOf(unclaimed(spansOf(item), here)) : item;
    const { points, kind } = item;
    /** @type {Item} */
    const copy = { id: newId(), box, mask, points, class: item.class, kind, origin: "copied" };
    return [copy];
  });
  replace([], copies);
  select(copies);
  tell(
    copies.length ? `Copied ${counted(copies.length, "object")}.` : "They are all here already.",
  );
}
