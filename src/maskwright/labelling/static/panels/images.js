/** The list of images, of which only the rows in sight exist, and the likely label mistakes. */

import { framing, view } from "../canvas/viewport.js";
import { holds } from "../geometry/boxes.js";
import {
  fileOf,
  images,
  mistakes,
  positions,
  suggestion,
  summaries,
  watched,
} from "../state/project.js";
import { reject, undecided } from "../state/proposals.js";
import { open, picture } from "../state/sheet.js";
import { computed, effect, Signal, untracked } from "../state/signal.js";
import { button, byId, element, ICONS, iconButton, live, menu } from "./dom.js";

const ROW_PX = 30;
const ROWS_SHOWN = 50;
/** @type {Summary["state"][]} */
const RANKS = ["untouched", "started", "partly", "finished", "damaged"];
const STATES = {
  untouched: "not labelled",
  started: "labelled, but not marked as finished",
  partly: "partly finished",
  finished: "finished",
  damaged: "its label file is damaged",
};

const filter = new Signal("all");

/** By file: a stack's planes count together. */
const progress = computed(() => {
  /** @type {Map<string, Summary>} */
  const files = new Map();
  for (const [key, own] of Object.entries(summaries.value)) {
    const other = files.get(fileOf(key)) ?? { ...own, objects: 0 };
    const further = RANKS.indexOf(own.state) > RANKS.indexOf(other.state) ? own : other;
    files.set(fileOf(key), { ...further, objects: own.objects + other.objects });
  }
  return files;
});

/** @param {string} key */
const isDone = (key) => ["partly", "finished"].includes(progress.value.get(key)?.state ?? "");

const listed = computed(() =>
  filter.value === "all"
    ? images.value
    : images.value.filter(({ key }) => isDone(key) === (filter.value === "finished")),
);

export function startImages() {
  const choice = menu(
    [
      ["all", "All"],
      ["unfinished", "Unfinished"],
      ["finished", "Finished"],
      ["mistakes", "Likely mistakes"],
    ],
    "Images to list",
  );
  choice.onchange = () => {
    filter.value = choice.value;
    choice.blur();
  };
  effect(() => {
    choice.value = filter.value;
  });
  const title = live(element("h2", "grow"), () => [
    "Images ",
    element("span", "soft", images.value.length.toLocaleString("en")),
  ]);
  const doubts = live(element("div", "row"), () => {
    const count = mistakes.value.length;
    const text = `${count} likely label mistake${count > 1 ? "s" : ""}`;
    return [button("plain grow warning", () => filter.set("mistakes"), text)];
  });
  byId("images").append(element("div", "row heading", title, choice));
  const list = scrollingList();
  byId("images").append(list);
  effect(() => {
    if (mistakes.value.length && filter.value !== "mistakes") list.before(doubts);
    else doubts.remove();
  });
}

function scrollingList() {
  const [list, rows, first] = [element("div", "entries"), element("div", {}), new Signal(0)];
  list.onscroll = () => first.set(Math.floor(list.scrollTop / ROW_PX));
  list.append(rows);
  live(rows, () => {
    const isDoubts = filter.value === "mistakes";
    const count = (isDoubts ? mistakes : listed).value.length;
    const [from, to] = [Math.min(first.value, count), first.value + ROWS_SHOWN];
    Object.assign(rows.style, { height: `${count * ROW_PX}px`, paddingTop: `${from * ROW_PX}px` });
    if (!isDoubts) return listed.value.slice(from, to).map(imageRow);
    if (!count)
      return [element("p", "soft", "None so far. A model looks for them once there is one.")];
    return mistakes.value.slice(from, to).map(mistakeRow);
  });
  effect(() => {
    const key = fileOf(watched.value);
    if (filter.value === "mistakes") return;
    const top = untracked(() => listed.value).findIndex((image) => image.key === key) * ROW_PX;
    if (top < 0) return;
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_PX - list.clientHeight), top);
  });
  return list;
}

/** @param {{key: string, name: string}} image */
function imageRow({ key, name }) {
  const { state = "untouched", objects = 0, split = null } = progress.value.get(key) ?? {};
  const tag = split === "val" ? "validation" : split === "test" ? split : "";
  const made = button(
    "entry",
    () => open(key),
    element("span", `state ${state}`),
    element("span", "name grow", name),
    key === suggestion.value && element("span", "tag", "suggested"),
    tag && element("span", "tag", tag),
    objects > 0 && element("span", "soft", `${objects}`),
  );
  const ariaCurrent = `${key === fileOf(watched.value)}`;
  return Object.assign(made, { title: `${name}: ${STATES[state]}`, ariaCurrent });
}

/** @param {Mistake} mistake */
function mistakeRow({ key, text, at }) {
  const { name = "" } = images.value[positions.value.get(fileOf(key)) ?? -1] ?? {};
  const visit = async () => {
    if (picture.value?.key !== key) await open(key);
    if (!at) return;
    const [x0, y0, x1, y1] = undecided.value.find(({ box }) => holds(box, at))?.box ?? [
      ...at,
      ...at,
    ];
    const reach = Math.max(2 * (x1 - x0), 2 * (y1 - y0), 100);
    view.value = framing([at[0] - reach, at[1] - reach, at[0] + reach, at[1] + reach]);
  };
  const dismiss = async () => {
    await visit();
    if (at) reject([{ box: [at[0] - 1, at[1] - 1, at[0] + 1, at[1] + 1] }]);
  };
  const made = element(
    "div",
    { className: "entry", title: `${name}: ${text}`, ariaCurrent: `${key === watched.value}` },
    element(
      "span",
      { className: "name grow", onclick: visit },
      text,
      element("span", "soft", ` ${name}`),
    ),
    at && iconButton(ICONS.close, "The labels are right", dismiss),
  );
  return made;
}
