/** The list of keypoints, with how each stands on the object in hand. */

import {
  chooseNext,
  isPlacing,
  nextPoint,
  pointedAt,
  pointOn,
  posed,
  removePoint,
  skipNext,
  toggleHidden,
} from "../actions/posing.js";
import { showSkeleton } from "../dialogs/skeleton.js";
import { effect } from "../signal.js";
import { hasKeypoints, skeleton } from "../state/project.js";
import { pointsTool } from "../tools/points.js";
import { chooseTool, tool } from "../tools/toolbox.js";
import { button, byId, element, ICONS, iconButton, live } from "./dom.js";

export function startKeypoints() {
  const [section, skip] = [byId("keypoints"), button("", skipNext, "Skip")];
  skip.title = "Leave the next point unlabelled (right-click)";
  const entries = live(element("div", "entries"), () => skeleton.value.points.map(entryOf));
  entries.onpointerleave = () => pointedAt.set(null);
  effect(() => {
    section.hidden = !hasKeypoints.value;
    skip.hidden = tool.value !== pointsTool || !nextPoint.value;
    if (isPlacing.value || !posed.value) queueMicrotask(() => showNext(entries));
  });
  const heading = element("h2", "grow", "Keypoints");
  section.append(
    element("div", "row heading", heading, skip, button("", showSkeleton, "Edit")),
    entries,
  );
}

/** Scroll the list alone: `scrollIntoView` could move the image too. @param {HTMLElement} list */
function showNext(list) {
  const [own, next] = [list, list.querySelector("[aria-current=true]")].map((each) =>
    each?.getBoundingClientRect(),
  );
  if (own && next) list.scrollTop += (next.top + next.bottom - own.top - own.bottom) / 2;
}

/** @param {PointDefinition} definition */
function entryOf({ id, name, colour }) {
  const [item, dot] = [posed.value, element("span", "point")];
  const point = pointOn(item, id);
  dot.style.color = colour;
  dot.dataset.state = !item
    ? "visible"
    : !point
      ? "unlabelled"
      : point.hidden
        ? "hidden"
        : "visible";
  const choose = () => {
    chooseTool(pointsTool);
    chooseNext(id);
  };
  const label = button("name grow", choose, name);
  label.title = point ? "Drag it in the image to mend it" : "Click this point next";
  const made = element("div", "entry", dot, label);
  made.onpointerenter = () => pointedAt.set(id);
  if (item && point) {
    const title = `Mark ${name} as ${point.hidden ? "visible" : "hidden"}`;
    made.append(
      iconButton(ICONS.eye, title, () => toggleHidden(item, point)),
      iconButton(ICONS.close, `Remove ${name}`, () => removePoint(item, point)),
    );
  }
  if (item && dot.dataset.state !== "visible")
    made.append(element("span", "tag", dot.dataset.state));
  const isNext = tool.value === pointsTool && nextPoint.value?.id === id;
  made.ariaCurrent = `${isNext && (isPlacing.value || !item)}`;
  return made;
}
