"""Pictures of a label-map model's worst images, and of the labels that it contradicts most."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.sample import Sample
from maskwright.report.drawing.colours import FALSE_ALARM
from maskwright.report.pages.pictures import CLOSE, WIDE, Style, Viewport, label_map_panel, tinted
from maskwright.report.pages.top_k import TopK

_WORST, _SUSPECTS = 6, 8
_MAX_REDUCTION = 4
"""The most that an image is shrunk. Thin mistakes would vanish, so a larger one is cropped."""
_THINNEST_SUSPECT = 8
"""The narrowest patch that is a suspect label, in thumbnail pixels. Less is an edge's error."""


@dataclass(frozen=True)
class _Candidate:
    """A thumbnail of a badly predicted image, with both label maps at its size."""

    picture: dict[str, Any]
    truth: NDArray[Any]
    predicted: NDArray[Any]


class LabelMapGallery:
    """Collects the worst images and the suspect labels, as images are scored."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self._worst = TopK[_Candidate](_WORST)
        self._suspects = TopK[dict[str, Any]](_SUSPECTS)

    def add(self, sample: Sample, predicted: NDArray[Any]) -> None:
        """Keep pictures of an image if it is among the worst, or has a label that looks wrong."""
        truth = sample.read_label_map()
        wrong = _wrong(truth, predicted)
        share = int(np.count_nonzero(wrong)) / max(int(np.count_nonzero(truth >= 0)), 1)
        if self._worst.wants(share):
            viewport = _viewport_on_mistakes(sample, wrong)
            picture = viewport.picture(sample.read_image(), sample.name) | {"wrong": share}
            self._worst.add(
                share, _Candidate(picture, *map(viewport.label_map, (truth, predicted)))
            )

        overview = Viewport.on(sample.size, min(CLOSE, max(sample.size)))
        true, guessed = overview.label_map(truth), overview.label_map(predicted)
        pairs = _wrong(true, guessed) * (true.astype(np.int32) * len(self.classes) + guessed + 1)
        x, y, side = _largest_square(pairs)
        if side >= _THINNEST_SUSPECT and self._suspects.wants(side):
            box = np.array([x, y, x + side, y + side]) * sample.size[0] / overview.size[0]
            names = {"labelled": self.classes[true[y, x]], "predicted": self.classes[guessed[y, x]]}
            self._suspects.add(side, _close_up(sample, box, names["predicted"]) | names)

    def merge(self, other: Self) -> None:
        self._worst.merge(other._worst)
        self._suspects.merge(other._suspects)

    def worst(self) -> list[dict[str, Any]]:
        """Return pictures of the images with the largest share of wrong pixels."""
        return [
            candidate.picture | {"panels": self._panels(candidate.truth, candidate.predicted)}
            for candidate in self._worst.items()
        ]

    def suspects(self) -> list[dict[str, Any]]:
        """Return close-ups of the largest patches where the model contradicts the labels."""
        return self._suspects.items()

    def _panels(self, truth: NDArray[Any], predicted: NDArray[Any]) -> list[dict[str, Any]]:
        mistakes = tinted(_wrong(truth, predicted).astype(np.int8) - 1, [FALSE_ALARM], 150)
        return [
            label_map_panel("Your labels", truth, self.classes),
            label_map_panel("The model", predicted, self.classes),
            {"title": "Where they differ", "layer": mistakes, "marks": []},
        ]


def _wrong(truth: NDArray[Any], predicted: NDArray[Any]) -> NDArray[np.bool_]:
    return (truth != predicted) & (truth >= 0)


def _viewport_on_mistakes(sample: Sample, wrong: NDArray[np.bool_]) -> Viewport:
    """Choose what to show: the whole image or, if it is huge, the part with most errors."""
    if max(sample.size) <= _MAX_REDUCTION * WIDE:
        return Viewport.on(sample.size, WIDE)
    xs, ys = (range(0, side, WIDE) for side in sample.size)
    counts = {(x, y): wrong[y : y + WIDE, x : x + WIDE].sum() for x in xs for y in ys}
    corner = max(counts, key=counts.__getitem__)
    return Viewport.on(sample.size, WIDE, np.add(corner, WIDE / 2), WIDE)


def _largest_square(values: NDArray[Any]) -> tuple[int, int, int]:
    """Find the largest square of one non-zero value, and return its left, top and side."""
    x = y = side = 0
    while values.any():
        y, x = divmod(int(values.argmax()), values.shape[1])
        side, corner = side + 1, values[:-1, :-1]
        alike = (corner == values[1:, :-1]) & (corner == values[:-1, 1:])
        values = corner * (alike & (corner == values[1:, 1:]))
    return x, y, side


def _close_up(sample: Sample, box: NDArray[Any], name: str) -> dict[str, Any]:
    centre = (box[:2] + box[2:]) / 2
    viewport = Viewport.on(sample.size, CLOSE, centre, max(4 * (box[2] - box[0]), 48))
    panel = viewport.objects(Instances(box)).panel("", [Style(FALSE_ALARM, name, is_mistake=True)])
    facts = {"score": None, "at": centre.round().astype(int).tolist(), "panels": [panel]}
    return viewport.picture(sample.read_image(), sample.name) | facts
