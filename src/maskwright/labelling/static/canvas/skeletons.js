/** Drawing an object's keypoints, and the lines between them. */

import { computed } from "../signal.js";
import { skeleton } from "../state/project.js";
import { circlePath, trace } from "./pen.js";

const RADIUS_PX = 4;

export const definitions = computed(() => new Map(skeleton.value.points.map((p) => [p.id, p])));

/**
 * A hidden point is a ring. A proposal's lines are dashed, and its points have a white rim.
 * @param {CanvasRenderingContext2D} context @param {Keypoint[]} points
 * @param {number} pixel @param {string} colour of the lines
 */
export function drawPose(context, points, pixel, colour, isProposal = false) {
  const [places, lines] = [new Map(points.map(({ id, at }) => [id, at])), new Path2D()];
  for (const edge of skeleton.value.edges) {
    const [from, to] = edge.map((id) => places.get(id));
    if (!from || !to) continue;
    lines.moveTo(...from);
    lines.lineTo(...to);
  }
  context.setLineDash(isProposal ? [4 * pixel, 4 * pixel] : []);
  trace(context, lines, pixel, colour);
  context.setLineDash([]);
  for (const { id, at, hidden } of points) {
    const [path, own] = [circlePath(at, RADIUS_PX * pixel), definitions.value.get(id)?.colour];
    trace(context, path, pixel, isProposal ? "#ffffff" : own);
    context.fillStyle = own ?? colour;
    if (!hidden) context.fill(circlePath(at, (RADIUS_PX - 0.5) * pixel));
  }
}
