"""Checking that a resumed run has the same settings and data, and reconciling its state."""

import hashlib
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.checking import flag
from maskwright.core.options.train_options import BudgetOptions, MachineOptions, TrainOptions
from maskwright.datasets import Dataset
from maskwright.models.model_file import load_card
from maskwright.planning.plan import Plan
from maskwright.training.engine.budget import TrainerState
from maskwright.training.run.run_folder import RunFolder

_MAY_CHANGE = {field.name for group in (BudgetOptions, MachineOptions) for field in fields(group)}
_MAY_CHANGE |= {"minutes", "val", "masks"}  # Those two may have moved; their content is compared.


def resumed_settings(given: TrainOptions, plan: Plan) -> TrainOptions:
    """Apply a new budget or machine to a run's stored settings, and refuse any other change."""
    before = {"deformable": "none", "ohem": False} | plan.settings.given()
    changed = [
        f"{flag(name)} {value} (the run has {before.get(name, 'none')})"
        for name, value in given.given().items()
        if name not in _MAY_CHANGE and value not in (before.get(name), plan.asked.get(name))
    ]
    if changed:
        raise MaskwrightError(
            f"A run can't be resumed with {', '.join(changed)}. Only the budget, the devices and "
            "the memory may change. For other settings, start a new run from this one with --init."
        )
    new = TrainOptions.of({k: v for k, v in given.given().items() if k in _MAY_CHANGE})
    return new.over(plan.settings)


def catch_up_with_model(state: TrainerState, folder: RunFolder) -> TrainerState:
    """Update a checkpoint's record of the best model to match the model file as it is now.

    The file is the newer if the run was killed between writing the two, or goes on from the
    checkpoint before a damaged one. Its score is then unknown, and is measured again.
    """
    try:
        step = load_card(folder.model).validated_step
    except MaskwrightError:  # it is gone or damaged, so any weights are better
        return replace(state, best_step=0, best_score=None, validated_step=0)
    return replace(state, best_step=step, best_score=None) if step > state.best_step else state


def digests(dataset: Dataset, with_keypoints: bool) -> list[int]:
    """For each image, a hash of its content and its labels. Masks count by their areas."""
    points = dataset.keypoints.transpose(1, 0, 2) if with_keypoints else ()
    columns: list[NDArray[Any]] = [dataset.boxes, dataset.labels, dataset.kinds]
    columns += [dataset.mask_areas(), *points]
    objects = np.split(np.column_stack(columns).round().astype(np.int64), dataset.offsets[1:])
    parts = zip(dataset.fingerprints, objects[:-1], dataset.class_pixels(), strict=True)
    contents = (b"".join(part.tobytes() for part in own) for own in parts)
    return [int.from_bytes(hashlib.blake2b(c, digest_size=6).digest()) for c in contents]


def require_same_data(
    parts: dict[str, Dataset], stored: dict[str, list[int]], with_keypoints: bool
) -> None:
    now = {role: digests(dataset, with_keypoints) for role, dataset in parts.items()}
    if now == stored:
        return
    known = {digest for part in stored.values() for digest in part}
    strangers = [
        name
        for role, dataset in parts.items()
        for name, digest in zip(dataset.names, now[role], strict=True)
        if digest not in known
    ]
    if strangers:
        cause = f"{strangers[0]} is new, changed or relabelled ({len(strangers)} such in all)"
    else:
        counts = (sum(map(len, part.values())) for part in (stored, now))
        cause = "it had {} images and has {}, or their order differs".format(*counts)
    raise MaskwrightError(
        f"The data has changed since this run began: {cause}. Put it back as it was, or start a "
        "new run from this one with --init."
    )
