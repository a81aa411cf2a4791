"""Giving the boxes of a dataset SAM's masks, and recording that a model made them."""

import logging
import math
from pathlib import Path

import numpy as np

from maskwright.core.labels.instances import Instances, Kind, masks_of
from maskwright.core.labels.sample import Sample
from maskwright.datasets import Dataset
from maskwright.datasets.formats.writer import ModelMask

logger = logging.getLogger(__name__)

NOTE_FILE = "MODEL_LABELLED.md"
_MODEL = "SAM 2.1-tiny"
_SINGLE_OBJECTS = (Kind.NORMAL, Kind.DIFFICULT)
_DOUBTFUL = 0.6
_FEWEST_PASSES, _PIXELS_A_PASS = 6, 500_000
"""What an image may take of SAM's encoder. Most need one or two passes."""


def lacks_masks(dataset: Dataset) -> bool:
    return bool((~dataset.has_masks() & np.isin(dataset.kinds, _SINGLE_OBJECTS)).any())


class BoxOutliner:
    """Gives a sample's box-only objects masks from SAM, and counts them for a note.

    Crowds and regions to ignore stay boxes, since they aren't one object.
    """

    def __init__(self) -> None:
        from maskwright.models import prompted
        from maskwright.runtime.devices import choose_device

        self._sam = prompted.pretrained_sam().to(choose_device(None))
        self._outline = prompted.masks_from_boxes
        self._made = self._kept = 0
        self._doubtful: list[tuple[float, str]] = []

    def __call__(self, sample: Sample) -> Instances:
        objects = sample.instances
        assert objects is not None
        masks = list(masks_of(objects))
        self._kept += sum(mask is not None for mask in masks)
        singles = np.flatnonzero(np.isin(objects.kinds, _SINGLE_OBJECTS)).tolist()
        if not (rows := [row for row in singles if masks[row] is None]):
            return objects
        passes = max(math.prod(sample.size) // _PIXELS_A_PASS, _FEWEST_PASSES)
        made, iou = self._outline(
            self._sam, sample.read_image(), objects.boxes[rows], passes=passes
        )
        for row, mask, estimate in zip(rows, made, iou.tolist(), strict=True):
            masks[row] = ModelMask(
                mask.pixels, mask.x, mask.y, model=_MODEL, predicted_iou=estimate
            )
            if estimate < _DOUBTFUL:
                box = ", ".join(f"{value:.0f}" for value in objects.boxes[row])
                self._doubtful.append((estimate, f"{Path(sample.name).name}, box {box}"))
        self._made += len(rows)
        return objects.with_columns(masks=masks, areas=None)

    def write_note(self, out: Path) -> None:
        """Write a note into the output folder that says which masks a model made, and which are
        doubtful."""
        summary = f"{self._made:,} masks are model-labelled: {_MODEL} made them from boxes."
        if self._kept:
            summary += f" The other {self._kept:,} came with the data."
        lines = ["# Model-labelled masks", "", f"{summary} Nobody has checked the model's."]
        logger.info("%s", summary)
        if self._doubtful:
            lines += ["", "Its own estimate of their IoU is low for these (0: a plain box):", ""]
            lines += [f"- {estimate:.2f} {where}" for estimate, where in sorted(self._doubtful)]
            count = f"{len(self._doubtful):,}"
            logger.warning("SAM is unsure of %s of them, which %s lists.", count, out / NOTE_FILE)
        (out / NOTE_FILE).write_text("\n".join([*lines, ""]), "utf-8", "backslashreplace")
