/** Drawing the stage: the image, its labels, and what the tool is doing. */

import { xywh } from "../geometry/boxes.js";
import { pathOf, shapeAt } from "../geometry/shapes.js";
import { selected } from "../state/editing.js";
import { isFinished } from "../state/finishing.js";
import { fileOf, mistakes, suggestion } from "../state/project.js";
import { shown } from "../state/proposals.js";
import { marks, neighbour, picture } from "../state/sheet.js";
import { computed, effect, Signal, untracked } from "../state/signal.js";
import { tool } from "../tools/toolbox.js";
import { drawOverlay, rests } from "./overlay.js";
import { boxPath, circlePath, FINISHED, tag, trace } from "./pen.js";
import { pointer } from "./pointer.js";
import { arrivals, drawTiles, prefetch } from "./tiles.js";
import { fit, screenSize, view, visible } from "./viewport.js";

/** A person who stays so long on an image is not just leafing through. */
const LINGERING_MS = 1500;
let lingering = 0;

export const labelsHidden = new Signal(false);

export const hovered = computed(() => {
  const at = pointer.value;
  if (!at || labelsHidden.value || !["outline", "select"].includes(tool.value.name)) return;
  return shapeAt([...marks.value.objects, ...shown.value], at);
});

/** @param {HTMLCanvasElement} canvas */
export function startStage(canvas) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const measure = () => {
    screenSize.value = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = screenSize.value.map((side) => side * devicePixelRatio);
    if (view.value.isFitted) fit();
  };
  new ResizeObserver(measure).observe(canvas);

  // The planes of a stack share one view.
  let file = "";
  effect(() => {
    const key = fileOf(picture.value?.key ?? "");
    if (key !== file) untracked(fit);
    file = key;
  });

  // A frame reads its signals as a computed value, so any change to them asks for one more.
  const frame = computed(() => draw(context));
  const ticks = new Signal(0);
  let isDue = true;
  effect(() => {
    void ticks.value;
    if (isDue) {
      isDue = false;
      settle(canvas, frame.value);
      return;
    }
    requestAnimationFrame(() => {
      isDue = true;
      ticks.value++;
    });
  });
}

/** Once an image is all there, say so and fetch its neighbours. */
function settle(/** @type {HTMLCanvasElement} */ canvas, /** @type {string} */ complete) {
  if (canvas.dataset.shown === complete) return;
  canvas.dataset.shown = complete;
  clearTimeout(lingering);
  if (!complete) return;
  const fetchAhead = (/** @type {string | null} */ key) => key && prefetch(key).catch(console.warn);
  fetchAhead(untracked(() => neighbour(1)));
  lingering = setTimeout(() => fetchAhead(suggestion.value), LINGERING_MS);
}

/** Returns the image's key if none of its tiles was missing. @param {CanvasRenderingContext2D} context */
function draw(context) {
  void [arrivals.value, rests.value, screenSize.value];
  context.reset();
  if (!picture.value) return "";
  const isComplete = drawTiles(context, picture.value, visible.value, view.value);
  context.imageSmoothingEnabled = true;
  if (!labelsHidden.value) drawOverlay(context);

  const { scale, x, y } = view.value;
  context.scale(devicePixelRatio, devicePixelRatio);
  context.transform(scale, 0, 0, scale, x, y);
  if (!labelsHidden.value) drawMarks(context, picture.value, 1 / scale);
  tool.value.draw?.(context, 1 / scale, pointer.value);
  return isComplete ? picture.value.key : "";
}

/** @param {CanvasRenderingContext2D} context @param {Picture} image @param {number} pixel */
function drawMarks(context, { key, size }, pixel) {
  const { regions } = marks.value;
  if (regions.length && !isFinished.value) {
    context.save();
    for (const { box } of regions) {
      const outside = boxPath([0, 0, ...size]);
      outside.rect(...xywh(box));
      context.clip(outside, "evenodd");
    }
    context.fillStyle = "#00000040";
    context.fillRect(0, 0, ...size);
    context.restore();
    for (const { box } of regions) tag(context, [box[0], box[1]], pixel, "Finished", FINISHED);
  }
  for (const { box } of regions) trace(context, boxPath(box), pixel, FINISHED, 2);
  if (hovered.value) {
    context.fillStyle = "#ffffff38";
    context.fill(pathOf(hovered.value));
  }
  for (const item of selected.value) trace(context, pathOf(item), pixel, "#ffffff", 2);
  for (const { at } of mistakes.value.filter((mistake) => mistake.key === key)) {
    if (at) trace(context, circlePath(at, 26 * pixel), pixel, "#fbbf24", 2);
  }
}
