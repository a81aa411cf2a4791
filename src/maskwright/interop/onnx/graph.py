"""A model as one ONNX graph, from decoded pixels to results in the image's own pixels.

PyTorch's tracing exporter writes it. The torch.export one takes many times as long, and stops at
sizes that depend on the data.
"""

import io
import json
import warnings
from contextlib import nullcontext
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.core.labels.tasks import background_of
from maskwright.core.preprocessing import BRIGHTNESS_LIMITS, Preprocessing
from maskwright.core.results.verdicts import VERDICTS
from maskwright.evaluation.review import RANKING_MIN_SCORE
from maskwright.inference.pixel_scores import threshold_shift
from maskwright.interop.onnx import verdict
from maskwright.interop.onnx.duplicates import best_without_duplicates
from maskwright.interop.onnx.notes import assumptions
from maskwright.interop.resizing import ShorterSideResizing
from maskwright.models import boxes
from maskwright.models.batch import CANVAS_MULTIPLE, SMALLEST_CANVAS, Batch
from maskwright.models.fitted import HeatDetections
from maskwright.models.frame_check import FrameLimits, frame_statistics
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Detections, GraphLimits, Network
from maskwright.models.observation import observing
from maskwright.ops import exporting

_LOWEST_SCORE = "lowest_score"
NETWORK_INPUT = "network_input"
"""A detector's last output, which is only for the check: the scaled image, (1, C, h, w)."""


def build_graph(
    card: ModelCard, network: Network, limits: GraphLimits | None, pixel_type: np.dtype[Any]
) -> onnx.ModelProto:
    """Trace a model, with its preprocessing, into an ONNX graph for images of any size."""
    picked = card.reading.get("channels")
    channels = max(picked) + 1 if picked else len(card.preprocessing.mean)
    outputs = _output_shapes(card, limits)
    # A small trace is a quick one, and no size that it sees is frozen.
    example = torch.zeros(8, 64, channels), torch.zeros(())
    written = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), exporting.recording():
        torch.onnx.export(
            _EndToEnd(card, network, limits, pixel_type).eval(),
            example,
            written,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=exporting.OPSET,
            input_names=["pixels", _LOWEST_SCORE],
            output_names=list(outputs),
            dynamic_axes={"pixels": [0, 1, 2]},
        )
    model = onnx.load_from_string(written.getvalue())
    _declare(model.graph, pixel_type, outputs)
    onnx.helper.set_model_props(model, _metadata(card, limits))
    model.producer_name, model.producer_version = "maskwright", version("maskwright")
    return model


def lowest_score(card: ModelCard) -> float:
    return min(RANKING_MIN_SCORE, card.min_score)


def serialised(model: onnx.ModelProto, score: float, *, for_check: bool = False) -> bytes:
    """Serialise the graph, with `score` as the threshold below which a detector leaves objects
    out."""
    for constant in model.graph.initializer:
        if constant.name == _LOWEST_SCORE:
            constant.CopyFrom(onnx.numpy_helper.from_array(np.array(score, "f"), _LOWEST_SCORE))
    outputs = model.graph.output
    hidden = [outputs.pop()] if outputs[-1].name == NETWORK_INPUT and not for_check else []
    file = model.SerializeToString()
    outputs.extend(hidden)
    return file


class _EndToEnd(nn.Module):
    """The traced module: what `Predictor` does with one tile. Sizes are (height, width) here."""

    def __init__(
        self, card: ModelCard, network: Network, limits: GraphLimits | None, dtype: Any
    ) -> None:
        super().__init__()
        self.card, self.network, self.pixel_type = card, network, dtype
        self.steps, self.limits = card.preprocessing, limits

    def forward(self, pixels: Tensor, min_score: Any) -> tuple[Tensor, ...]:
        # The exporter has just turned its log on, which prints the whole graph if a layer fails.
        torch._C._jit_set_onnx_log_enabled(False)
        original = exporting.lengths(pixels.shape[:2], pixels.device)
        scaled = _scaled(self.steps, original)
        canvas = (scaled + CANVAS_MULTIPLE - 1) // CANVAS_MULTIPLE * CANVAS_MULTIPLE
        canvas = canvas.clamp(min=SMALLEST_CANVAS)
        below, beside = (canvas - scaled).unbind()
        padding: Any = (0, beside, 0, below)
        shown = self._network_input(pixels, scaled)
        images = F.pad(shown, padding)
        size: Any = scaled.float().unbind()[::-1]
        if self.limits:
            area: Any = scaled[0] * scaled[1]
            self.limits.apply(self.network, area)
        card = self.card
        with observing() if card.verdict else nullcontext() as seen:
            [found] = self.network.predict(Batch(images, [size]), min_score)
        if isinstance(found, Detections):
            results, last = self._objects(found, original, scaled), [shown]
            highest = results[1].max()
            last = [found.heat, shown] if isinstance(found, HeatDetections) else last
            has_defects = highest >= card.min_score
        else:
            labels, margin = _label_map(found, original, scaled / canvas, card)
            results, last, highest = (labels,), [], margin.sigmoid()
            has_defects = margin > threshold_shift(card, card.min_score)
        if not seen:
            return (*results, *last)
        factor = scaled.max() / original.max()
        value_range = self.steps.range_of(self.pixel_type)
        statistics = frame_statistics(self._planes(pixels)[0].permute(1, 2, 0), value_range, factor)
        warning = (card.frame_limits or FrameLimits()).faults(statistics).float().max() > 0
        if card.appearance:
            warning = warning | verdict.departs(card.appearance, seen.maps, scaled, canvas)
        return (*results, *verdict.verdict_outputs(has_defects, warning, highest), *last)

    def _planes(self, pixels: Tensor) -> Tensor:
        """Pick the channels that the model reads, as (1, channels, height, width)."""
        planes = pixels.permute(2, 0, 1)[None]
        if picked := self.card.reading.get("channels"):
            return planes[:, picked]
        return planes[:, :3] if len(self.steps.mean) == 3 else planes  # drops alpha

    def _network_input(self, pixels: Tensor, size: Tensor) -> Tensor:
        """Resize and normalise the pixels to (1, channels, height, width), as
        `Preprocessing.network_input` does."""
        steps, planes = self.steps, self._planes(pixels)
        if isinstance(steps, ShorterSideResizing) and not steps.antialias:
            brightness = self._brightness(planes)
            values = exporting.resize(brightness, size, antialias=False)
            full = float(steps.range_of(self.pixel_type)[1, 0]) * (self.pixel_type.kind != "f")
            values = steps.traced_finished(values, brightness, full)
        else:
            values = self._brightness(self._resampled(planes, size))
        mean, std = (torch.tensor(row)[:, None, None] for row in (steps.mean, steps.std))
        # Grey is repeated over the channels; saying how many there are lets the trace know it.
        shape: Any = (1, len(steps.mean), *size.unbind())
        return ((values - mean) / std).reshape(shape)

    def _resampled(self, planes: Tensor, size: Tensor) -> Tensor:
        if self.pixel_type != np.uint8:
            values = exporting.resize(planes, size, antialias=True)
            return values if self.pixel_type.kind == "f" else values.round()
        # Pillow goes along the rows and then the columns. In RGB it rounds halves up after each.
        channels, height = exporting.lengths(planes.shape[1:3], planes.device).unbind()
        for passed in (torch.stack([height, size[1]]), size):
            planes = exporting.resize(planes, passed, antialias=True)
            planes = torch.where(channels == 3, (planes + 0.5).floor(), planes)
        return planes.round()

    def _brightness(self, planes: Tensor) -> Tensor:
        low, high = (
            torch.tensor(row)[:, None, None] for row in self.steps.range_of(self.pixel_type)
        )
        values = (planes - low) / (high - low)
        if self.pixel_type == np.uint8:
            return values
        return values.masked_fill(values.isnan(), 0).clamp(*BRIGHTNESS_LIMITS)

    def _objects(self, found: Detections, original: Tensor, scaled: Tensor) -> tuple[Tensor, ...]:
        assert self.limits
        found = best_without_duplicates(found, self.card, self.limits.rows)
        count = exporting.lengths(found.scores.shape, original.device)[0]
        spare: Any = self.limits.rows - count
        size: Any = original.float().unbind()[::-1]
        corners = boxes.clip(found.boxes_in(scaled.flip(0), original.flip(0)), size)
        columns = [corners, found.scores, found.labels]
        points = found.keypoints_in(scaled.flip(0).float(), original.flip(0).float())
        columns += [column for column in (found.masks, points) if column is not None]
        padded = [torch.cat([c, c.new_zeros(spare, *c.shape[1:])]) for c in columns]
        return (*padded[:3], count, *padded[3:])


def _scaled(steps: Preprocessing, original: Tensor) -> Tensor:
    """Compute the scaled image's size inside the graph, in double precision, as
    `Preprocessing.scaled` does.

    The exporter keeps that precision for vectors, but not for single numbers.
    """
    size = original.double()
    longer, shorter = torch.maximum(size[:1], size[1:]), torch.minimum(size[:1], size[1:])
    factor = size.new_tensor([steps.scale])
    if steps.image_size:
        factor = size.new_tensor([steps.image_size]) / longer
    if isinstance(steps, ShorterSideResizing):
        return steps.traced_size(size, factor, shorter, longer).long().clamp(min=1)
    return (size * factor).round().long().clamp(min=1)


def _label_map(
    logits: Tensor, size: Tensor, share_of_canvas: Tensor, card: ModelCard
) -> tuple[Tensor, Tensor]:
    """Return the label map at the model's threshold, and the most that any pixel's logit lies
    above the background's."""
    ys, xs = (
        (torch.arange(length) + 0.5) / length * share * 2 - 1  # type: ignore[call-overload]
        for length, share in zip(size.unbind(), share_of_canvas.unbind(), strict=True)
    )
    grid = torch.stack(torch.broadcast_tensors(xs[None], ys[:, None]), -1)
    logits = F.grid_sample(logits[None], grid[None], padding_mode="border", align_corners=False)[0]
    background = background_of(card.classes)
    is_ground = (torch.arange(len(card.classes)) == background).float()[:, None, None]
    labels = (logits + threshold_shift(card, card.min_score) * is_ground).argmax(0)
    return labels, (logits - logits[background] - 1e9 * is_ground).max()


def _output_shapes(card: ModelCard, limits: GraphLimits | None) -> dict[str, list[int | str]]:
    judged = verdict.OUTPUTS if card.verdict else {}
    if not limits:
        return {"label_map": ["height", "width"], **judged}
    rows = limits.rows
    shapes: dict[str, list[int | str]]
    shapes = {"boxes": [rows, 4], "scores": [rows], "labels": [rows], "count": []}
    if limits.mask_size:
        shapes["masks"] = [rows, limits.mask_size, limits.mask_size]
    if card.skeleton:
        shapes["keypoints"] = [rows, len(card.skeleton), 3]
    judged = judged | limits.own_outputs
    return shapes | judged | {NETWORK_INPUT: [1, len(card.preprocessing.mean), "rows", "columns"]}


def _declare(
    graph: onnx.GraphProto, pixel_type: np.dtype[Any], outputs: dict[str, list[int | str]]
) -> None:
    """Give the graph one input, `image`, of this pixel type, and state its outputs' shapes."""
    describe = onnx.helper.make_tensor_value_info
    if "scores" in outputs:
        graph.initializer.add(name=_LOWEST_SCORE)
    element = onnx.helper.np_dtype_to_tensor_dtype(pixel_type)
    del graph.input[:]
    graph.input.append(describe("image", element, ["height", "width", "channels"]))
    graph.node.insert(
        0, onnx.helper.make_node("Cast", ["image"], ["pixels"], to=onnx.TensorProto.FLOAT)
    )
    for output in graph.output:
        output.CopyFrom(
            describe(output.name, output.type.tensor_type.elem_type, outputs[output.name])
        )


def _metadata(card: ModelCard, limits: GraphLimits | None) -> dict[str, str]:
    facts: dict[str, Any] = {"classes": card.classes, "class_ids": card.class_ids}
    if limits or card.has_background:
        facts["min_score"] = card.min_score
    if card.skeleton:
        facts |= {"keypoints": card.skeleton.names, "skeleton": card.skeleton.edges}
    if card.verdict:
        facts["verdicts"] = VERDICTS
    facts |= assumptions(card)
    return {name: json.dumps(value, ensure_ascii=False) for name, value in facts.items()}
