"""Pictures of whole images by their verdict: the misses, the rejects and the close calls."""

from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import NDArray

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.sample import Sample
from maskwright.report.pages.pictures import labelled_picture
from maskwright.report.pages.top_k import TopK

_LENGTHS = {"misses": 12, "false_rejects": 12, "close_calls": 8, "true_rejects": 4}


class VerdictGallery:
    """Keeps the most telling images of each outcome, at one threshold."""

    def __init__(self, classes: Sequence[str], threshold: float) -> None:
        self._classes, self._threshold = classes, threshold
        self._kept = {name: TopK[dict[str, Any]](n, -2) for name, n in _LENGTHS.items()}

    def add(
        self, sample: Sample, found: Instances | NDArray[Any], score: float, is_defective: bool
    ) -> None:
        """Offer an image with its prediction and its highest score."""
        margin = abs(score - self._threshold)
        is_rejected = score >= self._threshold
        if is_rejected != is_defective:
            places = {"misses" if is_defective else "false_rejects": margin}
        else:
            places = {"close_calls": -margin} | ({"true_rejects": margin} if is_defective else {})
        if places := {name: rank for name, rank in places.items() if self._kept[name].wants(rank)}:
            picture = self._picture(sample, found, score, is_defective)
            for name, rank in places.items():
                self._kept[name].add(rank, picture)

    def merge(self, other: Self) -> None:
        for name, kept in self._kept.items():
            kept.merge(other._kept[name])

    def pictures(self) -> dict[str, list[dict[str, Any]]]:
        """The pictures of each outcome. A close call is not shown again among the rejects."""
        kept = {name: each.items() for name, each in self._kept.items()}
        rejects = [each for each in kept["true_rejects"] if each not in kept["close_calls"]]
        return kept | {"true_rejects": rejects}

    def _picture(
        self, sample: Sample, found: Instances | NDArray[Any], score: float, is_defective: bool
    ) -> dict[str, Any]:
        if isinstance(found, Instances) and found.scores is not None:
            found = found[found.scores >= min(score, self._threshold)]
        pixels = sample.read_image()
        picture = labelled_picture(pixels, found, sample.name, self._classes)
        picture["panels"][0]["title"] = "the model"
        if is_defective:
            truth = sample.read_label_map() if sample.instances is None else sample.instances
            [labels] = labelled_picture(pixels, truth, sample.name, self._classes)["panels"]
            picture["panels"].insert(0, labels | {"title": "your labels"})
        verdict = "fail" if score >= self._threshold else "pass"
        return picture | {"score": score, "verdict": verdict}
