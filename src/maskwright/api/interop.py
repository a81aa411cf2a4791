"""The `import` and `export` verbs: other toolkits' weights in, and ONNX out."""

import errno
import logging
import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location, replacing, writing_to
from maskwright.core.labels.tasks import TASKS
from maskwright.core.memory import format_size
from maskwright.core.options.checking import Count, Positive, Share, checked
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.results.verdicts import VerdictRule
from maskwright.core.wording import counted
from maskwright.datasets.files.class_lists import given_classes
from maskwright.inference.pixel_scores import NO_BACKGROUND
from maskwright.interop.importing import imported, with_growing_limits, with_skeleton
from maskwright.models.model_file import load_card, load_model, save_model

logger = logging.getLogger(__name__)


def import_weights(
    file: Location,
    *,
    out: Location,
    classes: Location | Sequence[str] | None = None,
    keypoints: Location | Sequence[str] | None = None,
    config: Location | None = None,
    lift_limits: bool = False,
    min_size: int = 800,
    max_size: int = 1333,
    norm_eps: float | None = None,
) -> Path:
    """Turn matterport's, detectron2's or torchvision's weights into a model, and return `out`.

    Args:
        file: an .h5, .pth, .pkl or .safetensors file. No code in it is run.
        out: the .safetensors file to write. Only an earlier import is replaced.
        classes: the names of labels 1, 2 and so on, or a file of them. Default: COCO's if the
            head has COCO's size, else numbers.
        keypoints: the names of a Keypoint R-CNN's points, or a file of them. Default: those of
            COCO's person if there are 17, else numbers.
        config: the text of matterport's `config.display()`, or detectron2's config.yaml. What it
            leaves out takes their default, with a warning.
        lift_limits: let a crowded image have more objects than the original's limits allow.
        min_size: the `min_size` that torchvision's model was built with.
        max_size: its `max_size`.
        norm_eps: the epsilon of the backbone's batch norm. Default: 0 for torchvision's COCO
            weights of v1, else 1e-5.
    """
    file, out = Path(file), _output(out, ".safetensors")
    if out.exists() and not _is_imported(out):
        raise MaskwrightError(
            f"{out} exists and is no earlier import, so it won't be overwritten. "
            "Choose another --out."
        )
    sizes = checked("min_size", min_size, Count), checked("max_size", max_size, Count)
    if norm_eps is not None and not 0 <= norm_eps < math.inf:
        raise MaskwrightError(f"--norm-eps must be 0 or more, not {norm_eps}.")
    names, points = _names(classes), _names(keypoints)
    card, network = imported(file, Path(config) if config else None, names, sizes, norm_eps)
    card = with_skeleton(card, points, file)
    with writing_to(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        save_model(out, with_growing_limits(card) if lift_limits else card, network)
    built, classes_found = card.architecture, counted(len(card.classes), "class", "classes")
    logger.info(
        "Wrote %s: a %s on %s, with %s.",
        out,
        built.model,
        built.backbone.name,
        classes_found,
    )
    return out


def export(
    model: Location,
    *,
    out: Location,
    image: Location | None = None,
    detections: int | None = None,
    scale: float | None = None,
    min_score: float | None = None,
) -> Path:
    """Write a model as ONNX, if ONNX Runtime then predicts the same, and return `out`.

    Args:
        model: a run folder or a model file.
        out: the .onnx file to write.
        image: one of your images, to compare the two on. The graph takes its pixel type.
            Default: a drawn scene, in the pixel type of the training images.
        detections: the most objects in one image. Default: the model's own limit.
        scale: the graph's images will have objects this many times as large as in training, in a
            field of any size. Default: they are sized as the training images were.
        min_score: the threshold of the graph's verdict. Default: the model's own, and a verdict
            only if the model gives one.
    """
    out = _output(out, ".onnx")
    detections = checked("detections", detections, Count | None)
    scale = checked("scale", scale, Positive | None)
    min_score = checked("min_score", min_score, Share | None)
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise MaskwrightError("Exporting needs two more packages: pip install onnx onnxruntime")
    from maskwright.interop.onnx.export import checked_graph
    from maskwright.interop.onnx.notes import at_scale

    card, network = load_model(Path(model))
    if scale and card.is_imported:
        raise MaskwrightError(
            "An imported model's graph resizes as its toolkit does. Leave out --scale."
        )
    if min_score is not None:
        if TASKS[card.task].has_background and not card.has_background:
            raise MaskwrightError(f"--min-score has no effect, since {NO_BACKGROUND}.")
        card = replace(card, min_score=min_score, verdict=VerdictRule())
    card = at_scale(card, scale) if scale else card
    _require_writable(out, sum(tensor.nbytes for tensor in network.state_dict().values()))
    graph = checked_graph(card, network, Path(image) if image else None, detections)
    with writing_to(out), replacing(out) as scratch:
        scratch.write_bytes(graph)
    logger.info("Wrote %s", out)
    return out


def _names(given: Location | Sequence[str] | None) -> list[str] | None:
    """Read a list of names as `--classes` takes it: typed, or in a file."""
    if not (words := ReadOptions(classes=given).classes):  # type: ignore[arg-type]
        return None
    return [name for _, name in sorted(given_classes(list(words)).by_number.items())]


def _output(out: Location, suffix: str) -> Path:
    path = Path(out)
    if path.suffix.lower() != suffix or path.is_dir():
        raise MaskwrightError(f"--out must name a file that ends in {suffix}, not {path}.")
    return path


def _require_writable(out: Path, size: int) -> None:
    """Make the output's folder, and refuse at once if it can't take a file of so many bytes."""
    with writing_to(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.parent).close()
        if shutil.disk_usage(out.parent).free < size:
            raise OSError(errno.ENOSPC, f"it needs {format_size(size)}, and the disk is too full")


def _is_imported(model: Path) -> bool:
    try:
        card = load_card(model)
    except MaskwrightError:
        return False
    return card.is_imported
