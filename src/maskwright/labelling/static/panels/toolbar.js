/** The tools, and the line that says what to do with the one in hand. */

import { isPlacing, nextPoint } from "../actions/posing.js";
import { fit } from "../canvas/viewport.js";
import { crosshair } from "../input/pointer.js";
import { computed, effect } from "../signal.js";
import { waiting } from "../state/drafts.js";
import { labelsHidden } from "../state/look.js";
import { sam } from "../state/project.js";
import { pending, rejectedShown, rejections, shown } from "../state/proposals.js";
import { inHand, selected } from "../state/selection.js";
import { marks, picture } from "../state/sheet.js";
import { pointsTool } from "../tools/points.js";
import { brushWidth } from "../tools/strokes.js";
import { chooseTool, tool, tools } from "../tools/toolbox.js";
import { isContrastOpen } from "./contrast.js";
import { button, byId, element, ICONS, icon, live, slider, toggle } from "./dom.js";

const TAKING_BACK = "The rejected proposals are dotted in red. Click one to take that back.";

/** @param {string} outline @param {string} title @param {string} key @param {() => void} action */
function toolButton(outline, title, key, action, isPressed = false) {
  const made = button("square", action, icon(outline));
  made.dataset.tip = `${title}   ${key}`;
  return Object.assign(made, { ariaLabel: title, ariaPressed: `${isPressed}` });
}

function pointsHint() {
  const name = nextPoint.value?.name;
  if (!name) return "Name the keypoints first: press Edit, in their list.";
  const choices = "Shift-click if it is hidden, right-click to skip it.";
  if (isPlacing.value) return `Click ${name}. ${choices} Esc ends this object.`;
  if (rejectedShown.value && rejections.value.length) return TAKING_BACK;
  if (shown.value.length)
    return "Click a point of a dashed proposal to accept it, drag to mend it, right-click to reject it.";
  return marks.value.objects.length ? pointsTool.hint : `Click ${name}. ${choices}`;
}

const hint = computed(() => {
  if (crosshair.value) {
    return {
      text: "Arrows move the crosshair. I clicks, O right-clicks, U begins and ends a drag, G ends this.",
    };
  }
  if (tool.value === pointsTool) return { text: pointsHint() };
  if (tool.value.cursorAt && selected.value.length) {
    return {
      text: "Drag it, or a handle. Esc deselects.",
    };
  }
  if (tool.value.cursorAt && rejectedShown.value && rejections.value.length) {
    return { text: TAKING_BACK };
  }
  if (tool.value.name !== "outline") return { text: tool.value.hint };
  const { state, message } = sam.value;
  if (shown.value.length && !waiting.value.length) {
    return {
      text: "Click a dashed proposal to accept it, right-click to reject it. Click what was missed.",
    };
  }
  if (pending.value.length && !marks.value.objects.length && state === "ready") {
    return {
      text: "The model is unsure here. Lower the score below to see its guesses, or click the objects.",
    };
  }
  if (state === "unavailable") return { text: `${message} The other tools work.` };
  if (state === "loading") {
    const text = "Loading SAM, which outlines what you click. The other tools work meanwhile.";
    return { text, busy: true };
  }
  if (state === "encoding")
    return { text: "SAM is reading this view. You can click already.", busy: true };
  if (inHand.value.length === 1) {
    return {
      text: "Click the next object. To mend this one: Shift-click adds, right-click removes, Del deletes.",
    };
  }
  return { text: tool.value.hint };
});

export function startToolbar() {
  live(byId("tools"), () => [
    ...tools.value.map((each) => {
      const choose = () => chooseTool(each);
      return toolButton(each.icon, each.title, each.key, choose, each === tool.value);
    }),
    element("hr", {}),
    toolButton(
      ICONS.contrast,
      "Contrast and channels",
      "C",
      toggle(isContrastOpen),
      isContrastOpen.value,
    ),
    toolButton(ICONS.eye, "Hide the labels", "H", toggle(labelsHidden), labelsHidden.value),
    toolButton(ICONS.fit, "Fit the image; the wheel zooms", "F", fit),
  ]);

  const width = slider("Brush size", [2, 200, 1], (value) => brushWidth.set(value));
  effect(() => {
    width.value = `${brushWidth.value}`;
  });
  live(byId("hint"), () =>
    picture.value
      ? [
          hint.value.busy && element("span", "spinner"),
          hint.value.text,
          ["brush", "eraser"].includes(tool.value.name) && width,
        ]
      : [],
  );
}
