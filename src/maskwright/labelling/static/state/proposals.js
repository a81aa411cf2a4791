/**
 * What the model proposes on this image.
 *
 * A proposal is pending until the image's labels store that it was accepted or rejected. What then
 * becomes of its object makes no difference. Overlap only keeps a model from proposing what was
 * labelled before it came, and any edit of such an object stores that fact too.
 */

import { visible } from "../canvas/viewport.js";
import { centre, holds, iou, touch } from "../geometry/boxes.js";
import { isSamePose } from "../geometry/poses.js";
import { areaOf, overlap, shapeIou } from "../geometry/shapes.js";
import { computed, effect, Signal } from "../signal.js";
import { ask, isStale, pause } from "../sync/server.js";
import { background, classById, minScore, mistakes, model, proposer, task } from "./project.js";
import { marks, picture } from "./sheet.js";

/** Boxes with a higher IoU than this are one object, as two rounds propose it. */
const SAME_BOX = 0.7;

const answer = new Signal(/** @type {(Proposals & {key: string}) | null} */ (null));
/** Why there is no answer. The page goes on asking. */
export const failure = new Signal("");
export const rejectedShown = new Signal(false);

/** The answer, if it is for this image from the model in use. */
export const offered = computed(() => {
  const last = answer.value;
  return last?.key === picture.value?.key && last?.proposer === proposer.value ? last : null;
});

/** A slide is proposed on a window at a time, around the middle of the view. */
const isAnswered = computed(
  () =>
    !!offered.value &&
    (!picture.value?.is_slide || holds(offered.value.window, centre(visible.value))),
);
export const isProposing = computed(
  () => !!model.value && !!picture.value && !isAnswered.value && !failure.value,
);

/** All that the model finds here above the threshold, as its spreadsheet counts them. */
export const found = computed(() => (offered.value?.objects ?? []).filter(isAboveThreshold));

/** Those with no stored decision, whatever their score and whatever lies on them. */
export const undecided = computed(() => {
  const proposals = offered.value?.objects ?? [];
  const decisions = [...marks.value.accepted, ...marks.value.rejected];
  const [own, decided] = [proposals, decisions].map((all) => new Set(all.map(({ id }) => id)));
  const earlier = decisions.filter(({ id }) => !own.has(id));
  return proposals.filter(
    ({ id, box }) => !decided.has(id) && !earlier.some((mark) => iou(mark.box, box) > SAME_BOX),
  );
});

/** Those that wait for a decision, whatever their score. */
export const pending = computed(() => {
  const { objects, regions } = marks.value;
  const missed = mistakes.value.filter(
    ({ key, labelled }) =>
      key === picture.value?.key && [null, background.value].includes(labelled),
  );
  /** @param {Item} proposal */
  const isSettled = ({ box }) =>
    regions.some((region) => holds(region.box, centre(box))) &&
    !missed.some(({ at }) => holds(box, at));
  return undecided.value.filter(
    (each) => classById.value.has(each.class) && !isSettled(each) && !isLabelled(each, objects),
  );
});

export const shown = computed(() => pending.value.filter(isAboveThreshold));

/** The rejections, each with its proposal's outline if this model made it. @type {{value: (Shape & Rectangle)[]}} */
export const rejections = computed(() => {
  const proposals = new Map(offered.value?.objects.map((each) => [each.id, each]));
  return marks.value.rejected.map((mark) => proposals.get(mark.id) ?? mark);
});

/** @param {Item} proposal */
export const isAboveThreshold = (proposal) => (proposal.score ?? 1) >= minScore.value;

/** Whether these objects hold it already. A nucleus is not held by its cell. @param {Item} item @param {Item[]} objects */
export function isLabelled(item, objects) {
  const near = objects.filter((other) => touch(other.box, item.box));
  const alike = near.filter((other) => other.class === item.class);
  /** Animals that are close share much of their boxes, so there the points decide. @param {Item} other */
  const isTwin = (other) =>
    shapeIou(other, item) > 0.7 ||
    (alike.includes(other) && (isSamePose(other, item) ?? shapeIou(other, item) > 0.5));
  if (near.some(isTwin)) return true;
  /** @param {Item[]} some */
  const taken = (some) =>
    some.reduce((sum, other) => sum + (other.mask ? overlap(other, item) : 0), 0);
  if (taken(alike) > areaOf(item) / 2) return true;
  return task.value === "label_maps" && taken(near) >= areaOf(item);
}

let wanted = {};

/** Asks until there is an answer. One failure is not told: a process that died is started again. */
async function fetchProposals(/** @type {string} */ key) {
  wanted = {};
  const request = wanted;
  failure.value = "";
  for (let failures = 0; wanted === request && !isStale.value; ) {
    const [x, y] = centre(visible.value).map((at) => Math.max(Math.floor(at), 0));
    try {
      /** @type {Proposals | null} */
      const reply = await ask(`images/${key}/proposals?x=${x}&y=${y}`);
      if (reply && wanted === request) {
        const objects = reply.objects.map((each) => ({ ...each, proposal: each.id }));
        [answer.value, failure.value] = [{ ...reply, objects, key }, ""];
        if (isAnswered.value) return;
      }
      await pause(150);
    } catch (error) {
      if (failures++ && wanted === request) failure.value = /** @type {Error} */ (error).message;
      await pause(Math.min(100 * 3 ** failures, 30_000));
    }
  }
}

export function startProposals() {
  const needed = new Signal("");
  effect(() => {
    const key = picture.value?.key;
    const isNeeded = key && model.value && !isAnswered.value;
    needed.value = isNeeded ? `${key} ${proposer.value}` : "";
  });
  effect(() => {
    const [key] = needed.value.split(" ");
    if (key) queueMicrotask(() => fetchProposals(key));
    else [wanted, failure.value] = [{}, ""];
  });
}
