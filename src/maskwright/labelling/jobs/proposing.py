"""Running a round's model on one image, for its proposals. This runs in a worker."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from maskwright.core.images import ImageReader
from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import as_labels, boxes_around
from maskwright.core.labels.masks import Bitmap, without_overlaps
from maskwright.core.labels.tasks import TASKS, background_of
from maskwright.datasets.formats.project.stored import (
    BoxMask,
    ImageLabels,
    LabelledObject,
    ProjectSettings,
    Round,
)
from maskwright.labelling.jobs.mistakes import Suspect, suspects_in
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.project.areas import areas_of
from maskwright.labelling.project.keypoints import stored_points
from maskwright.labelling.project.pictures import PixelBox
from maskwright.runtime.blas import one_blas_thread

if TYPE_CHECKING:
    from maskwright.inference.adaptation.adapter import Adapter

_LEAST_SCORE = 0.05
_WHOLE_UP_TO_PIXELS, _CORE_SIDE = 64_000_000, 1024
_loaded: dict[object, "Adapter"] = {}


class _Found(NamedTuple):
    """A detection or an area in a window. `label` is a position among the model's classes."""

    label: int
    box: list[float]
    bitmap: Bitmap | None
    score: float | None = None
    keypoints: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Proposals:
    """A model's proposals for one image, with its uncertainty and the labels that it suspects.

    `uncertainty` is from 0 to 1. The proposals serve while the middle of the view is in `core`.
    """

    objects: list[LabelledObject]
    core: PixelBox
    uncertainty: float
    suspects: list[Suspect]
    warning: str = ""
    """Why these proposals should not be trusted, as in counts.csv."""
    regions: int | None = None
    """A label map's total in counts.csv, where areas of different classes that touch are one."""


def core_around(reader: ImageReader, x: int, y: int) -> PixelBox:
    """Return the part of an image to propose on: all of it, or a slide's square at the point."""
    size = reader.size
    if not reader.is_slide and size[0] * size[1] <= _WHOLE_UP_TO_PIXELS:
        return 0, 0, *size
    x0, y0 = (min(at, n - 1) // _CORE_SIDE * _CORE_SIDE for at, n in zip((x, y), size, strict=True))
    return x0, y0, min(x0 + _CORE_SIDE, size[0]), min(y0 + _CORE_SIDE, size[1])


@one_blas_thread()
def propose(
    project: Snapshot,
    trained: Round,
    image: tuple[Path, int],
    point: tuple[int, int] | None,
    to_check: ImageLabels | None,
) -> Proposals:
    """Predict on a file's plane, around a point or else the middle, and check any given labels."""
    settings = project.settings
    adapter = _adapter(project, trained)
    predictor, name = adapter.predictor, str(image[0])
    # The page filters objects by score. Areas have none, so they take the model's own threshold.
    least = _LEAST_SCORE if TASKS[predictor.card.task].has_scores else None
    with ImageReader(image[0], predictor.card.reading.get("channels")) as reader:
        size = width, height = reader.size
        core = core_around(reader, *point or (width // 2, height // 2))
        reach = np.add(core, np.array([-1, -1, 1, 1]) * _CORE_SIDE // 2)
        window = tuple(reach.clip(0, size * 2).tolist())
        pixels = np.array(reader.read(window, plane=image[1]))
        if core == (0, 0, *size):
            adapted = adapter.run(pixels, reader.origin(image[1]), name, least)
        else:
            adapted = adapter.run_on_part(reader, image[1], pixels, least)
    result = adapted.answer[0]
    ids, background, regions = trained.class_ids, settings.background, None
    if isinstance(result, Instances):
        if predictor.card.architecture.is_anomaly_model and not settings.spec.has_masks:
            result = result.with_columns(masks=None)
        found, uncertainty = _objects(result, window, size), _score_uncertainty(result)
    else:
        from maskwright.measurement.regions import regions_of

        areas = areas_of(result, ids.index(background) if background in ids else None)
        found = (_Found(label, list(bitmap.box), bitmap) for label, bitmap in areas)
        regions = len(regions_of(result, len(ids), background_of(predictor.card.classes))[0])
        # The share of the pixels that get another class in the flipped image.
        flipped = predictor.run(pixels[:, ::-1].copy(), adjustment=adapted.adjustment)
        uncertainty = float((np.asarray(flipped)[:, ::-1] != result).mean())
    objects = []
    for at, each in enumerate(found):
        proposal = _proposal(at, each, window[:2], trained)
        if each.keypoints is not None:
            points = each.keypoints + np.array([*window[:2], 0], np.float32)
            proposal = _with_points(proposal, points, trained, settings, size)
        objects.append(proposal)
    suspects = []
    if to_check and window == (0, 0, *to_check.size):
        suspects = suspects_in(predictor, pixels, result, to_check, ids, background)
    return Proposals(objects, core, uncertainty, suspects, adapted.warning, regions)


def _adapter(project: Snapshot, trained: Round) -> "Adapter":
    """Return the model's adapter, loading it again only if the round or its settings changed."""
    from maskwright.labelling.jobs.adapting import load_adapter

    settings = project.settings
    if (
        key := (project.folder, trained.number, settings.quick, settings.pixel_size)
    ) not in _loaded:
        _loaded.clear()
        _loaded[key] = load_adapter(project, trained)
    return _loaded[key]


def _proposal(at: int, found: _Found, corner: tuple[int, ...], trained: Round) -> LabelledObject:
    """Convert one detection or area in a window to a proposal in the image's coordinates."""
    (label, box, bitmap, score, _), (x, y) = found, corner
    mask = BoxMask.of(Bitmap(bitmap.pixels, bitmap.x + x, bitmap.y + y)) if bitmap else None
    return LabelledObject(
        id=f"p{at}",
        box=mask.box if mask else tuple(np.add(box, corner * 2).tolist()),
        origin="model",
        class_id=trained.class_ids[label],
        mask=mask,
        round=trained.number,
        score=score and math.floor(score * 1000) / 1000,  # never rounded up past a threshold
    )


def _with_points(
    proposal: LabelledObject,
    points: NDArray[np.float32],
    trained: Round,
    settings: ProjectSettings,
    size: Size,
) -> LabelledObject:
    """Give a proposal the sure ones of its (K, 3) scored points, or else the best one."""
    listed = {each.id for each in settings.keypoints}
    known = [at for at, id in enumerate(trained.point_ids or ()) if id in listed]
    if not (trained.point_ids and known):
        return proposal
    points = points[known]
    points[points[:, 2].argmax(), 2] = 1
    points[:, :2] = points[:, :2].clip(0, size)
    labels = as_labels(points[None])
    if settings.boxes_from_points:
        box = boxes_around(labels)[0].astype(np.float64).clip(0, size * 2).round(2)
        proposal = replace(proposal, box=tuple(box.tolist()))
    ids = [trained.point_ids[at] for at in known]
    return replace(proposal, points=stored_points(labels[0], ids, size))


def _objects(found: Instances, window: tuple[int, ...], size: Size) -> Iterator[_Found]:
    """Yield the detections that `predict` would count, less those that the window's edge cuts.

    The surer of two keeps the pixels that they share, unless that is most of the other.
    """
    assert found.scores is not None
    extent = window[2] - window[0], window[3] - window[1]
    is_inner_edge = np.not_equal(window, (0, 0, *size))
    is_cut = ((abs(found.boxes - (0, 0, *extent)) < 2) & is_inner_edge).any(1)
    masks = [mask.bitmap() for mask in found.masks or () if mask]
    owns = list(without_overlaps(masks, extent)) if masks else []
    for at in np.flatnonzero(~is_cut):
        own = None
        if owns and masks[at].area:
            own = (owns[at] if 2 * owns[at].area > masks[at].area else masks[at]).trimmed()
        # In whole pixels, as a person draws a box.
        low = np.minimum(found.boxes[at, :2].round(), np.subtract(extent, 2)).clip(0)
        high = np.maximum(found.boxes[at, 2:].round(), low + 2).clip(max=extent)
        box = [*low.tolist(), *high.tolist()]
        points = None if found.keypoints is None else found.keypoints[at]
        yield _Found(int(found.labels[at]), box, own, float(found.scores[at]), points)


def _score_uncertainty(found: Instances) -> float:
    """Return the share of the expected objects that are uncertain; 0.5 if nothing was found.

    Each keypoint counts as an object, since an animal is found long before its points are.
    """
    assert found.scores is not None
    scores = found.scores
    if found.keypoints is not None:
        scores = np.append(scores, found.keypoints[..., 2] * scores[:, None])
    return float((scores @ (1 - scores) + 0.25) / (scores.sum() + 0.5))
