"""`eval --track` and `eval --volume`: scoring what `predict` makes of whole films and volumes."""

import logging
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage import measure

from maskwright.api.prediction.given_labels import holds_objects
from maskwright.core.errors import MaskwrightError
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.results.file_names import BODY_STACKS, CTC
from maskwright.datasets.splitting.familiar import hashes_in
from maskwright.datasets.splitting.perceptual_hash import hashes_from, near_copies, perceptual_hash
from maskwright.evaluation.series_truth import (
    TRACK_LIST,
    label_files,
    label_planes,
    labelled_films,
    read_parents,
)
from maskwright.inference.options import PredictOptions
from maskwright.inference.pipeline.batch_run import BatchRun
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.inputs import Input, find_inputs
from maskwright.inference.sources.source import open_source
from maskwright.metrics import Scores
from maskwright.metrics.series.bodies import score_bodies
from maskwright.metrics.series.tracks import TrackScorer

logger = logging.getLogger(__name__)
_Labels = NDArray[Any]


class SeriesEvaluation:
    """Runs `predict` into a temporary folder, and compares its label images with the truth."""

    def __init__(self, predictor: Predictor, options: PredictOptions, reading: ReadOptions) -> None:
        self._predictor, self._options, self._reading = predictor, options, reading
        self._channels = reading.channel_numbers or predictor.card.reading.get("channels")
        self._truth = Path(reading.masks[0]) if reading.masks else None
        self._images = self._seen = 0

    def scores(self, data: Path) -> Scores:
        if self._options.track:
            metric, headline, overall = "ctc", "tra", self._of_tracks(data)
        else:
            metric, headline, overall = "bodies", "body_f1", self._of_bodies(data)
        if self._seen:
            logger.warning(
                "The model was trained on %d of these %d images, or on ones much like them, so the "
                "scores are higher than on new ones.",
                self._seen,
                self._images,
            )
        return Scores(metric, headline, overall, {}, self._images, seen=self._seen)

    def _of_tracks(self, data: Path) -> dict[str, float]:
        scorer = TrackScorer()
        for film in labelled_films(data, self._truth):
            parents, truth = read_parents(film.truth / TRACK_LIST), label_files(film.truth)
            if not parents:
                raise MaskwrightError(
                    f"{film.truth / TRACK_LIST} is empty. Export it again, with a line for each "
                    "track."
                )
            with TemporaryDirectory(prefix="maskwright-") as out:
                result = self._predicted(film.frames, Path(out), CTC, film.truth)
                # A file holds all the slices of a time point.
                sides = (
                    (np.stack([*label_planes([file])]) for file in files)
                    for files in (truth, label_files(result))
                )
                pairs = _paired(*sides, truth=film.truth, data=film.frames)
                scorer.add(pairs, parents, read_parents(result / "res_track.txt"))
        return scorer.scores()

    def _of_bodies(self, data: Path) -> dict[str, float]:
        if not self._truth:
            raise MaskwrightError("--volume scores against a label stack. Name it with --masks.")
        truth = self._true_bodies(self._truth)
        with TemporaryDirectory(prefix="maskwright-") as out:
            found = label_planes([self._predicted(data, Path(out), BODY_STACKS, self._truth)])
            return score_bodies(_paired(iter(truth), found, truth=self._truth, data=data))

    def _true_bodies(self, path: Path) -> _Labels:
        """Read a label stack. A mask, or a map of classes, is split into its connected bodies."""
        planes = [plane.astype(np.int32) for plane in label_planes(label_files(path))]
        if len({plane.shape for plane in planes}) != 1:
            raise MaskwrightError(f"{path} must hold label images of one size, one for each slice.")
        stack = np.stack(planes)
        values = int(np.count_nonzero(np.unique(stack)))
        if self._reading.masks_as:
            is_numbered = self._reading.masks_as == "instances"
        elif values > len(self._predictor.card.classes):
            is_numbered = True
        else:
            is_numbered = values > 1 and holds_objects(stack, None)
        return stack if is_numbered else measure.label(stack, connectivity=1)

    def _predicted(self, data: Path, out: Path, folder: str, truth: Path) -> Path:
        """Predict on one film or volume, and return its entry in a folder of the results."""
        inputs = [i for i in find_inputs([data], out) if not i.path.is_relative_to(truth)]
        run = BatchRun(self._predictor, out, [CTC] * (folder == CTC), self._options, self._channels)
        run.over(inputs)
        if len(written := [*(out / folder).glob("*")]) != 1:
            raise MaskwrightError(
                f"{data} holds {len(written)} series. Give the one that {truth} is of."
            )
        self._count_seen(inputs)
        return written[0]

    def _count_seen(self, inputs: Sequence[Input]) -> None:
        """Count the images, and those that look like the model's training images."""
        hashes = []
        for input in inputs:
            with open_source(input, self._channels, whole=True) as source:
                hashes += [perceptual_hash(plane.seen) for plane in source]
        copies = near_copies(hashes_from(b"".join(hashes)), hashes_in(self._predictor.card))[0]
        self._images += len(hashes)
        self._seen += len(set(copies.tolist()))


def _paired(
    true: Iterator[_Labels], found: Iterator[_Labels], *, truth: Path, data: Path
) -> Iterator[tuple[_Labels, _Labels]]:
    for a, b in zip_longest(true, found):
        if a is None or b is None or a.shape != b.shape:
            raise MaskwrightError(
                f"The label images of {truth} don't match {data} in number or in size. Give one "
                "for each frame or slice."
            )
        yield a, b
