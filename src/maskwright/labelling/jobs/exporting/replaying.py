"""Confirmed labels through the writers of `predict`, as if a model had found them.

So they are measured, and written for Fiji and QuPath, exactly as predictions are.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.instances import NO_CLASS, Kind
from maskwright.core.sample import Sample
from maskwright.datasets import Dataset
from maskwright.inference.options import PredictOptions
from maskwright.inference.outputs import Outputs
from maskwright.inference.sources.inputs import Input, find_inputs
from maskwright.inference.sources.source import open_source
from maskwright.inference.writers.result import Result


def replay(
    dataset: Dataset, images: list[Path], format: str, out: Path, pixel_size: str | None
) -> int:
    """Write the images that are labelled throughout, and return their number.

    A count of a partly labelled image would pass for that of the whole. Each image is named as it
    is among all the `images`, and so as in the model's spreadsheets.
    """
    whole = [sample for sample in dataset if _is_whole(sample)]
    if not whole:
        raise MaskwrightError(f"{format} is for whole images, and none is finished throughout.")
    outputs = Outputs(dataset, out, [format], PredictOptions(pixel_size=pixel_size))
    samples = {(s.origin.file or Path(s.name), s.origin.plane or 0): s for s in whole}

    @contextmanager
    def results_of(input: Input) -> Iterator[Iterator[Result]]:
        with open_source(input, None, whole=outputs.need_whole_images) as source:
            yield (
                Result(input, source.kind, p.pixels, p.seen, _found(sample), p.frame, source.axes)
                for number, p in enumerate(source)
                if (sample := samples.get((input.path, number)))
            )

    files = {file for file, _ in samples}
    inputs = find_inputs([*images, *files], out)
    outputs.write([each for each in inputs if each.path in files], results_of)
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
