/** What the server knows of the project, kept fresh by asking. */

import { computed, Signal } from "../signal.js";
import { ask, isStale, pause, timed } from "../sync/server.js";

/** @template T @param {T[]} [items] */
const list = (items = []) => new Signal(items);

export const about = new Signal({ id: "", name: "", formats: /** @type {string[]} */ ([]) });
export const task = new Signal(/** @type {Task} */ ("masks"));
export const hasKeypoints = new Signal(false);
export const skeleton = new Signal(/** @type {Skeleton} */ ({ points: [], edges: [] }));
/** Objects are their keypoints alone, and nobody draws their boxes. */
export const boxesFromPoints = new Signal(false);
export const classes = list(/** @type {LabelClass[]} */ ([]));
export const background = new Signal(/** @type {number | null} */ (null));
export const classCounts = new Signal(/** @type {Record<string, number>} */ ({}));
export const images = list(/** @type {{key: string, name: string}[]} */ ([]));
export const summaries = new Signal(/** @type {Record<string, Summary>} */ ({}));
export const sam = new Signal(/** @type {Status["sam"]} */ ({ state: "loading", message: "" }));
export const job = new Signal(/** @type {Job | null} */ (null));
export const outcome = new Signal(/** @type {Outcome | null} */ (null));
/** How the last job of each kind ended, even before this server started. */
export const outcomes = new Signal(/** @type {Status["outcomes"]} */ ({}));
export const rounds = list(/** @type {Round[]} */ ([]));
export const model = new Signal(/** @type {Round | null} */ (null));
/** It changes whenever the proposals would: with the round, or with a setting. */
export const proposer = new Signal(/** @type {string | null} */ (null));
export const modelFolder = new Signal(/** @type {string | null} */ (null));
export const report = new Signal(/** @type {string | null} */ (null));
export const canWidenValidation = new Signal(false);
export const suggestion = new Signal(/** @type {string | null} */ (null));
export const mistakes = list(/** @type {Mistake[]} */ ([]));
export const checking = new Signal({ done: 0, total: 0, failed: 0 });
export const pixelSize = new Signal(/** @type {Status["pixel_size"]} */ (null));
export const isQuick = new Signal(true);
const storedScore = new Signal(0.5);
/** A threshold that was just chosen here, until the server has it. */
export const chosenScore = new Signal(/** @type {number | null} */ (null));
export const minScore = computed(() => chosenScore.value ?? storedScore.value);
/** Why the server can't be reached. */
export const silence = new Signal("");

/** The key of the image on screen, and the revision that the server last gave for it. */
export const watched = new Signal("");
export const stored = new Signal({ key: "", revision: 0 });

export const positions = computed(() => new Map(images.value.map(({ key }, at) => [key, at])));
export const classById = computed(() => new Map(classes.value.map((each) => [each.id, each])));

/** A plane of a stack has its file's key, a dash and its number. @param {string} key */
export const fileOf = (key) => key.split("-")[0];

/** The keys of the images in any of these states. @param {Summary["state"][]} states */
export const keysIn = (...states) =>
  Object.keys(summaries.value).filter((key) => states.includes(summaries.value[key].state));

let [version, listing] = [-1, -1];
let latest = Promise.resolve();

/** One at a time, so that an old answer never follows a new one. */
export function refresh() {
  latest = latest.then(fetchStatus).then(
    () => silence.set(""),
    (error) => silence.set(error.message),
  );
  return latest;
}

export async function keepFresh() {
  while (!isStale.value) {
    await pause(document.hidden ? 3000 : 500);
    await refresh();
  }
}

async function fetchStatus() {
  const key = watched.value;
  /** @type {Status} */
  const status = await timed(ask(`status?since=${version}&image=${key}`));
  if (status.listing !== listing) images.value = await ask("images");
  if (status.version !== version) summaries.value = { ...summaries.value, ...status.summaries };
  ({ version, listing } = status);
  about.update({ id: status.id, name: status.name, formats: status.formats });
  const shapes = /** @type {const} */ ({ keypoints: "boxes", masks_and_keypoints: "masks" });
  const { task: name } = status;
  task.update(name === "keypoints" || name === "masks_and_keypoints" ? shapes[name] : name);
  hasKeypoints.update(name in shapes);
  skeleton.update(status.skeleton);
  boxesFromPoints.update(status.boxes_from_points);
  classes.update(status.classes);
  background.update(status.background);
  classCounts.update(status.class_counts);
  sam.update(status.sam);
  job.update(status.job);
  rounds.update(status.rounds);
  model.update(status.model);
  proposer.update(status.proposer);
  modelFolder.update(status.model_folder);
  report.update(status.report);
  outcome.update(status.outcome);
  outcomes.update(status.outcomes);
  checking.update(status.checking);
  pixelSize.update(status.pixel_size);
  isQuick.update(status.quick);
  storedScore.update(status.min_score ?? 0.5);
  canWidenValidation.update(status.can_widen_validation);
  suggestion.update(status.suggestion);
  mistakes.update(status.mistakes);
  if (status.revision !== null) stored.update({ key, revision: status.revision });
}
