"""The base class of dataset writers, and rounding of the coordinates that they write."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import Skeleton, as_labels
from maskwright.core.labels.masks import Bitmap

BOXES_AMONG_MASKS = "boxes with no mask will read back as rectangular masks"


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ModelMask(Bitmap):
    """A mask that a model made, which a format marks as such if it has a place for that."""

    model: str
    predicted_iou: float
    """The model's own estimate."""


class Writer(ABC):
    """Writes a format's annotations an image at a time, inside a `with` block. It copies no image.

    Attributes:
        losses: how many objects met each thing that the format can't hold.
        labels_at, images_at: where `convert` puts a split's `path`, and its images.
        names_folder: whether the labels give an image's folder with its name.
        holds_ignore_regions: whether it can mark a part as neither object nor background.
        holds_keypoints: whether it writes them, under the names that `skeleton` gives.
    """

    labels_at, images_at, names_folder = "{split}", "{split}", False
    holds_ignore_regions, holds_keypoints = True, False

    def __init__(
        self,
        path: Path,
        classes: Sequence[str],
        class_ids: Sequence[int],
        skeleton: Skeleton | None = None,
    ) -> None:
        self.path, self.classes, self.class_ids = path, classes, class_ids
        self.skeleton = skeleton
        self.losses: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        return None

    def index_files(self, stems: dict[str, list[str]]) -> dict[str, str]:
        """Return the text of each file about the whole dataset, given each split's stems."""
        return {}

    @abstractmethod
    def add(self, file_name: str, size: tuple[int, int], instances: Instances) -> None:
        """Write the objects of an image of this (width, height)."""

    def labelled_points(self, instances: Instances) -> NDArray[np.float32] | None:
        """Return the keypoints to write, with visibilities in place of scores; None if none are."""
        if self.skeleton is None:
            return None
        if instances.keypoints is None:
            return np.zeros((len(instances), len(self.skeleton), 3), np.float32)
        return instances.keypoints if instances.scores is None else as_labels(instances.keypoints)

    def file_for(self, file_name: str, suffix: str, inside: str = "") -> Path:
        """Return the path of an image's annotation file under `path`, and make its folders."""
        relative = PurePosixPath(file_name.replace("\\", "/"))
        file = self.path / inside / relative.with_suffix(suffix)
        if not file.resolve().is_relative_to(self.path.resolve()):
            raise MaskwrightError(f"{file_name} would be written outside {self.path}.")
        file.parent.mkdir(parents=True, exist_ok=True)
        return file


def short_points(points: NDArray[np.floating[Any]]) -> NDArray[np.float64]:
    """Round corners to four decimals, which hides the noise of single precision."""
    return points.astype(np.float64).round(4)


def short(value: float) -> float:
    """Round a coordinate to a hundredth of a pixel, and to an int if it is whole."""
    rounded = round(float(value), 2)
    return int(rounded) if rounded.is_integer() else rounded
