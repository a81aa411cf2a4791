"""Running an exported graph in ONNX Runtime beside the model that it came from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import ModelProto

from maskwright.core.images.arrays import Pixels
from maskwright.inference.predictor import Predictor
from maskwright.interop.onnx.duplicates import best_without_duplicates
from maskwright.interop.onnx.graph import NETWORK_INPUT, lowest_score, serialised
from maskwright.models.batch import Batch, View
from maskwright.models.frame_check import FrameLimits
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Detections, GraphLimits, Network
from maskwright.ops import reference_only
from maskwright.ops.exporting import as_exported

_CPU, _ENOUGH_OBJECTS = torch.device("cpu"), 5
_SAME_PLACE, _SAME_PROBABILITY = 0.5, 0.02
"""In the network's pixels; and for a score or a mask's cell."""
_POINTS_ALIKE = 0.75
"""Of an object's points. Rounding decides between two peaks of a heatmap that nearly tie."""
_SAME_BRIGHTNESS = 2.5 / 255
"""Each of the two passes of resizing may round a half the other way."""


class Comparison:
    """Compares an ONNX graph's results with its model's. Images have the model's channels already
    picked."""

    def __init__(
        self, graph: ModelProto, card: ModelCard, network: Network, limits: GraphLimits | None
    ) -> None:
        self.graph, self.card, self.network, self.limits = graph, card, network, limits
        self.open(lowest_score(card))

    def label_maps(self, images: Sequence[Pixels], blank: Pixels) -> list[tuple[int, int]]:
        """Compare the label maps of each image and of the blank one, as counts of equal pixels and
        of all."""
        return [self.pixels_alike(image) for image in (*images, blank)]

    def instances(self, images: Sequence[Pixels], blank: Pixels) -> list[tuple[int, int]]:
        """Compare the objects of each image and of the blank one, as counts of matching objects and
        of all."""
        on_blank, counts = self.best_scores_alike(blank), [*map(self.objects_alike, images)]
        if min(total for _, total in counts) < _ENOUGH_OBJECTS:
            self.open(0)  # two empty results prove nothing, so the unlikeliest are let in too
            counts = [*map(self.objects_alike, images)]
        return [*counts, on_blank]

    def warns_alike(self, image: Pixels) -> bool:
        """Whether the graph warns of an image that fails the model's frame check."""
        limits = self.card.frame_limits or FrameLimits()
        is_bad = limits.warning(image, self.card.preprocessing)
        return not is_bad or bool(self._exported(image)["warning"])

    def open(self, min_score: float) -> None:
        """Start a new ONNX Runtime session, in which objects below this score are left out."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, and need no second telling
        options.intra_op_num_threads = torch.get_num_threads()
        graph, self.min_score = serialised(self.graph, min_score, for_check=True), min_score
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def pixels_alike(self, image: Pixels) -> tuple[int, int]:
        """How many pixels have the same label in both, and of how many."""
        whole = replace(self.card, tile=max(self.card.preprocessing.scaled(image.shape[1::-1])))
        # Where the image is flat, our quick kernels' rounding would decide what SegNet unpools.
        with reference_only(), as_exported():
            expected = Predictor(whole, self.network, _CPU).run(image)
        found = self._exported(image)["label_map"]
        return int((found == expected).sum()), found.size

    def objects_alike(self, image: Pixels) -> tuple[int, int]:
        """How many objects have the same class, box, score, mask and keypoints, and of how many."""
        found = self._exported(image)
        expected, reach = self._detected(image, found[NETWORK_INPUT])
        count, alike = int(found["count"]), 0
        boxes, scores, labels = (found[name][:count] for name in ("boxes", "scores", "labels"))
        for row, box in enumerate(expected.boxes.numpy()):
            same = (abs(boxes - box) <= reach).all(1)
            same &= abs(scores - float(expected.scores[row])) <= _SAME_PROBABILITY
            partners = np.flatnonzero(same & (labels == int(expected.labels[row])))
            if expected.masks is not None:
                errors = abs(found["masks"][partners] - expected.masks[row].numpy())
                partners = partners[errors.mean((1, 2)) <= _SAME_PROBABILITY]
            if expected.keypoints is not None:
                gaps = abs(found["keypoints"][partners] - expected.keypoints[row].numpy())
                is_near = (gaps <= [*2 * reach[:2], _SAME_PROBABILITY]).all(2)
                partners = partners[is_near.mean(1) >= _POINTS_ALIKE]
            alike += len(partners) > 0
        return min(alike, count), max(len(expected.boxes), count)

    def best_scores_alike(self, image: Pixels) -> tuple[int, int]:
        """Compare only the two highest scores, as (1, 1) if they agree and else (0, 1).

        That suits a blank image, where all places tie and each runtime may keep others.
        """
        found = self._exported(image)
        expected = self._detected(image, found[NETWORK_INPUT])[0].scores.numpy()
        gap = found["scores"].max(initial=self.min_score) - expected.max(initial=self.min_score)
        return int(abs(gap) <= 2 * _SAME_PROBABILITY), 1

    def _exported(self, image: Pixels) -> dict[str, NDArray[Any]]:
        if picked := self.card.reading.get("channels"):
            decoded = np.zeros((*image.shape[:2], max(picked) + 1), image.dtype)
            decoded[..., picked] = image
            image = decoded
        names = [output.name for output in self.session.get_outputs()]
        results = self.session.run(names, {"image": np.ascontiguousarray(image)})
        return dict(zip(names, results, strict=True))

    def _detected(
        self, image: Pixels, graph_input: NDArray[np.float32]
    ) -> tuple[Detections, NDArray[np.float64]]:
        """Run the model, and return its objects in the image's pixels and the tolerance for each
        coordinate."""
        steps, size = self.card.preprocessing, image.shape[1::-1]
        pixels = steps.network_input(image, steps.scaled(size))
        theirs = np.ascontiguousarray(np.moveaxis(graph_input[0], 0, -1))
        # One grey level decides which of an object's near duplicates wins, so where only the
        # rounding differs, both networks are shown the same.
        if theirs.shape == pixels.shape:
            is_alike = (abs(theirs - pixels) * steps.std).max() <= _SAME_BRIGHTNESS
            pixels = theirs if is_alike else pixels
        batch = Batch.of([View(pixels)], _CPU)
        assert self.limits
        self.limits.apply(self.network, math.prod(steps.scaled(size)))
        with torch.no_grad(), as_exported():
            [found] = self.network.predict(batch, self.min_score)
        assert isinstance(found, Detections)
        found = best_without_duplicates(found, self.card, self.limits.rows)
        shown, original = torch.tensor([steps.scaled(size), size], dtype=torch.float32)
        reach = np.tile(np.divide(size, steps.scaled(size)), 2) * _SAME_PLACE
        # Boxes that end on whole pixels may round either way.
        found = replace(found, keypoints=found.keypoints_in(shown, original))
        return replace(found, boxes=found.boxes_in(shown, original)), reach + found.box_rounding
