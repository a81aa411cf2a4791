"""Changing a project's list of keypoints, and converting between its points and arrays."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.resampling import Size
from maskwright.core.labels.keypoints import HIDDEN, UNLABELLED, Skeleton, boxes_around
from maskwright.core.labels.tasks import task_of_objects
from maskwright.datasets.formats.project.stored import Keypoint, PointDefinition, ProjectSettings
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.records.values import class_name
from maskwright.labelling.project.store import Project

MAX_POINTS = 1000


class PointEntry(Struct, frozen=True):
    """A keypoint in a new list: one that the project has, by its id, or else a new one."""

    name: Annotated[str, Meta(max_length=1000)]
    id: int | None = None


def put_keypoints(
    project: Project, entries: Sequence[PointEntry], edges: Sequence[tuple[int, int]]
) -> None:
    """Replace the list of keypoints. A project of boxes or outlines gains or loses the task.

    Args:
        edges: pairs of positions in `entries`.
    """
    with project.lock:
        settings = project.settings
        if not settings.spec.has_instances:
            raise MaskwrightError("A label map has no objects, so it can't have keypoints.")
        if settings.boxes_from_points and not entries:
            raise MaskwrightError("Name at least one point.")
        points = _definitions(settings, entries, edges)
        ids = [each.id for each in points]
        used = frozenset[int]().union(*(each.point_ids for each in project.summaries.values()))
        if lost := [each.name for each in settings.keypoints if each.id in used - {*ids}]:
            raise MaskwrightError(f"{lost[0]} is labelled, so it can't be removed.")
        project.save_settings(
            replace(
                settings,
                task=task_of_objects(masks=settings.spec.has_masks, keypoints=bool(points)).name,
                keypoints=points,
                edges=[(ids[first], ids[second]) for first, second in edges],
                highest_point_id=max([settings.highest_point_id, *ids]),
            )
        )


def _definitions(
    settings: ProjectSettings, entries: Sequence[PointEntry], edges: Sequence[tuple[int, int]]
) -> list[PointDefinition]:
    """Check a new list, and give its new points their ids."""
    names = [class_name(entry.name) for entry in entries]
    if len(names) > MAX_POINTS or not all(names):
        raise MaskwrightError(f"Every point needs a name, and there can be {MAX_POINTS:,} at most.")
    try:
        Skeleton(tuple(names), tuple(edges))
    except ValueError as error:
        raise MaskwrightError(f"That can't be saved, since {error}.") from None
    known, highest = {each.id: each for each in settings.keypoints}, settings.highest_point_id
    points = []
    for entry, name in zip(entries, names, strict=True):
        if entry.id is None:
            points.append(PointDefinition(highest := highest + 1, name))
        elif entry.id in known:
            points.append(replace(known.pop(entry.id), name=name))
        else:
            raise MaskwrightError(f"Another tab has removed {name}. Open the list again.")
    return points


def name_keypoints(
    project: Project, names: Sequence[str], edges: Sequence[tuple[int, int]] | None = None
) -> None:
    """Replace the list of keypoints by names. Those that stay keep their ids, and their edges."""
    with project.lock:
        ids = {each.name: each.id for each in project.settings.keypoints}
        entries = [PointEntry(name, ids.get(name)) for name in names]
        places = {entry.id: at for at, entry in enumerate(entries)}
        kept = [(places[a], places[b]) for a, b in project.settings.edges if {a, b} <= {*places}]
        put_keypoints(project, entries, kept if edges is None else edges)


def add_keypoints(project: Project, skeleton: Skeleton) -> list[int]:
    """Add the points and edges that the project lacks, and return the id of each of the names."""
    with project.lock:
        own = project.settings.skeleton
        whole = Skeleton.union([own, skeleton]) if own else skeleton
        name_keypoints(project, whole.names, whole.edges)
        points = _with_mirrors(project.settings.keypoints, whole)
        project.save_settings(replace(project.settings, keypoints=points))
        return [points[whole.names.index(name)].id for name in skeleton.names]


def with_keypoints_of(dataset: DatasetColumns, settings: ProjectSettings) -> ProjectSettings:
    """Return a new project's settings with the dataset's skeleton, if it has one."""
    if not (skeleton := dataset.skeleton):
        return settings
    has_point = dataset.keypoint_counts() > 0
    is_posed, points = has_point.any(1), []
    for at, name in enumerate(skeleton.names):
        is_shared = has_point[is_posed, at].all() or not has_point[:, at].any()
        owners = np.compress(has_point[:, at], dataset.class_ids).tolist()
        points.append(PointDefinition(at + 1, name, classes=None if is_shared else owners))
    sizes = dataset.sizes[dataset.object_images()]
    around = boxes_around(dataset.keypoints).clip(0, np.tile(sizes, 2))
    return replace(
        settings,
        keypoints=_with_mirrors(points, skeleton),
        edges=[(first + 1, second + 1) for first, second in skeleton.edges],
        highest_point_id=len(points),
        boxes_from_points=not dataset.spec.has_masks
        and np.allclose(dataset.boxes, around, atol=0.02),
    )


def _with_mirrors(points: list[PointDefinition], skeleton: Skeleton) -> list[PointDefinition]:
    """Store each point's mirror partner, unless the names give it or it isn't known."""
    if not (flipped := skeleton.flipped) or flipped == Skeleton.from_names(skeleton.names).flipped:
        return points
    return [replace(each, mirror=points[to].id) for each, to in zip(points, flipped, strict=True)]


def stored_points(points: NDArray[Any], ids: Sequence[int], size: Size) -> tuple[Keypoint, ...]:
    """Convert one object's (K, 3) points with visibilities to records, within the image."""
    places = points[:, :2].astype(np.float64).clip(0, size).round(4).tolist()
    return tuple(
        Keypoint(id, (x, y), visibility == HIDDEN)
        for id, (x, y), visibility in zip(ids, places, points[:, 2].tolist(), strict=True)
        if visibility != UNLABELLED
    )
