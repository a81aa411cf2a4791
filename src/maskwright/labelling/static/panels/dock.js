/** Round the image: what to do with the selection, with the proposals, and next. */

import { copyPreviousFrame, previousFrame } from "../actions/copying.js";
import { hasParts, merge, reclassify, remove, separate } from "../actions/editing.js";
import { finishImage, isFinished, reopenImage } from "../actions/finishing.js";
import { accept, reject, takeBack } from "../actions/replacing.js";
import { centre, holds } from "../geometry/boxes.js";
import { areaOf } from "../geometry/shapes.js";
import { effect, Signal } from "../signal.js";
import { drawable } from "../state/classes.js";
import { progressOf } from "../state/listing.js";
import { counted, tell } from "../state/notices.js";
import {
  boxesFromPoints,
  fileOf,
  hasKeypoints,
  isQuick,
  minScore,
  pixelSize,
  refresh,
  suggestion,
  summaries,
  task,
  watched,
} from "../state/project.js";
import {
  failure,
  found,
  isProposing,
  offered,
  pending,
  rejectedShown,
  rejections,
  shown,
} from "../state/proposals.js";
import { selected } from "../state/selection.js";
import { isOpening, keyOfPlane, marks, open, picture } from "../state/sheet.js";
import { allSaved } from "../sync/outbox.js";
import { setMinScore } from "../sync/settings.js";
import { button, byId, element, ICONS, icon, key, live, menu, slider, toggle } from "./dom.js";

const ORIGINS = {
  hand: "drawn",
  sam: "outlined by SAM",
  model: "proposed",
  imported: "imported",
  copied: "copied",
};

/** @param {string} text */
const caption = (text) => element("span", { className: "caption soft", title: text }, text);

export async function openSuggestion() {
  // The server's last answer may be from before this image was opened.
  const isSpent = (/** @type {string} */ file) =>
    file === fileOf(watched.value) || progressOf(file).state === "finished";
  if (!suggestion.value || isSpent(fileOf(suggestion.value))) await allSaved().then(refresh);
  const { key: here = "", plane = 0, planes = 1 } = picture.value ?? {};
  const others = Array.from({ length: planes - 1 }, (_, n) =>
    keyOfPlane(here, (plane + n + 1) % planes),
  );
  const next =
    suggestion.value ?? others.find((each) => summaries.value[each]?.state !== "finished");
  if (next) void open(next);
  else tell("Every other image is finished.");
}

/** What Enter does. */
export const goOn = () => isOpening.value || (isFinished.value ? openSuggestion() : finishImage());

export function startDock() {
  live(byId("selection"), selection);
  startProposalBar();
  live(byId("finishing"), finishing);
}

function finishing() {
  if (!picture.value) return [];
  const { objects, regions } = marks.value;
  const count = objects.filter((item) => item.kind !== "dont_care").length;
  const things = counted(count, task.value === "label_maps" ? "area" : "object");
  if (isFinished.value) {
    return [
      element("span", "caption good row", icon(ICONS.check), "Finished"),
      caption(things),
      button("", reopenImage, "Reopen"),
      button("primary", goOn, "Next suggested image", key("↵")),
    ];
  }
  const whole = picture.value.planes > 1 ? "Finish this plane" : "Finish image";
  const text = shown.value.length ? "Accept and finish" : whole;
  const isReady = (count || shown.value.length) && !isProposing.value;
  const finish = button(isReady ? "primary" : "plain", goOn, text, key("↵"));
  finish.title = "Every object here is labelled, so the model may learn from it";
  const inside = objects.filter(({ box }) => regions.some((r) => holds(r.box, centre(box))));
  const unused = regions.length ? objects.length - inside.length : 0;
  const note = unused ? `; ${unused} outside the finished part, not learnt` : "";
  const offersCopy = previousFrame.value && picture.value.planes > 1 && !objects.length;
  return [
    (count > 0 || !shown.value.length) && caption(things + note),
    offersCopy && button("", copyPreviousFrame, "Copy the last plane's", key("L")),
    finish,
  ];
}

/** @param {Item} item */
function factsOf(item) {
  const { origin, round, edited, kind = "normal" } = item;
  const { area = null, unit = null } = pixelSize.value ?? {};
  const size = (areaOf(item) * (area ?? 1)).toLocaleString("en", { maximumSignificantDigits: 7 });
  const facts = [ORIGINS[origin] + (round ? ` in round ${round}` : ""), edited && "mended"];
  facts.push(
    kind !== "normal" && "not learnt",
    !boxesFromPoints.value && (unit ? `${size} ${unit.replace("u", "µ")}²` : `${size} px`),
    hasKeypoints.value && counted(item.points?.length ?? 0, "point"),
  );
  return facts.filter(Boolean).join(", ");
}

function selection() {
  const items = selected.value;
  if (!items.length) return [];
  const classes = menu(
    drawable.value.map(({ id, name }) => [`${id}`, name]),
    "Class of the selection",
  );
  classes.value = items.every((item) => item.class === items[0].class) ? `${items[0].class}` : "";
  classes.onchange = () => reclassify(Number(classes.value));
  return [
    caption(items.length > 1 ? `${items.length} selected` : factsOf(items[0])),
    drawable.value.length > 1 && classes,
    items.length > 1 && button("", merge, "Merge", key("M")),
    items.length === 1 && hasParts(items[0]) && button("", separate, "Separate its parts"),
    button("", remove, "Delete", key("Del")),
  ];
}

/** The same count, threshold and prediction as in the model's counts.csv. */
function tally() {
  const [left, all] = [shown.value.length, found.value.length];
  const prediction = isQuick.value ? "quick" : "full";
  if (task.value === "label_maps") {
    const regions = counted(offered.value?.regions ?? 0, "region");
    return `${counted(left, "proposal")} (${regions} found, ${prediction})`;
  }
  const basis = `${left === all ? "" : `of ${all} found, `}${prediction}`;
  return `${counted(left, "proposal")} above ${minScore.value.toFixed(2)} (${basis})`;
}

function rejectionControls() {
  const count = rejections.value.length;
  if (!count) return [];
  const show = button("", toggle(rejectedShown), `${count} rejected`, key("J"));
  Object.assign(show, {
    ariaPressed: `${rejectedShown.value}`,
    title: "Show them. Click one to take it back",
  });
  return [
    show,
    rejectedShown.value && button("", () => takeBack(rejections.value), "Take all back"),
  ];
}

function startProposalBar() {
  const threshold = slider("Least score", [0.05, 0.99, 0.01], setMinScore);
  effect(() => {
    threshold.value = `${minScore.value}`;
    threshold.hidden = task.value === "label_maps";
  });
  const count = live(caption(""), () => [tally()]);
  count.title = "The exported counts use the same score, and the same prediction (see Settings)";
  const verdicts = [
    button("", () => accept(shown.value), "Accept all", key("Y")),
    button("", () => reject(shown.value), "Reject all"),
  ];
  effect(() => {
    for (const verdict of verdicts) verdict.hidden = !shown.value.length;
  });
  const rejected = live(element("span", "row"), rejectionControls);
  // The slider must stay in place while it is dragged.
  const phase = new Signal("");
  effect(() => {
    if (pending.value.length || (offered.value && !isFinished.value && !isProposing.value))
      phase.value = "some";
    else if (!isFinished.value && failure.value) phase.value = "failed";
    else if (!isFinished.value && isProposing.value) phase.value = "waiting";
    else phase.value = rejections.value.length ? "rejected" : "";
  });
  live(byId("proposals"), () => {
    if (phase.value === "some") return [count, threshold, ...verdicts, rejected];
    if (phase.value === "failed") {
      const text = `No proposals yet. ${failure.value}`;
      return [element("span", { className: "caption warning name", title: text }, text)];
    }
    if (phase.value !== "waiting") return [phase.value && rejected];
    return [element("span", "caption soft row", element("span", "spinner"), "Proposing")];
  });
}
