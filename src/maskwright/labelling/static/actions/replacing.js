/** The one way in which objects change: some take the place of others, or of proposals. */

import { touch } from "../geometry/boxes.js";
import { shapeOf, spansOf, unclaimed, under } from "../geometry/shapes.js";
import { difference } from "../geometry/spans.js";
import { commit } from "../state/history.js";
import { task } from "../state/project.js";
import { isAboveThreshold, isLabelled, undecided } from "../state/proposals.js";
import { noteDrawn } from "../state/selection.js";
import { marks } from "../state/sheet.js";
import { newId } from "../sync/changes.js";

/** @type {WeakMap<Item, Item>} */
const successors = new WeakMap();

/** An object's successor. @param {Item} item @param {Partial<Item>} changes @returns {Item} */
export function edited(item, changes) {
  const successor = { ...item, edited: true, ...changes, id: newId() };
  successors.set(item, successor);
  return successor;
}

/** What has become of an object, if it is still there. @param {Item | undefined} item @returns {Item | undefined} */
export const latestOf = (item) =>
  item && (marks.value.objects.find(({ id }) => id === item.id) ?? latestOf(successors.get(item)));

/** None if nothing is left. @param {Item} item @param {Spans} spans */
export const reshaped = (item, spans) => (spans.rows.length ? [edited(item, shapeOf(spans))] : []);

/** @param {Item} item */
const isProposal = (item) => item.id === item.proposal;
/** @param {Rectangle} mark */
const markOf = ({ id, box }) => ({ id, box });

/**
 * As one step, which also stores what that decides of the proposals concerned.
 * @param {Item[]} old objects and proposals @param {Item[]} made @param {Rectangle[]} [regions] to add
 */
export function replace(old, made, regions = []) {
  const gone = old.filter((item) => !isProposal(item));
  const doomed = new Set(old.map((item) => item.id));
  const after = [...marks.value.objects.filter((item) => !doomed.has(item.id)), ...made];
  const [living, concerned] = [new Set(after.map((item) => item.proposal)), [...gone, ...made]];
  const covered = undecided.value.filter(
    (each) =>
      !doomed.has(each.id) &&
      concerned.some((item) => touch(item.box, each.box)) &&
      isLabelled(each, marks.value.objects) !== isLabelled(each, after),
  );
  const decided = [...old.filter(isProposal), ...covered];
  /** @param {Item} each */
  const isTurnedDown = (each) =>
    doomed.has(each.id) ? !living.has(each.id) : !made.length && isAboveThreshold(each);
  // Deleting the last that is left of a proposal rejects it, so that it can be taken back.
  const ended = new Set(made.length ? [] : gone.map((item) => item.proposal));
  const regretted = marks.value.accepted.filter(({ id }) => ended.has(id) && !living.has(id));
  const accepted = decided.filter((each) => !isTurnedDown(each)).map(markOf);
  const rejected = [...decided.filter(isTurnedDown).map(markOf), ...regretted];
  commit({ objects: made, regions, accepted, rejected }, [...gone, ...regretted]);
}

/** As `replace`, but in a label map the new areas take their pixels from the others. @param {Item[]} old @param {Item[]} made */
export function place(old, made) {
  const others = task.value === "label_maps" ? marks.value.objects : [];
  const covered = [
    ...new Set(made.flatMap((item) => (others.length ? under(others, spansOf(item)) : []))),
  ].filter((item) => !old.includes(item));
  const remains = covered.flatMap((item) =>
    reshaped(item, made.map(spansOf).reduce(difference, spansOf(item))),
  );
  replace([...old, ...covered], [...remains, ...made]);
}

/** The objects that these become. @param {Item[]} proposals @returns {Item[]} */
export function confirmed(proposals) {
  return proposals.flatMap((proposal) => {
    // Two tabs that accept it make the same object.
    const item = { ...proposal, id: `o${proposal.id}` };
    if (task.value === "boxes") return [{ ...item, mask: undefined }];
    if (task.value === "masks") return [item];
    const own = unclaimed(spansOf(proposal), marks.value.objects);
    return own.rows.length ? [{ ...item, ...shapeOf(own) }] : [];
  });
}

/** @param {Item[]} proposals */
export function accept(proposals) {
  const objects = confirmed(proposals);
  replace(proposals, objects);
  noteDrawn(objects.length === 1 ? objects : []);
}

/** @param {Item[]} proposals */
export const reject = (proposals) => commit({ rejected: proposals.map(markOf) });

/** Make rejected proposals pending again. @param {Rectangle[]} rejections */
export const takeBack = (rejections) => commit({}, rejections);
