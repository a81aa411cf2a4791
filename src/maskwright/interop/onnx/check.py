"""Running an exported graph in ONNX Runtime beside the model that it came from."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray

from maskwright.core.preprocessing import Pixels
from maskwright.inference.predictor import Predictor
from maskwright.interop.onnx.limits import DetectionLimits
from maskwright.models.batch import Batch, View
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Detections, Network
from maskwright.ops import reference_only

Outputs = dict[str, NDArray[Any]]

_CPU = torch.device("cpu")
_SAME_PLACE, _SAME_PROBABILITY = 0.5, 0.02
"""In the network's pixels; and for a score or a mask's cell."""


class Comparison:
    """Images are given as the model takes them: with its channels already picked."""

    def __init__(
        self,
        graph: bytes,
        card: ModelCard,
        network: Network,
        room: DetectionLimits | None,
        min_score: float,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, and need no second telling
        options.intra_op_num_threads = torch.get_num_threads()
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.card, self.network, self.room, self.min_score = card, network, room, min_score

    def pixels_alike(self, image: Pixels) -> tuple[int, int]:
        """How many pixels have the same label in both, and of how many."""
        whole = replace(self.card, tile=max(self.card.preprocessing.scaled(image.shape[1::-1])))
        # Where the image is flat, our quick kernels' rounding would decide what SegNet unpools.
        with reference_only():
            expected = Predictor(whole, self.network, _CPU).run(image)
        found = self._exported(image)["label_map"]
        return int((found == expected).sum()), found.size

    def objects_alike(self, image: Pixels) -> tuple[int, int]:
        """How many objects have the same class, box, score and mask in both, and of how many."""
        found, (expected, stretch) = self._exported(image), self._detected(image)
        count, alike = int(found["count"]), 0
        boxes, scores, labels = (found[name][:count] for name in ("boxes", "scores", "labels"))
        for row, box in enumerate(expected.boxes.numpy()):
            same = (abs(boxes / stretch - box) <= _SAME_PLACE).all(1)
            same &= abs(scores - float(expected.scores[row])) <= _SAME_PROBABILITY
            partners = np.flatnonzero(same & (labels == int(expected.labels[row])))
            if expected.masks is not None:
                errors = abs(found["masks"][partners] - expected.masks[row].numpy())
                partners = partners[errors.mean((1, 2)) <= _SAME_PROBABILITY]
            alike += len(partners) > 0
        return min(alike, count), max(len(expected.boxes), count)

    def best_scores_alike(self, image: Pixels) -> tuple[int, int]:
        """For a blank image, where all places tie and each runtime may keep others."""
        found, expected = self._exported(image)["scores"], self._detected(image)[0].scores.numpy()
        gap = found.max(initial=self.min_score) - expected.max(initial=self.min_score)
        return int(abs(gap) <= 2 * _SAME_PROBABILITY), 1

    def _exported(self, image: Pixels) -> Outputs:
        if picked := self.card.reading.get("channels"):
            decoded = np.zeros((*image.shape[:2], max(picked) + 1), image.dtype)
            decoded[..., picked] = image
            image = decoded
        names = [output.name for output in self.session.get_outputs()]
        results = self.session.run(names, {"image": np.ascontiguousarray(image)})
        return dict(zip(names, results, strict=True))

    def _detected(self, image: Pixels) -> tuple[Detections, NDArray[np.float64]]:
        """The model's objects, and the factors that bring their boxes to the image's pixels."""
        steps, size = self.card.preprocessing, image.shape[1::-1]
        batch = Batch.of([View(steps.network_input(image, steps.scaled(size)))], _CPU)
        assert self.room
        self.room.give(self.network, math.prod(steps.scaled(size)))
        with torch.no_grad():
            [found] = self.network.predict(batch, self.min_score)
        assert isinstance(found, Detections)
        return found, np.tile(np.divide(size, steps.scaled(size)), 2)
