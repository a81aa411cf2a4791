"""The result of a check."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.instances import Kind
from maskwright.datasets.records.dataset import Dataset
from maskwright.datasets.records.findings import Finding, Outcome, counted, grouped, some

_TASKS = {"boxes": "boxes", "masks": "instance masks", "label_maps": "label maps"}
_KINDS = {Kind.DIFFICULT: "difficult", Kind.CROWD: "crowd", Kind.DONT_CARE: "dont_care"}


@dataclass(frozen=True)
class Inspection:
    """What was read, and all that was found. `dataset` is None if nothing could be read."""

    dataset: Dataset | None
    formats: tuple[str, ...]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether the data can be trained on."""
        return all(finding.problem.outcome is not Outcome.REFUSED for finding in self.findings)

    def usable(self) -> Dataset:
        """The dataset, or a MaskwrightError with the refusals and the losses behind them."""
        if self.dataset is not None and self.ok:
            return self.dataset
        grave = (Outcome.DROPPED, Outcome.REFUSED)
        groups = grouped(f for f in self.findings if f.problem.outcome in grave)
        raise MaskwrightError("\n".join(map(str, groups)))

    def summary(self) -> str:
        if (data := self.dataset) is None:
            return "Nothing could be read."
        splits = ", ".join(f"{data.in_split(name).sum():,} {name}" for name in data.splits)
        classes = f"{counted(len(data.classes), 'class', 'classes')} ({some(data.classes, 8)})"
        parts = [counted(len(data), "image") + (f" ({splits})" if splits else "")]
        if data.task != "label_maps":
            kinds = _kind_counts(data)
            objects = counted(int(data.class_counts().sum()), "object")
            special = [f"{kinds[k]:,} {k}" for k in ("difficult", "crowd") if kinds[k]]
            parts.append(objects + (f" ({', '.join(special)})" if special else ""))
            if kinds["dont_care"]:
                parts.append(counted(kinds["dont_care"], "ignore region"))
        read = f"Read {_TASKS[data.task]} ({', '.join(self.formats)})"
        return f"{read}: {', '.join(parts)}, {classes}."

    def class_table(self) -> tuple[list[str], list[list[object]]]:
        """Headers, and a row for each class with its count in each split."""
        if (data := self.dataset) is None:
            return [], []
        unit = "pixels" if data.task == "label_maps" else "objects"
        columns = [data.split(name).class_counts() for name in data.splits]
        headers = [f"{name} {unit}" for name in data.splits]
        if len(columns) > 1:
            columns, headers = [*columns, data.class_counts()], [*headers, "all"]
        rows: list[list[object]] = [
            [name, data.class_ids[at], *(int(column[at]) for column in columns)]
            for at, name in enumerate(data.classes)
        ]
        return ["class", "id", *headers], rows

    def to_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {"ok": self.ok, "format": ", ".join(self.formats) or None}
        if (data := self.dataset) is not None:
            result |= {"task": data.task, "classes": data.classes, "class_ids": data.class_ids}
            result |= _counts(data)
            result["splits"] = {name: _counts(data.split(name)) for name in data.splits}
        return result | {"findings": [finding.to_json() for finding in self.findings]}


def _kind_counts(data: Dataset) -> dict[str, int]:
    return {name: int(np.count_nonzero(data.kinds == kind)) for kind, name in _KINDS.items()}


def _counts(data: Dataset) -> dict[str, Any]:
    by_class = dict(zip(data.classes, data.class_counts().tolist(), strict=True))
    if data.task == "label_maps":
        return {"images": len(data), "pixels_by_class": by_class}
    return {
        "images": len(data),
        "empty_images": int(np.count_nonzero(np.diff(data.offsets) == 0)),
        "objects": sum(by_class.values()),
        **_kind_counts(data),
        "objects_by_class": by_class,
    }
