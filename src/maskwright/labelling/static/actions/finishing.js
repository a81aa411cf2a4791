/**
 * Marking an image, or a rectangle of it, as finished: what has no label there is background. So
 * nothing is finished while work is on its way, or before the person has seen all of it.
 */

import { fit, visible } from "../canvas/viewport.js";
import { area, centre, holds, shared, snapped } from "../geometry/boxes.js";
import { computed } from "../signal.js";
import { corners, waiting } from "../state/drafts.js";
import { commit, record } from "../state/history.js";
import { labelsHidden } from "../state/look.js";
import { counted, tell } from "../state/notices.js";
import { summaries } from "../state/project.js";
import { isProposing, shown } from "../state/proposals.js";
import { select } from "../state/selection.js";
import { apply, isOpening, marks, picture, wholeImage } from "../state/sheet.js";
import { newId } from "../sync/changes.js";
import { closePolygon } from "./editing.js";
import { confirmed, replace } from "./replacing.js";

const wholes = computed(() =>
  marks.value.regions.filter((region) => area(region.box) >= area(wholeImage())),
);

export const isFinished = computed(() => wholes.value.length > 0);

/** The image that was last on screen whole, with the proposals that it had then. */
let seen = { key: "", proposals: /** @type {Item[]} */ ([]) };

/** Call when all that is in view has been drawn. */
export function noteSeen() {
  if (!picture.value || area(visible.value) < area(wholeImage())) return;
  seen = { key: picture.value.key, proposals: labelsHidden.value ? [] : shown.value };
}

/** Whether nothing is on its way. If something is, the person is told. */
function isAtRest() {
  if (isOpening.value) return false;
  let reason = "";
  if (labelsHidden.value) reason = "The labels were hidden. Look at them, and finish again.";
  if (corners.value.length && corners.value.length < 3)
    reason = "Finish the polygon first, or press Esc.";
  if (waiting.value.length) reason = "One moment: SAM is still outlining.";
  if (isProposing.value) reason = "One moment: the model is still proposing objects.";
  labelsHidden.value = false;
  if (reason) tell(reason);
  return !reason;
}

/** The proposals on show there are accepted: else they would be taught as background. @param {Box} box */
function finish(box) {
  closePolygon();
  const proposals = shown.value.filter((proposal) => holds(box, centre(proposal.box)));
  replace(proposals, confirmed(proposals), [{ id: newId(), box }]);
  select([]);
  if (proposals.length) tell(`Finished, with ${counted(proposals.length, "proposal")} accepted.`);
}

/** As much of it as is on screen. @param {Box} box */
export function finishRectangle(box) {
  const part = snapped(shared(box, visible.value), picture.value?.size ?? [0, 0]);
  if (area(part) && isAtRest()) finish(part);
}

/** Returns whether it is finished. */
export function finishImage() {
  if (!picture.value) return false;
  if (picture.value.is_slide) {
    // The model has proposed on a part of it alone, whose count would pass for the slide's.
    tell("Finish a slide in parts: press R, and drag round one.");
    return false;
  }
  if (!isAtRest()) return false;
  const known = new Set(seen.proposals);
  const isSeen = (/** @type {Item} */ each) =>
    known.has(each) || holds(visible.value, centre(each.box));
  if (seen.key !== picture.value.key || !shown.value.every(isSeen)) {
    fit();
    tell("You hadn't seen all of it yet. If every object here is labelled, finish again.");
    return false;
  }
  finish(wholeImage());
  if (!marks.value.objects.length) tell("Finished as empty, so all of it is taught as background.");
  return true;
}

export const reopenImage = () => commit({}, wholes.value);

/** Images that are not on screen, as one step. Only for those with no proposals. @param {string[]} keys */
export function finishOthers(keys) {
  const regions = keys.map((key) => {
    const box = /** @type {Box} */ ([0, 0, ...summaries.value[key].size]);
    return { key, region: { id: newId(), box } };
  });
  const redo = () => {
    for (const { key, region } of regions) apply(key, { add: { regions: [region] }, remove: [] });
  };
  const undo = () => {
    for (const { key, region } of regions) apply(key, { add: {}, remove: [region.id] });
  };
  redo();
  record({ undo, redo });
}
