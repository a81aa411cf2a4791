"""The upper half of the task record: how predictions are merged, measured, drawn and written."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from PIL import Image

from maskwright.core.instances import Instances
from maskwright.core.preprocessing import Size
from maskwright.core.tasks import BOXES, LABEL_MAPS, MASKS
from maskwright.inference.tiling.join_label_maps import join_label_maps
from maskwright.inference.tiling.join_objects import join_objects
from maskwright.report.drawing import overlay, overview, splash


class Handling(NamedTuple):
    """What is done with one task's predictions.

    Args:
        join: merges the predictions of an image's tiles.
        from_slide: makes results of what `predict_slide` yields, and says which is the last.
        measure: is given a `Measurer` and a prediction.
        overlay: draws a prediction, for `--style overlay`.
        splash: the same, for `--style splash`.
        overview: draws a slide's, in either style.
        writer: of the file that is always written; named as in `writers/registry.py`.
    """

    join: Callable[..., Any]
    from_slide: Callable[[Iterable[Any], Size], Iterator[tuple[Any, bool]]]
    measure: Callable[[Any, Any], Any]
    overlay: Callable[..., Image.Image]
    splash: Callable[..., Image.Image]
    overview: type[overview.LabelMapOverview]
    writer: str


def _objects_in_bands(bands: Iterable[Instances], _: Size) -> Iterator[tuple[Instances, bool]]:
    band = Instances(scores=[])
    for band in bands:
        yield band, False
    yield band[:0], True


def _compressed_label_map(blocks: Iterable[Any], size: Size) -> Iterator[tuple[Any, bool]]:
    """One array that is sliced like any other, but is held in compressed chunks."""
    import zarr

    label_map = zarr.create_array({}, shape=size[::-1], chunks=(512, 512), dtype="int16")
    for x, y, labels in blocks:
        if labels.any():
            label_map[y : y + labels.shape[0], x : x + labels.shape[1]] = labels
    yield label_map, True


_OBJECTS = Handling(
    join=join_objects,
    from_slide=_objects_in_bands,
    measure=lambda measurer, found: measurer.objects(found),
    overlay=overlay.draw_instances,
    splash=splash.splash_instances,
    overview=overview.ObjectOverview,
    writer="standard:predictions_json",
)
_PIXELS = Handling(
    join=join_label_maps,
    from_slide=_compressed_label_map,
    measure=lambda measurer, found: measurer.regions(found),
    overlay=overlay.draw_label_map,
    splash=splash.splash_label_map,
    overview=overview.LabelMapOverview,
    writer="standard:label_images",
)
HANDLING = {BOXES.name: _OBJECTS, MASKS.name: _OBJECTS, LABEL_MAPS.name: _PIXELS}
