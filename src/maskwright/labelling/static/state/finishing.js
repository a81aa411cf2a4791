/** Marking an image, or a rectangle of it, as finished: all in it is labelled, the rest is not. */

import { area, centre, holds } from "../geometry/boxes.js";
import { newId, select } from "./editing.js";
import { commit, record } from "./history.js";
import { counted, tell } from "./notices.js";
import { waiting } from "./outlining.js";
import { summaries } from "./project.js";
import { confirmed, isProposing, shown } from "./proposals.js";
import { apply, marks, picture } from "./sheet.js";
import { computed } from "./signal.js";

const wholes = computed(() => {
  const [width, height] = picture.value?.size ?? [1, 1];
  return marks.value.regions.filter((region) => area(region.box) >= width * height);
});

export const isFinished = computed(() => wholes.value.length > 0);

/** The proposals on show there are accepted: else they would be taught as background. */
export function finish(/** @type {Box} */ box) {
  const objects = confirmed(shown.value.filter((proposal) => holds(box, centre(proposal.box))));
  commit({ objects, regions: [{ id: newId(), box }] });
  select([]);
  if (objects.length) tell(`Finished, with ${counted(objects.length, "proposal")} accepted.`);
}

export function finishImage() {
  if (!picture.value) return;
  // The model has proposed on a part of it alone, whose count would pass for the slide's.
  if (picture.value.is_slide) return tell("Finish a slide in parts: press R, and drag round one.");
  if (waiting.value.length || (isProposing.value && !marks.value.objects.length)) {
    return tell("One moment: objects are still on their way.");
  }
  finish([0, 0, ...picture.value.size]);
  if (!marks.value.objects.length) tell("Finished as empty, so all of it is taught as background.");
}

export const reopenImage = () => commit({}, wholes.value);

/** Images that need not be on screen, as one step. Proposals on show are accepted here too. */
export function finishAll(/** @type {string[]} */ keys) {
  const wanted = keys.map((key) => {
    const box = /** @type {Box} */ ([0, 0, ...summaries.value[key].size]);
    const objects = key === picture.value?.key ? confirmed(shown.value) : [];
    return { key, add: { objects, regions: [{ id: newId(), box }] } };
  });
  const redo = () => {
    for (const { key, add } of wanted) apply(key, { add, remove: [] });
  };
  const undo = () => {
    for (const { key, add } of wanted) {
      apply(key, { add: {}, remove: [...add.objects, ...add.regions].map((mark) => mark.id) });
    }
  };
  redo();
  record({ undo, redo });
}
