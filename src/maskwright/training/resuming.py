"""What may differ when a run goes on, and what may not."""

import hashlib
from dataclasses import fields, replace

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.train_options import BudgetOptions, MachineOptions, TrainOptions, flag
from maskwright.datasets import Dataset
from maskwright.training.plan import Plan

_MAY_CHANGE = {field.name for group in (BudgetOptions, MachineOptions) for field in fields(group)}


def resumed_settings(given: TrainOptions, plan: Plan) -> TrainOptions:
    """The stored settings with a new budget or machine. Any other change is refused."""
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
    return new.over(replace(plan.settings, device=None, devices=None))


def digests(dataset: Dataset) -> list[int]:
    """For each image, a hash of its content and its labels."""
    found = []
    for index, fingerprint in enumerate(dataset.fingerprints):
        rows = slice(*dataset.offsets[index : index + 2])
        columns = [dataset.boxes[rows], dataset.labels[rows], dataset.kinds[rows]]
        if dataset.task == "label_maps":
            columns = [dataset.class_pixels()[index]]
        content = b"".join(np.asarray(column).tobytes() for column in (fingerprint, *columns))
        found.append(int.from_bytes(hashlib.blake2b(content, digest_size=6).digest()))
    return found


def require_same_data(dataset: Dataset, stored: list[int], role: str) -> None:
    now = digests(dataset)
    if now == stored:
        return
    known = set(stored)
    strangers = [name for name, d in zip(dataset.names, now, strict=True) if d not in known]
    if strangers:
        cause = f"{len(strangers)} images are new, changed or relabelled, such as {strangers[0]}"
    else:
        cause = f"it had {len(stored)} images and has {len(now)}, or their order differs"
    raise MaskwrightError(
        f"The {role} data has changed since this run began: {cause}. Put it back as it was, or "
        "start a new run from this one with --init."
    )
