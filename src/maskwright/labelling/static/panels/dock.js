/** Below the image: what to do with the selection, with the proposals, and next. */

import { centre, holds } from "../geometry/boxes.js";
import { drawable } from "../state/classes.js";
import { merge, picked, reclassify, remove } from "../state/editing.js";
import { finishImage, isFinished, reopenImage } from "../state/finishing.js";
import { counted, tell } from "../state/notices.js";
import { fileOf, model, refresh, suggestion, watched } from "../state/project.js";
import { accept, isProposing, minScore, reject, shown, undecided } from "../state/proposals.js";
import { marks, open, openPlane, picture } from "../state/sheet.js";
import { effect, Signal } from "../state/signal.js";
import { button, byId, element, ICONS, icon, key, live, menu, slider } from "./dom.js";

const ORIGINS = { hand: "drawn", sam: "outlined by SAM", model: "proposed", imported: "imported" };

/** @param {string} text */
const caption = (text) => element("span", "caption soft", text);

export async function openSuggestion() {
  // The server's last answer may be from before this image was opened.
  if (suggestion.value === fileOf(watched.value)) await refresh();
  if (suggestion.value) void open(suggestion.value);
  else if (picture.value && picture.value.plane + 1 < picture.value.planes) {
    openPlane(picture.value.plane + 1);
  } else tell("Every other image is finished.");
}

/** What Enter does. */
export const goOn = () => (isFinished.value ? openSuggestion() : finishImage());

export function startDock() {
  live(byId("selection"), selection);
  startProposalBar();
  live(byId("finishing"), () => {
    if (!picture.value) return [];
    if (isFinished.value) {
      return [
        element("span", "caption good row", icon(ICONS.check), "Finished"),
        button("", reopenImage, "Reopen"),
        button("primary", goOn, "Next suggested image", key("↵")),
      ];
    }
    const { objects, regions } = marks.value;
    const count = objects.length;
    const whole = picture.value.planes > 1 ? "Finish this plane" : "Finish image";
    const text = shown.value.length ? "Accept and finish" : whole;
    const finish = button(count || shown.value.length ? "primary" : "plain", goOn, text, key("↵"));
    finish.title = "Every object here is labelled, so the model may learn from it";
    const inside = objects.filter(({ box }) => regions.some((r) => holds(r.box, centre(box))));
    const unused = regions.length ? count - inside.length : 0;
    const note = unused ? `; ${unused} outside the finished part, not learnt` : "";
    return [!shown.value.length && caption(counted(count, "object") + note), finish];
  });
}

function selection() {
  const items = picked.value;
  if (!items.length) return [];
  const classes = menu(
    drawable.value.map(({ id, name }) => [`${id}`, name]),
    "Class of the selection",
  );
  classes.value = items.every((item) => item.class === items[0].class) ? `${items[0].class}` : "";
  classes.onchange = () => reclassify(Number(classes.value));
  const [{ origin, round, edited, kind = "normal" }] = items;
  const facts = [ORIGINS[origin] + (round ? ` in round ${round}` : ""), edited && "mended"];
  if (kind !== "normal") facts.push("not learnt");
  return [
    caption(items.length > 1 ? `${items.length} selected` : facts.filter(Boolean).join(", ")),
    drawable.value.length > 1 && classes,
    items.length > 1 && button("", merge, "Merge", key("M")),
    button("", () => remove(items), "Delete", key("Del")),
  ];
}

function startProposalBar() {
  const threshold = slider("Least score", [0.05, 0.95, 0.05], (to) => minScore.set(to));
  effect(() => {
    threshold.value = `${minScore.value}`;
  });
  const count = live(caption(""), () => [
    `${counted(shown.value.length, "proposal")} above ${minScore.value.toFixed(2)}`,
  ]);
  const verdicts = [
    button("", () => accept(shown.value), "Accept all", key("Y")),
    button("", () => reject(shown.value), "Reject all"),
  ];
  effect(() => {
    for (const verdict of verdicts) verdict.disabled = !shown.value.length;
  });
  // The slider must stay in place while it is dragged.
  const phase = new Signal("");
  effect(() => {
    const isAsked = model.value && picture.value && !isFinished.value;
    const idle = isProposing.value ? "waiting" : "none";
    phase.value = undecided.value.length ? "some" : isAsked ? idle : "";
  });
  live(byId("proposals"), () => {
    if (phase.value === "some") return [count, threshold, ...verdicts];
    if (phase.value !== "waiting") return [phase.value && caption("No proposals")];
    return [element("span", "caption soft row", element("span", "spinner"), "Proposing")];
  });
}
