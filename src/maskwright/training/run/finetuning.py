"""Finding the model of `--init`, and carrying it over to other classes."""

import logging
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.tasks import Task
from maskwright.core.options.checking import flag
from maskwright.core.options.model_table import default_model
from maskwright.core.options.train_options import TrainOptions
from maskwright.core.wording import some
from maskwright.datasets import Dataset
from maskwright.datasets.reading import inspect
from maskwright.datasets.records.findings import Problem, grouped
from maskwright.interop.torchvision.coco import coco_model
from maskwright.models.model_file import MODEL_FILE, ModelCard
from maskwright.models.network import ClassLayer, Network, State
from maskwright.training.run.split import TrainingData, decode_seconds

logger = logging.getLogger(__name__)
_SHAPING_CLASSES = ("classes", "class_map", "class_attribute", "ignore_label")


def own_model(options: TrainOptions) -> Path | None:
    """Return the path that `--init` gives. None without one, or for the published COCO model."""
    path = Path(options.init or "")
    is_published = options.init == "coco" and not (path.is_file() or (path / MODEL_FILE).is_file())
    return None if is_published or not options.init else path


def first_model(options: TrainOptions, task: Task) -> Path:
    return own_model(options) or coco_model(options.model or default_model(task))


def read_like(
    source: ModelCard | None, data: TrainingData, options: TrainOptions
) -> tuple[Dataset, TrainOptions]:
    """Read the data with the `--channels` and `--classes` of `--init`, where none are given.

    The options that shaped those classes come with them. What doesn't fit this data is left out.
    """
    stored = {
        name: value
        for name, value in (source.reading if source else {}).items()
        if name in data.options and getattr(options, name) is None
    }
    inherits_classes = (
        source and "classes" in stored and _may_inherit(source, data, options, stored)
    )
    classes = _SHAPING_CLASSES if inherits_classes else ()
    attempts = ("channels", *classes), ("channels",), classes
    for names in dict.fromkeys(tuple(n for n in attempt if n in stored) for attempt in attempts):
        if inherited := {name: stored[name] for name in names}:
            logger.info("Reading the data as %s did, with %s.", options.init, _flags(inherited))
            try:
                trial = replace(options, **inherited)
                return data.read(trial, decode_seconds(options)), trial
            except MaskwrightError as error:
                logger.warning("%s doesn't fit this data: %s", _flags(inherited), error)
    return data.read(options, decode_seconds(options)), options


def _may_inherit(
    source: ModelCard, data: TrainingData, options: TrainOptions, stored: Mapping[str, Any]
) -> bool:
    """Whether the data may be read with the `--classes` of `--init`.

    It may not where those would replace the names that other data has of its own.
    """
    if not data.paths:
        return True
    inspection = inspect(data.paths, replace(options, **stored), decode_seconds=0)
    found = {group.problem: group.findings for group in grouped(inspection.findings)}
    if not inspection.dataset:
        return True  # Reading it will say why.
    if Problem.CLASSES_RENAMED in found:
        return bool(inspection.dataset.among(source.trained_on).any())
    if left_out := found.get(Problem.CLASSES_LEFT_OUT):
        logger.warning(
            "As in %s, these objects are not learnt: %s. To learn them, name all in --classes.",
            *(options.init, some(finding.detail for finding in left_out)),
        )
    return True


def carry_over(source: Network, old: ModelCard, target: Network, new: ModelCard) -> None:
    """Copy the source's weights into the target. A class or a keypoint that both have keeps its own
    rows. The backbone of a new head starts as a copy of the source's."""
    for added in target.backbones()[len(source.backbones()) :]:
        added.load_state_dict(source.backbone.state_dict())
    trained = source.state_dict()
    weights = {name: trained.get(name, fresh) for name, fresh in target.state_dict().items()}
    if getattr(target, "dinov2", None) and not getattr(source, "dinov2", None):
        for name in ("weight", "bias"):  # so that the network starts as it was
            weights[f"dinov2_head.2.{name}"] = 0 * weights[f"dinov2_head.2.{name}"]
    fates = _rearrange(weights, target, target.class_layers(), old.classes, new.classes)
    logger.info("Every shared layer is reused. Classes %s", fates)
    if old.skeleton and new.skeleton:
        layers, names = map(ClassLayer, target.keypoint_layers()), new.skeleton.names
        logger.info("Keypoints %s", _rearrange(weights, target, layers, old.skeleton.names, names))
    target.load_state_dict(weights)


def _rearrange(
    weights: State,
    target: Network,
    layers: Iterable[ClassLayer],
    old: Sequence[str],
    new: Sequence[str],
) -> str:
    """Reorder these layers' trained outputs in `weights` from the old names to the new, with the
    target's fresh ones for new names. Returns in words which are kept, new and dropped."""
    names = {module: name for name, module in target.named_modules()}
    kept = [name for name in new if name in old]
    for part in layers:
        runs = [(n, n) for n in range(part.leading)]
        runs += [(part.leading + new.index(name), part.leading + old.index(name)) for name in kept]
        for key, fresh in part.layer.state_dict(prefix=f"{names[part.layer]}.").items():
            merged = fresh.clone().unflatten(0, (part.leading + len(new), -1))
            trained = weights[key].unflatten(0, (part.leading + len(old), -1))
            for to, origin in runs:
                merged[to] = trained[origin]
            weights[key] = merged.flatten(0, 1)
    fates = kept, [c for c in new if c not in old], [c for c in old if c not in new]
    told = [f"({len(f)} of them)" if len(f) > 20 else ", ".join(f) or "(none)" for f in fates]
    return "kept: {}. New: {}. Dropped: {}.".format(*told)


def warn_of_forgotten_options(card: ModelCard, options: TrainOptions, new: Sequence[str]) -> None:
    """Warn if new classes appear while a flag that `--init` was trained with is left out."""
    forgotten = {
        name: value
        for name, value in card.reading.items()
        if name in _SHAPING_CLASSES and getattr(options, name) is None
    }
    if forgotten and (unknown := [name for name in new if name not in card.classes]):
        logger.warning(
            "%s was trained with %s, which isn't given now. These will be learnt as new classes: "
            "%s. If that is wrong, start again with the same options.",
            *(options.init, _flags(forgotten), some(unknown)),
        )


def warn_of_unlearnt_keypoints(card: ModelCard, data: Dataset, options: TrainOptions) -> None:
    """Warn if the model of `--init` could gain no head for the labels' keypoints."""
    if options.init and not options.model and data.skeleton and not card.skeleton:
        logger.warning(
            "The labels' keypoints are not learnt, since %s, the model of --init %s, can have no "
            "head for them. To learn them, leave out --init.",
            *(card.architecture.model, options.init),
        )


def _flags(options: Mapping[str, Any]) -> str:
    """Format options as the flags that a user would type."""
    texts = (",".join(map(str, v)) if isinstance(v, list) else str(v) for v in options.values())
    return " ".join(f"{flag(n)} {shlex.quote(t)}" for n, t in zip(options, texts, strict=True))
