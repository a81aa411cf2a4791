"""What the worker does in a round: it chooses validation images, trains, and scores."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from msgspec import UNSET

from maskwright.core import events
from maskwright.core.options.model_table import MODELS
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset, in_windows
from maskwright.datasets.formats.project.locating import image_folder
from maskwright.datasets.formats.project.stored import Round, Split, key_of
from maskwright.datasets.records.slide_windows import has_windows
from maskwright.datasets.splitting.familiar import familiar_in
from maskwright.datasets.splitting.hold_out import choose_sides
from maskwright.datasets.splitting.relations import Relations
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.project.rounds import MODEL_FILE, round_folder

_OPTIONS_FILE = "train.toml"
_METRICS = {
    "mask_ap": "mask AP",
    "box_ap": "box AP",
    "mean_iou": "mean IoU",
    "keypoint_ap": "OKS AP",
}
NO_CLASS_YET = -1
"""Stands for the id of an anomaly model's own class, until the project has that."""


def choose_validation(
    project: Snapshot, latest: Round | None, splits: dict[str, Split | None], wanted: int
) -> list[str]:
    """Choose about `wanted` validation images as `train` would, keeping earlier `splits`."""
    dataset, _ = project.read(_channels(project, latest))
    root = image_folder(project.folder, project.settings)
    places = ((o.file or root, o.plane or 0) for o in map(dataset.origin, range(len(dataset))))
    keys = np.array([key_of(file.relative_to(root).as_posix(), plane) for file, plane in places])
    so_far = np.array([splits.get(key, "test") for key in keys])
    dataset, keys, so_far = dataset.select(used := so_far != "test"), keys[used], so_far[used]
    sides = choose_sides(
        dataset,
        Relations.of(dataset),
        wanted / max(len(dataset), 1),
        seed=0,
        seen=so_far == "train",
        preferred=so_far == "val",
        most_of_the_new=1,
    )
    return keys[sides.validation].tolist()


def train_round(
    project: Snapshot,
    number: int,
    minutes: float,
    latest: Round | None,
    in_use: Round | None,
    drew_the_labels: bool,
) -> tuple[Round, str]:
    """Train and score one round. Return its record, and sentences for the user about it.

    It starts from the latest model, kept or not, so that no round's learning is thrown away.
    """
    events.send(events.Progress("Loading PyTorch", 0, 1))
    from maskwright.api.train import train
    from maskwright.models.model_file import load_card
    from maskwright.training.run.run_folder import RunFolder

    out = round_folder(project.folder, number)
    own, so_far = _own_options(project).over(TrainOptions(minutes=minutes)), "fast"
    with ExitStack() as stack:
        # Its advice is for the command line, and the round's score says the same.
        last_lines = logging.getLogger("maskwright.training.run.verdict")
        stack.callback(last_lines.setLevel, last_lines.level)
        last_lines.setLevel(logging.ERROR)
        options = own.given()
        options.pop("channels", None)
        dataset, notes = project.read(_channels(project, latest))
        start = stack.enter_context(project.model_of(latest)) if latest else None
        # An anomaly model is fitted anew from all the images, so the plan is free to choose again.
        if start and not MODELS[load_card(start).architecture.model].is_fitted:
            options |= {"init": start, "backbone_weights": None}
            so_far = load_card(start).preset
        if so_far == "fast" and not own.preset:
            options["preset"] = _preset_after_fast(dataset, own)
        validates = "val" in dataset.splits
        options |= {"val": None, "val_fraction": None if validates else 0}
        train(dataset, out=out, **options)
        RunFolder(out).checkpoint.unlink(missing_ok=True)
        if in_use and not in_use.point_ids and load_card(out).skeleton:
            in_use = None  # Better boxes are no reason to stay without keypoints.
        baselines = [stack.enter_context(project.model_of(in_use))] if in_use else []
        metric, scores = _scores([out, *baselines], dataset) if validates else ("", [])

    unscored: dict[str, float] = {}
    card, (new, old, *_) = load_card(out), [*scores, unscored, unscored]
    ids = {each.name: each.id for each in project.settings.classes}
    point_ids = {each.name: each.id for each in project.settings.keypoints}
    if dataset.class_counts().any():
        ids |= zip(dataset.classes, dataset.class_ids, strict=True)
    training = in_windows(dataset.split("train"))
    if card.architecture.is_anomaly_model:
        notes += " It marks whatever is unlike the images that are finished as empty."
    elif unlearnt := np.count_nonzero(~training.among(card.trained_on)):
        notes += f" Training left out {unlearnt} that would give validation images away."
    record = Round(
        number=number,
        kept=_is_no_worse(new, old, metric, drew_the_labels),
        point_ids=[point_ids[name] for name in card.skeleton.names] if card.skeleton else UNSET,
        class_ids=[ids.get(name, NO_CLASS_YET) for name in card.classes],
        min_score=float(card.min_score),
        metric=_METRICS.get(metric, metric),
        score=new.get(metric),
        previous_score=old.get(metric),
        training_images=int(dataset.in_split("train").sum()),
    )
    return record, notes


def _own_options(project: Snapshot) -> TrainOptions:
    """Read the project's `train.toml`, or return the defaults if it has none."""
    file = project.folder / _OPTIONS_FILE
    return TrainOptions.from_file(file) if file.exists() else TrainOptions()


def _channels(project: Snapshot, latest: Round | None) -> Sequence[int | str] | None:
    """Return the channels that `train.toml` names, or else those that the latest round read."""
    if (own := _own_options(project).channels) or not latest:
        return own
    from maskwright.models.model_file import load_card

    model = round_folder(project.folder, latest.number) / MODEL_FILE
    return load_card(model).reading.get("channels")


def _is_no_worse(
    new: dict[str, float], old: dict[str, float], metric: str, drew_the_labels: bool
) -> bool:
    """Whether the new model scores at least as well as the old one.

    If the old one drew the labels, it matches their outlines perfectly, so AP50 may decide.
    """
    if metric not in new or metric not in old:
        return True
    names = [metric, f"{metric}50"] if drew_the_labels else [metric]
    return any(new[name] >= old[name] for name in names if name in new)


def _preset_after_fast(dataset: Dataset, options: TrainOptions) -> str:
    """Choose the preset that follows `fast`: `accurate` for a detector in a long round."""
    from maskwright.planning.anomalies import suitability_of
    from maskwright.planning.plan import Hardware
    from maskwright.planning.planner import planner_for
    from maskwright.planning.statistics.profile import profile_of

    windows = in_windows(dataset)
    if not dataset.spec.has_instances or has_windows(windows):  # Export would take hours a slide.
        return "fast"
    if suitability_of(windows.split(windows.splits[0]), options).is_suited:
        return "fast"  # `accurate` would rule out an anomaly model.
    return planner_for(profile_of(windows), Hardware(False, 1), options).laptop_preset()[0]


def _scores(models: list[Path], dataset: Dataset) -> tuple[str, list[dict[str, float]]]:
    """Score each model on the validation images new to all. Also return the main metric."""
    from maskwright.evaluation.review import review_of
    from maskwright.evaluation.scoring import score_samples, scorer_for
    from maskwright.inference.predictor import Predictor
    from maskwright.models.model_file import load_card, load_model
    from maskwright.runtime.devices import choose_device

    windows = in_windows(dataset)
    relations, validates = Relations.of(windows), windows.in_split("val")
    trained, related, _ = np.any([familiar_in(windows, relations, load_card(m)) for m in models], 0)
    # Neighbours of training images still tell two models apart, if there are no others.
    unseen = windows.select(validates & ~(related if (validates & ~related).any() else trained))
    found = []
    for model in models:
        card, network = load_model(model)
        matched = unseen.with_classes(card.classes)
        if card.skeleton and matched.skeleton:
            matched = matched.with_skeleton(card.skeleton)
        scorer, predictor = scorer_for(card, matched), Predictor(card, network, choose_device(None))
        review = review_of(scorer, matched.classes, pictures=False)
        score_samples(predictor, events.track(matched, "Scoring", len(matched)), review)
        found.append(scorer.scores())
    return found[0].headline, [scores.overall for scores in found]
