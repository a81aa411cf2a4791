"""Confirmed labels through the writers of `predict`, as if a model had found them.

So they are measured, and written for Fiji and QuPath, exactly as predictions are.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import split_plane_name
from maskwright.core.instances import NO_CLASS, Kind
from maskwright.core.sample import Sample, Task
from maskwright.datasets import Dataset
from maskwright.inference.batch_run import BatchRun
from maskwright.inference.options import PredictOptions
from maskwright.inference.sources.inputs import Input, find_inputs
from maskwright.inference.sources.source import Source
from maskwright.inference.writers.result import Result


@dataclass(frozen=True)
class _Person:
    """Stands for the predictor, and for its card: all that the writers ask of either."""

    task: Task
    classes: list[str]
    class_ids: list[int]

    @property
    def card(self) -> "_Person":
        return self


class _Replay(BatchRun):
    """A `BatchRun` whose results are the labels of `samples`, by file and plane."""

    samples: dict[tuple[Path, int], Sample]

    def _results(self, input: Input, source: Source) -> Iterator[Result]:
        for number, plane in enumerate(source):
            if sample := self.samples.get((input.path, number)):
                about = input, source.kind, plane.pixels, plane.seen
                yield Result(*about, _found(sample), plane.frame, source.axes)


def replay(dataset: Dataset, format: str, out: Path, pixel_size: str | None) -> int:
    """Write the images that are labelled throughout, and return their number.

    A count of a partly labelled image would pass for that of the whole.
    """
    whole = [sample for sample in dataset if _is_whole(sample)]
    if not whole:
        raise MaskwrightError(f"{format} is for whole images, and none is finished throughout.")
    person = _Person(dataset.task, list(dataset.classes), list(dataset.class_ids))
    run = _Replay(cast(Any, person), out, [format], PredictOptions(pixel_size=pixel_size), None)
    places = (split_plane_name(sample.name) for sample in whole)
    run.samples = {(Path(f), n or 0): each for (f, n), each in zip(places, whole, strict=True)}
    run.over(find_inputs([*dict.fromkeys(file for file, _ in run.samples)], out))
    return len(whole)


def _is_whole(sample: Sample) -> bool:
    if sample.instances is None:
        return bool((sample.read_label_map() != NO_CLASS).all())
    return bool((sample.instances.kinds != Kind.DONT_CARE).all())


def _found(sample: Sample) -> Any:
    if (objects := sample.instances) is None:
        return sample.read_label_map()
    objects.scores = np.ones(len(objects), np.float32)
    return objects
