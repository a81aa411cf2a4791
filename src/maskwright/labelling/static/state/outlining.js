/** Asking SAM for outlines, in the order of the clicks. */

import { visible } from "../canvas/viewport.js";
import { current } from "./classes.js";
import { keepOutline, selected } from "./editing.js";
import { look } from "./look.js";
import { complain, tell } from "./notices.js";
import { sam, suggestion } from "./project.js";
import { ask } from "./server.js";
import { neighbour, picture } from "./sheet.js";
import { effect, Signal } from "./signal.js";

const SETTLING_MS = 350;
const LEFT_TOO_SOON =
  "You left that image before SAM had answered, so your last clicks there outlined nothing.";

/** The clicks and boxes that have no answer yet. */
export const waiting = new Signal(/** @type {Prompt[]} */ ([]));
/** @type {WeakMap<Item, Prompt>} */
export const promptOf = new WeakMap();

let latest = Promise.resolve();
addEventListener("beforeunload", (event) => waiting.value.length && event.preventDefault());

/** Outline a new object or, with `corrects`, go on with the selected one. @param {Prompt} prompt */
export function requestOutline(prompt, corrects = false) {
  const [key, classId] = [picture.value?.key, current.value.id];
  if (sam.value.state === "unavailable") return tell(sam.value.message, true);
  const setting = { view: visible.value, look: look.value };
  const isWanted = () => key === picture.value?.key && waiting.value.includes(prompt);
  const answer = async () => {
    const old = corrects ? selected.value.at(0) : undefined;
    const before = old && (promptOf.get(old) ?? { points: [], labels: [], box: old.box });
    const whole = {
      points: [...(before?.points ?? []), ...prompt.points],
      labels: [...(before?.labels ?? []), ...prompt.labels],
      box: before?.box ?? prompt.box,
    };
    while (isWanted()) {
      const { ready, mask } = await ask(`images/${key}/outline`, { ...setting, ...whole });
      if (!ready || !isWanted()) continue;
      if (mask) promptOf.set(keepOutline({ box: mask.box, mask }, classId, old), whole);
      else tell("Nothing was found there. Try dragging a box round the object.");
      return;
    }
    if (waiting.value.includes(prompt)) tell(LEFT_TOO_SOON, true);
  };
  waiting.value = [...waiting.value, prompt];
  latest = latest
    .then(answer)
    .catch(complain)
    .then(() => waiting.set(waiting.value.filter((other) => other !== prompt)));
}

/** Tell the server where the person looks, and may look next, so that it encodes ahead. */
export function startEncodingAhead() {
  let [timer, last] = [0, ""];
  effect(() => {
    const key = picture.value?.key;
    const ahead = [suggestion.value, neighbour(1)].filter(Boolean);
    const focus = { view: visible.value, look: look.value, ahead };
    clearTimeout(timer);
    if (!key) return;
    const announce = () => ask(`images/${key}/focus`, focus).catch(console.warn);
    timer = setTimeout(announce, key === last ? SETTLING_MS : SETTLING_MS / 3);
    last = key;
  });
}
