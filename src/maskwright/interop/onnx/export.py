"""From a model to an ONNX graph that is known to predict the same."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import read_image
from maskwright.core.preprocessing import Pixels
from maskwright.evaluation.scoring import RANKING_MIN_SCORE
from maskwright.interop.onnx.check import Comparison
from maskwright.interop.onnx.drawn_scene import drawn_scene
from maskwright.interop.onnx.graph import build_graph, set_lowest_score
from maskwright.interop.onnx.limits import DetectionLimits
from maskwright.models.architecture import Architecture
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network

logger = logging.getLogger(__name__)

_SHARE_OF_PIXELS, _SHARE_OF_OBJECTS = 0.9, 0.7
"""That must be alike. A barely trained model is full of near ties, which rounding settles; but a
wrong graph agrees on almost no object."""
_ENOUGH_OBJECTS = 5


def checked_graph(
    card: ModelCard, network: Network, image: Path | None, detections: int | None
) -> bytes:
    _require_exportable(card.architecture)
    if room := DetectionLimits.of(card, detections):
        logger.info(
            "The graph has room for %d objects an image; --detections sets that.", room.rows
        )
    elif detections:
        raise MaskwrightError("--detections doesn't apply to label maps. Leave it out.")
    pixels = _drawn_image(card) if image is None else _own_image(card, image)
    if others := sorted(set(card.preprocessing.ranges) - {pixels.dtype.name}):
        logger.warning(
            "The graph takes %s pixels. For the %s ones that the model was trained on, export "
            "again with such an --image.",
            pixels.dtype.name,
            " or ".join(others),
        )
    with _blaming_the_backbone(card):
        model = build_graph(card, network, room, pixels.dtype)
        graph = _serialised(model, _lowest_score(card))
        onnx.checker.check_model(graph)
        _compare(model, graph, card, network, room, pixels, str(image or "a drawn scene"))
    return graph


def _compare(
    model: onnx.ModelProto,
    graph: bytes,
    card: ModelCard,
    network: Network,
    room: DetectionLimits | None,
    pixels: Pixels,
    name: str,
) -> None:
    height, width = pixels.shape[:2]
    other = pixels[: height * 7 // 8 | 1, : width * 5 // 8 | 1].swapaxes(0, 1)
    blank = np.zeros_like(pixels)
    both = Comparison(graph, card, network, room, _lowest_score(card))
    dense = card.task == "label_maps"
    alike = both.pixels_alike if dense else both.objects_alike
    on_blank = alike(blank) if dense else both.best_scores_alike(blank)
    counts = [alike(pixels), alike(other)]
    if not dense and min(total for _, total in counts) < _ENOUGH_OBJECTS:
        # Two empty results prove nothing, so the unlikeliest objects are let in too.
        both = Comparison(_serialised(model, 0), card, network, room, 0)
        counts = [both.objects_alike(pixels), both.objects_alike(other)]
    kinds = (name, "an image of another size", "a blank image")
    for kind, (same, total) in zip(kinds, [*counts, on_blank], strict=True):
        if same < (_SHARE_OF_PIXELS if dense else _SHARE_OF_OBJECTS) * total:
            raise ValueError(f"ONNX Runtime and the model disagree on {kind}")
    logger.info(
        "ONNX Runtime agrees with the model on a blank image, and on %s of %s %s in %s and an "
        "image of another size.",
        *(f"{sum(column):,}" for column in zip(*counts, strict=True)),
        "pixels" if dense else "objects",
        name,
    )


def _lowest_score(card: ModelCard) -> float:
    return min(RANKING_MIN_SCORE, card.min_score)


def _serialised(model: onnx.ModelProto, lowest_score: float) -> bytes:
    set_lowest_score(model, lowest_score)
    return model.SerializeToString()


def _require_exportable(architecture: Architecture) -> None:
    if architecture.model == "rfcn":
        raise MaskwrightError(
            "rfcn can't be exported, since ONNX has no position-sensitive pooling. "
            "Train with --model faster-rcnn."
        )
    if architecture.box_head and architecture.box_head.pooler == "deformable":
        raise MaskwrightError(
            "A model with --pooler deformable can't be exported, since ONNX has no deformable "
            "pooling. Train with --pooler align; --deformable v1 and v2 do export."
        )


@contextmanager
def _blaming_the_backbone(card: ModelCard) -> Iterator[None]:
    """Our own layers are known to export. Of timm's, some can't, and some freeze the size."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
        raise MaskwrightError(
            f"This {card.architecture.model} with the backbone {card.architecture.backbone.name} "
            f"can't be exported for images of any size ({cause}). Nothing was written. "
            "Train with a convolutional --backbone, such as resnet50."
        ) from error


def _own_image(card: ModelCard, path: Path) -> Pixels:
    """As much of it as the model is known to have the memory for."""
    pixels, steps = read_image(path, card.reading.get("channels")), card.preprocessing
    steps.require_channels(pixels, str(path))
    side = None if steps.image_size else math.ceil(card.tile / steps.scale)
    return pixels[:side, :side]


def _drawn_image(card: ModelCard) -> Pixels:
    """A run keeps none of its images, so this one takes their pixel type and range."""
    steps = card.preprocessing
    pixel_type = np.dtype(
        "uint8" if "uint8" in steps.ranges else min(steps.ranges, default="uint8")
    )
    low, high = steps.range_of(pixel_type)
    return (low + drawn_scene(len(steps.mean)) * (high - low)).astype(pixel_type)
