/** What the model proposes on this image, and accepting or rejecting it. */

import { visible } from "../canvas/viewport.js";
import { centre, holds, iou, touch } from "../geometry/boxes.js";
import { areaOf, overlap, shapeIou, shapeOf, spansOf } from "../geometry/shapes.js";
import { newId, select, unclaimed } from "./editing.js";
import { commit } from "./history.js";
import { complain } from "./notices.js";
import { classById, mistakes, model, task } from "./project.js";
import { ask, pause } from "./server.js";
import { marks, picture } from "./sheet.js";
import { computed, effect, Signal } from "./signal.js";

const offered = new Signal(/** @type {(Proposals & {key: string}) | null} */ (null));
export const isProposing = new Signal(false);
export const minScore = new Signal(0.5);

/** Those that nobody has decided on, whatever their score. */
export const undecided = computed(() => {
  const { objects, regions, rejected } = marks.value;
  const key = picture.value?.key;
  if (!offered.value || offered.value.key !== key) return [];
  const doubts = mistakes.value.flatMap((doubt) =>
    doubt.key === key && doubt.at ? [doubt.at] : [],
  );
  /** @param {Item} proposal */
  const isLabelled = (proposal) => {
    const near = objects.filter((item) => touch(item.box, proposal.box));
    if (near.some((item) => shapeIou(item, proposal) > 0.5)) return true;
    const taken = near.reduce((sum, item) => sum + (item.mask ? overlap(item, proposal) : 0), 0);
    return taken > areaOf(proposal) / 2;
  };
  /** @param {Item} proposal */
  const isSettled = ({ box }) =>
    regions.some((region) => holds(region.box, centre(box))) &&
    !doubts.some((at) => holds(box, at));
  return offered.value.objects.filter(
    (proposal) =>
      classById.value.has(proposal.class) &&
      !isSettled(proposal) &&
      !rejected.some(({ box }) => iou(box, proposal.box) > 0.7) &&
      !isLabelled(proposal),
  );
});

export const shown = computed(() =>
  undecided.value.filter((proposal) => (proposal.score ?? 1) >= minScore.value),
);

/** The objects that these become. @param {Item[]} proposals @returns {Item[]} */
export function confirmed(proposals) {
  return proposals.flatMap((proposal) => {
    if (task.value === "boxes") return [{ ...proposal, mask: undefined, id: newId() }];
    if (task.value === "masks") return [{ ...proposal, id: newId() }];
    const own = unclaimed(spansOf(proposal), marks.value.objects);
    return own.rows.length ? [{ ...proposal, ...shapeOf(own), id: newId() }] : [];
  });
}

/** @param {Item[]} proposals */
export function accept(proposals) {
  const objects = confirmed(proposals);
  commit({ objects });
  select(objects.length === 1 ? objects : [], false);
  return objects;
}

/** @param {Shape[]} proposals */
export const reject = (proposals) =>
  commit({ rejected: proposals.map(({ box }) => ({ id: newId(), box })) });

let wanted = "";

/** @param {string} key @param {string} request */
async function fetchProposals(key, request) {
  isProposing.value = true;
  try {
    while (wanted === request) {
      const [x, y] = centre(visible.value).map(Math.floor);
      const found = await ask(`images/${key}/proposals?x=${x}&y=${y}`);
      if (!found) await pause(150);
      else if (wanted === request) [wanted, offered.value] = ["", { ...found, key }];
    }
  } catch (error) {
    complain(error);
  }
  if (!wanted || wanted === request) isProposing.value = false;
}

export function startProposals() {
  effect(() => {
    minScore.value = model.value?.min_score ?? 0.5;
  });
  // A slide is proposed on a window at a time, around the middle of the view.
  effect(() => {
    const [key, round, last] = [picture.value?.key, model.value?.number, offered.value];
    if (!key || round === undefined) return;
    const [x, y] = centre(visible.value);
    const isKnown = last?.key === key && last.round === round;
    if (isKnown && holds(last.window, [x, y])) return;
    const request = `${key} ${round} ${isKnown ? last.window : ""}`;
    if (request === wanted) return;
    wanted = request;
    void fetchProposals(key, request);
  });
}
