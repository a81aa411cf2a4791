/** The list of images, of which only the rows in sight exist, with its search and filters. */

import { computed, effect, Signal, untracked } from "../signal.js";
import { drawable } from "../state/classes.js";
import { classFilter, listed, progressOf, search, stateFilter } from "../state/listing.js";
import { fileOf, images, mistakes, suggestion, watched } from "../state/project.js";
import { open } from "../state/sheet.js";
import { button, byId, element, fileName, live, menu, row } from "./dom.js";
import { mistakeRow, searchReport } from "./mistakes.js";

const [ROW_PX, MISTAKE_PX] = [30, 44];
const ROWS_SHOWN = 50;
const STATES = {
  untouched: "not labelled",
  started: "labelled, but not marked as finished",
  partly: "partly finished",
  finished: "finished",
  damaged: "its label file is damaged",
};

const field = element("input", {
  type: "search",
  className: "grow",
  placeholder: "Search",
  ariaLabel: "Search the images",
});

export const focusSearch = () => field.select();

const listedMistakes = computed(() => {
  const files = new Set(listed.value.map(({ key }) => key));
  return mistakes.value.filter(({ key }) => files.has(fileOf(key)));
});

export function startImages() {
  const choice = menu(
    [
      ["all", "All"],
      ["unfinished", "Unfinished"],
      ["untouched", "Not labelled"],
      ["partly", "Partly finished"],
      ["finished", "Finished"],
      ["val", "Validation"],
      ["mistakes", "Likely mistakes"],
    ],
    "Images to list",
  );
  choice.onchange = () => stateFilter.set(choice.value);
  effect(() => {
    choice.value = stateFilter.value;
  });
  field.oninput = () => search.set(field.value);
  field.onkeydown = ({ key }) =>
    void (key === "Enter" && listed.value.length && open(listed.value[0].key));
  const title = live(element("h2", "grow"), () => {
    const [some, all] = [listed.value, images.value].map(({ length }) =>
      length.toLocaleString("en"),
    );
    return ["Images ", element("span", "soft", some === all ? all : `${some} of ${all}`)];
  });
  const doubts = live(element("div", "row"), () => {
    const count = mistakes.value.length;
    if (stateFilter.value === "mistakes") return [searchReport()];
    const text = `${count} likely label mistake${count > 1 ? "s" : ""}`;
    return [count > 0 && button("plain grow warning", () => stateFilter.set("mistakes"), text)];
  });
  byId("images").append(
    element("div", "row heading", title, choice),
    row(field, live(element("span", "filter"), classChoice)),
    doubts,
    scrollingList(),
  );
}

function classChoice() {
  if (!drawable.value.some(({ id }) => id === untracked(() => classFilter.value)))
    classFilter.value = null;
  if (drawable.value.length < 2) return [];
  /** @type {[string, string][]} */
  const options = drawable.value.map(({ id, name }) => [`${id}`, name]);
  const choice = menu([["", "Any class"], ...options], "Class to look for");
  choice.value = `${untracked(() => classFilter.value) ?? ""}`;
  choice.onchange = () => classFilter.set(choice.value ? Number(choice.value) : null);
  return [choice];
}

function scrollingList() {
  const [list, rows, top] = [element("div", "entries"), element("div", {}), new Signal(0)];
  list.onscroll = () => top.set(list.scrollTop - (list.scrollTop % ROW_PX));
  list.append(rows);
  live(rows, () => {
    const isDoubts = stateFilter.value === "mistakes";
    const [count, height] = isDoubts
      ? [listedMistakes.value.length, MISTAKE_PX]
      : [listed.value.length, ROW_PX];
    const from = Math.min(Math.floor(top.value / height), count);
    Object.assign(rows.style, { height: `${count * height}px`, paddingTop: `${from * height}px` });
    if (isDoubts) return listedMistakes.value.slice(from, from + ROWS_SHOWN).map(mistakeRow);
    if (!count) return [element("p", "soft entry", "No image fits.")];
    return listed.value.slice(from, from + ROWS_SHOWN).map(imageRow);
  });
  effect(() => {
    const key = fileOf(watched.value);
    if (stateFilter.value === "mistakes") return;
    const at = untracked(() => listed.value).findIndex((image) => image.key === key) * ROW_PX;
    if (at < 0) return;
    list.scrollTop = Math.min(Math.max(list.scrollTop, at + ROW_PX - list.clientHeight), at);
  });
  return list;
}

/** @param {{key: string, name: string}} image */
function imageRow({ key, name }) {
  const { state, objects, split } = progressOf(key);
  const tag = split === "val" ? "validation" : split === "test" ? split : "";
  const made = button(
    "entry",
    () => open(key),
    element("span", `state ${state}`),
    fileName(name, "grow"),
    key === fileOf(suggestion.value ?? "") && element("span", "tag", "suggested"),
    tag && element("span", "tag", tag),
    objects > 0 && element("span", "soft fixed", `${objects}`),
  );
  const ariaCurrent = `${key === fileOf(watched.value)}`;
  return Object.assign(made, { title: `${name}: ${STATES[state]}`, ariaCurrent });
}
