/** Drawing the stage: the image, its labels, and what the tool is doing. */

import { isFinished, noteSeen } from "../actions/finishing.js";
import { xywh } from "../geometry/boxes.js";
import { pathOf } from "../geometry/shapes.js";
import { crosshair, pointer } from "../input/pointer.js";
import { computed, effect, Signal, untracked } from "../signal.js";
import { neighbour } from "../state/listing.js";
import { labelsHidden } from "../state/look.js";
import { classById, fileOf, mistakes, suggestion } from "../state/project.js";
import { rejectedShown, rejections } from "../state/proposals.js";
import { inHand, selected } from "../state/selection.js";
import { marks, picture } from "../state/sheet.js";
import { thingAt } from "../tools/select.js";
import { tool } from "../tools/toolbox.js";
import { drawOverlay, rests } from "./overlay.js";
import { boxPath, circlePath, FINISHED, linePath, REJECTED, tag, trace } from "./pen.js";
import { arrivals, drawTiles, prefetch } from "./tiles.js";
import { fit, screenSize, toImage, view, visible } from "./viewport.js";

/** A person who stays so long on an image is not just leafing through. */
const LINGERING_MS = 1500;
let lingering = 0;

const hovered = computed(() => {
  const at = pointer.value;
  if (!at || labelsHidden.value || !tool.value.cursorAt) return;
  return thingAt(at);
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

  // Colours alone can't tell many classes apart.
  effect(() => {
    const item = /** @type {Partial<Item> | undefined} */ (hovered.value);
    const names = classById.value;
    canvas.title = (names.size > 1 && names.get(item?.class ?? -1)?.name) || "";
  });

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
      if (frame.value) untracked(noteSeen);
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
  if (crosshair.value) drawCrosshair(context, toImage(crosshair.value), 1 / scale);
  return isComplete ? picture.value.key : "";
}

/** @param {CanvasRenderingContext2D} context @param {Point} at @param {number} pixel */
function drawCrosshair(context, [x, y], pixel) {
  const arm = 14 * pixel;
  trace(
    context,
    linePath([
      [x - arm, y],
      [x + arm, y],
    ]),
    pixel,
  );
  trace(
    context,
    linePath([
      [x, y - arm],
      [x, y + arm],
    ]),
    pixel,
  );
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
  for (const each of rejectedShown.value ? rejections.value : []) {
    context.setLineDash([2 * pixel, 4 * pixel]);
    trace(context, pathOf(each), pixel, REJECTED, 2);
    context.setLineDash([]);
  }
  const width = selected.value.length ? 2.5 : 1;
  for (const item of inHand.value) trace(context, pathOf(item), pixel, "#ffffff", width);
  for (const { at } of mistakes.value.filter((mistake) => mistake.key === key)) {
    trace(context, circlePath(at, 26 * pixel), pixel, "#fbbf24", 2);
  }
}
