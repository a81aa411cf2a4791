"""Passing confirmed labels through the writers of `predict`, as if a model had found them.

So they are measured, and written for Fiji and QuPath, exactly as predictions are.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import NO_CLASS, Kind
from maskwright.core.labels.keypoints import UNLABELLED
from maskwright.core.labels.sample import Sample
from maskwright.datasets import Dataset
from maskwright.datasets.converting import PARTLY_LABELLED, labelled_throughout
from maskwright.inference.options import PredictOptions
from maskwright.inference.sources.inputs import Input, find_inputs
from maskwright.inference.sources.source import open_source
from maskwright.inference.writers.result import Result

WITH_VOID = "images with pixels of no class are left out"


def replay(
    dataset: Dataset, images: list[Path], format: str, out: Path, pixel_size: str | None
) -> Counter[str]:
    """Write the images that are labelled throughout, and count the others by why they are not.

    A count of a partly labelled image would pass for that of the whole. Each image is named as it
    is among all the `images`, and so as in the model's spreadsheets.
    """
    from maskwright.inference.pipeline.outputs import Outputs

    finished = labelled_throughout(dataset, format)
    whole = [sample for sample in finished if not _has_void(sample)]
    if not whole:
        raise MaskwrightError(
            f"{format} needs a class for every pixel, and every finished image has some with none. "
            "Paint them, or export the labels as mask images."
        )
    outputs = Outputs(dataset, out, [format], PredictOptions(pixel_size=pixel_size))
    samples = {(s.origin.file or Path(s.name), s.origin.plane or 0): s for s in whole}

    @contextmanager
    def results_of(input: Input) -> Iterator[Iterator[Result]]:
        with open_source(input, None, whole=outputs.need_whole_images) as source:
            yield (
                Result(
                    input,
                    source.kind,
                    plane.pixels,
                    plane.seen,
                    _as_prediction(sample),
                    frame=plane.frame,
                    axes=source.axes,
                    origin=plane.origin,
                )
                for number, plane in enumerate(source)
                if (sample := samples.get((input.path, number)))
            )

    files = {file for file, _ in samples}
    inputs = find_inputs([*images, *files], out)
    outputs.write([each for each in inputs if each.path in files], results_of)
    void = len(finished) - len(whole)
    return Counter({PARTLY_LABELLED: len(dataset) - len(finished), WITH_VOID: void})


def _has_void(sample: Sample) -> bool:
    """Whether the sample is a label map with pixels of no class."""
    return sample.instances is None and bool((sample.read_label_map() == NO_CLASS).any())


def _as_prediction(sample: Sample) -> Any:
    """Return the label map, or the objects with a score of 1 and without the ignore regions."""
    if (objects := sample.instances) is None:
        return sample.read_label_map()
    objects.scores = np.ones(len(objects), np.float32)
    if objects.keypoints is not None:  # A point has a score of 1, or no place if it is unlabelled.
        is_labelled = objects.keypoints[..., 2:] != UNLABELLED
        places = np.where(is_labelled, objects.keypoints[..., :2], np.nan)
        objects.keypoints = np.dstack([places, is_labelled]).astype(np.float32)
    return objects[objects.kinds != Kind.DONT_CARE]
