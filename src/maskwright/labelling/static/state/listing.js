/** Which images are listed, by name, class and state. Leafing keeps to those. */

import { computed, Signal } from "../signal.js";
import { fileOf, images, mistakes, positions, summaries, watched } from "./project.js";
import { open } from "./sheet.js";

/** @typedef {Pick<Summary, "state" | "objects" | "classes" | "split">} Progress */

/** @type {Progress} */
const UNTOUCHED = { state: "untouched", objects: 0, classes: [], split: null };
/** @type {Summary["state"][]} */
const RANKS = ["damaged", "partly", "finished", "started", "untouched"];

export const search = new Signal("");
/** "all", "unfinished", "mistakes", "val", or a state. */
export const stateFilter = new Signal("all");
export const classFilter = new Signal(/** @type {number | null} */ (null));

/** By file. A stack is finished only when every plane is. */
const progress = computed(() => {
  /** @type {Map<string, Summary[]>} */
  const files = new Map();
  for (const [key, own] of Object.entries(summaries.value)) {
    const planes = files.get(fileOf(key));
    if (planes) planes.push(own);
    else files.set(fileOf(key), [own]);
  }
  return files;
});

/** @param {string} key of a file @returns {Progress} */
export function progressOf(key) {
  const planes = progress.value.get(key);
  if (!planes || planes[0].planes === 1) return planes?.[0] ?? UNTOUCHED;
  const state = RANKS.find((rank) => planes.some((each) => each.state === rank)) ?? "untouched";
  const isWhole = planes.filter((each) => each.state === "finished").length === planes[0].planes;
  return {
    state: state === "finished" && !isWhole ? "partly" : state,
    objects: planes.reduce((sum, each) => sum + each.objects, 0),
    classes: planes.flatMap((each) => each.classes),
    split: planes.find((each) => each.split)?.split ?? null,
  };
}

/** @param {string} text */
const folded = (text) => text.normalize().toLowerCase();

/** Null if all are listed. */
const test = computed(() => {
  const [words, wanted] = [folded(search.value).split(/\s+/).filter(Boolean), stateFilter.value];
  const classId = classFilter.value;
  if (!words.length && wanted === "all" && classId === null) return null;
  const doubted = new Set(
    wanted === "mistakes" ? mistakes.value.map(({ key }) => fileOf(key)) : [],
  );
  return (/** @type {{key: string, name: string}} */ { key, name }) => {
    const { state, classes, split } = progressOf(key);
    const kinds = [
      "all",
      state,
      split,
      state !== "finished" && "unfinished",
      doubted.has(key) && "mistakes",
    ];
    const hasClass = classId === null || classes.includes(classId);
    return kinds.includes(wanted) && hasClass && words.every((word) => folded(name).includes(word));
  };
});

export const listed = computed(() => (test.value ? images.value.filter(test.value) : images.value));

/** The key of the next listed image, or with -1 of the one before. @param {1 | -1} way */
export function neighbour(way) {
  let at = (positions.value.get(fileOf(watched.value)) ?? 0) + way;
  while (images.value[at] && test.value && !test.value(images.value[at])) at += way;
  return images.value[at]?.key;
}

/** @param {1 | -1} way */
export function step(way) {
  const key = neighbour(way);
  if (key) void open(key);
}

/** The name of an image, with its plane if it is in a stack. @param {string} key */
export function nameOf(key) {
  const { name = "" } = images.value[positions.value.get(fileOf(key)) ?? -1] ?? {};
  const plane = Number(key.split("-")[1] ?? 0) + 1;
  return (summaries.value[key]?.planes ?? 1) > 1 ? `${name}, plane ${plane}` : name;
}
