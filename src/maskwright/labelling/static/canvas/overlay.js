/**
 * The objects and proposals. Thousands take longer than a frame to draw, so they are drawn on a
 * canvas of their own, which is only moved until the view comes to rest.
 */

import { holds, touch } from "../geometry/boxes.js";
import { pathOf } from "../geometry/shapes.js";
import { Signal } from "../signal.js";
import { colourOf } from "../state/classes.js";
import { boxesFromPoints, classes, skeleton } from "../state/project.js";
import { shown } from "../state/proposals.js";
import { marks } from "../state/sheet.js";
import { drawPose } from "./skeletons.js";
import { screenSize, toImage, view } from "./viewport.js";

const QUICK_MS = 8;
const RESTING_MS = 120;
/** Screen pixels drawn beyond each edge, which a pan brings into view. */
const MARGIN = 200;

const layer = document.createElement("canvas");
export const rests = new Signal(0);
let drawn = { view: view.value, contents: /** @type {unknown[]} */ ([]), milliseconds: 0 };
let [timer, isResting] = [0, false];

/** @param {CanvasRenderingContext2D} context in device pixels */
export function drawOverlay(context) {
  const contents = [
    marks.value.objects,
    shown.value,
    classes.value,
    skeleton.value,
    screenSize.value,
  ];
  const hasChanged = contents.some((part, i) => part !== drawn.contents[i]);
  const hasMoved = drawn.view !== view.value;
  clearTimeout(timer);
  if (hasChanged || (hasMoved && (isResting || drawn.milliseconds < QUICK_MS))) {
    const start = performance.now();
    const count = redraw();
    // The browser paints after this returns, so the count is a floor under the time.
    drawn = {
      view: view.value,
      contents,
      milliseconds: Math.max(performance.now() - start, count / 25),
    };
  } else if (hasMoved) {
    timer = setTimeout(() => {
      isResting = true;
      rests.value++;
    }, RESTING_MS);
  }
  isResting = false;
  const [now, then] = [view.value, drawn.view];
  const factor = now.scale / then.scale;
  const [x, y] = [now.x - (then.x + MARGIN) * factor, now.y - (then.y + MARGIN) * factor];
  const [left, top] = [x, y].map((shift) => Math.round(shift * devicePixelRatio));
  context.drawImage(layer, left, top, layer.width * factor, layer.height * factor);
}

/** Returns how many shapes it drew. */
function redraw() {
  const [[width, height], { scale, x, y }] = [screenSize.value, view.value];
  const size = [width, height].map((side) => Math.floor((side + 2 * MARGIN) * devicePixelRatio));
  if (size[0] !== layer.width || size[1] !== layer.height) [layer.width, layer.height] = size;
  const context = /** @type {CanvasRenderingContext2D} */ (layer.getContext("2d"));
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.transform(scale, 0, 0, scale, x + MARGIN, y + MARGIN);
  /** @type {Box} */
  const reach = [...toImage([-MARGIN, -MARGIN]), ...toImage([width + MARGIN, height + MARGIN])];
  const [objects, proposals] = [marks.value.objects, shown.value].map((items) =>
    items.filter(
      (item) => touch(item.box, reach) || item.points?.some(({ at }) => holds(reach, at)),
    ),
  );
  const isCrowded = objects.length + proposals.length > 600;
  context.lineWidth = (isCrowded ? 1 / devicePixelRatio : 1.6) / scale;
  context.lineJoin = "bevel";
  for (const item of objects) {
    // A box that nobody drew only shows which points belong together.
    const isFaint = boxesFromPoints.value && !!item.points?.length;
    context.fillStyle = `${colourOf(item)}${item.mask ? "40" : "14"}`;
    context.strokeStyle = `${colourOf(item)}${isFaint ? "70" : ""}`;
    if (!isFaint) context.fill(pathOf(item));
    context.stroke(pathOf(item));
  }
  // White between the dashes tells a proposal from an object at any size, on any ground.
  context.strokeStyle = "#ffffff";
  for (const item of proposals) context.stroke(pathOf(item));
  context.setLineDash([4 / scale, 4 / scale]);
  for (const item of proposals) {
    context.strokeStyle = colourOf(item);
    context.stroke(pathOf(item));
  }
  let count = objects.length + proposals.length;
  for (const items of [proposals, objects]) {
    for (const item of items.filter(({ points }) => points)) {
      drawPose(context, item.points ?? [], 1 / scale, colourOf(item), items === proposals);
      count += item.points?.length ?? 0;
    }
  }
  return count;
}
