"""ONNX export: build the graph, and check it against the model in ONNX Runtime."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import read_image
from maskwright.core.images.arrays import Pixels
from maskwright.core.labels.tasks import TASKS
from maskwright.core.options.model_table import MODELS
from maskwright.interop.onnx.check import Comparison
from maskwright.interop.onnx.drawn_scene import drawn_scene
from maskwright.interop.onnx.graph import build_graph, lowest_score, serialised
from maskwright.interop.onnx.notes import assumptions
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network

logger = logging.getLogger(__name__)

_CHECKS = {"label_map": (Comparison.label_maps, 0.9), "instances": (Comparison.instances, 0.7)}
"""By a task's targets: the comparison, and the share that must be alike. A barely trained model is
full of near ties, which rounding settles; but a wrong graph agrees on almost no object."""


def checked_graph(
    card: ModelCard, network: Network, image: Path | None, detections: int | None
) -> bytes:
    """Build the ONNX file of a model, and compare the two on `image` or on a drawn scene."""
    spec = MODELS[card.architecture.model]
    if not find_spec(f"{spec.family}.export"):
        raise MaskwrightError(
            f"A {card.architecture.model} can't be exported. Choose another model."
        )
    limits = spec.part("export:limits_of")(card, detections)
    if card.architecture.sam:
        logger.warning(
            "The graph leaves out SAM. It finds the same objects, with the model's own masks, "
            "which scored %.1f points of mask AP less in their trial.",
            card.sam_gain,
        )
        card = replace(card, architecture=replace(card.architecture, sam=None))
        del network.sam
    if card.architecture.dinov2:
        logger.warning(
            "The graph has no tiles, and DINOv2 learnt from at most %d scaled pixels a side. Cut "
            "larger images up: they take far more memory, and differ from what `predict` finds.",
            card.tile,
        )
    if limits and limits.counts_objects:
        logger.info(
            "The graph has rows for %d objects an image; --detections sets that. If its last row "
            "scores %g or more, the image has more objects than rows.",
            limits.rows,
            card.min_score,
        )
    pixels = _drawn_image(card) if image is None else _own_image(card, image)
    if others := sorted(set(card.preprocessing.ranges) - {pixels.dtype.name}):
        logger.warning(
            "The graph takes %s pixels. For the %s ones that the model was trained on, export "
            "again with such an --image.",
            pixels.dtype.name,
            " or ".join(others),
        )
    logger.info("%s", assumptions(card)["notes"])
    with _refusing_on_failure(card):
        model = build_graph(card, network, limits, pixels.dtype)
        graph = serialised(model, lowest_score(card))
        onnx.checker.check_model(graph)
        _compare(Comparison(model, card, network, limits), pixels, str(image or "a drawn scene"))
    return graph


def _compare(both: Comparison, pixels: Pixels, name: str) -> None:
    height, width = pixels.shape[:2]
    other = pixels[: height * 7 // 8 | 1, : width * 5 // 8 | 1].swapaxes(0, 1)
    task = TASKS[both.card.task]
    compare, share = _CHECKS[task.targets]
    counts = compare(both, [pixels, other], np.zeros_like(pixels))
    kinds = (name, "an image of another size", "a blank image")
    for kind, (same, total) in zip(kinds, counts, strict=True):
        if same < share * total:
            raise ValueError(f"ONNX Runtime and the model disagree on {kind}")
    if both.card.verdict and not both.warns_alike(np.zeros_like(pixels)):
        raise ValueError("ONNX Runtime gives no warning on a blank image")
    logger.info(
        "ONNX Runtime agrees with the model on a blank image, and on %s of %s %s in %s and an "
        "image of another size.",
        *(f"{sum(column):,}" for column in zip(*counts[:2], strict=True)),
        task.unit,
        name,
    )


@contextmanager
def _refusing_on_failure(card: ModelCard) -> Iterator[None]:
    """Turn any failure of an export into a refusal that names the likeliest cause."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        from maskwright.models.backbones.timm_models import may_not_export  # timm is slow to load

        cause = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
        model, backbone = card.architecture.model, card.architecture.backbone.name
        if not may_not_export(backbone):
            raise MaskwrightError(
                f"The export of this {model} failed ({cause}). Nothing was written. A model that "
                "is unsure of what it sees can fail the check: give one of your own pictures with "
                "--image, or train for longer. `maskwright predict` can use the model as it is."
            ) from error
        raise MaskwrightError(
            f"This {model} with the backbone {backbone} "
            f"can't be exported for images of any size ({cause}). Nothing was written. "
            "Train with a convolutional --backbone, such as resnet50."
        ) from error


def _own_image(card: ModelCard, path: Path) -> Pixels:
    """Read the user's image for the check, cropped to one tile unless the model resizes it
    whole."""
    pixels, steps = read_image(path, card.reading.get("channels")), card.preprocessing
    steps.require_channels(pixels, str(path))
    side = None if steps.image_size else math.ceil(card.tile / steps.scale)
    return pixels[:side, :side]


def _drawn_image(card: ModelCard) -> Pixels:
    """Draw a scene for the check, in the pixel type and range of the training images."""
    steps = card.preprocessing
    pixel_type = np.dtype(
        "uint8" if "uint8" in steps.ranges else min(steps.ranges, default="uint8")
    )
    low, high = steps.range_of(pixel_type)
    return (low + drawn_scene(len(steps.mean)) * (high - low)).astype(pixel_type)
