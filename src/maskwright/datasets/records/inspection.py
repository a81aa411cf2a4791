"""The result of `check`: the dataset and its findings, as text, a table or JSON."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.instances import Kind
from maskwright.core.wording import counted, some
from maskwright.datasets.records.dataset import DatasetColumns
from maskwright.datasets.records.findings import Finding, Outcome, Problem, grouped

_KINDS = {Kind.DIFFICULT: "difficult", Kind.CROWD: "crowd", Kind.DONT_CARE: "dont_care"}


@dataclass(frozen=True)
class Inspection:
    """The result of a check. `dataset` is None if nothing could be read."""

    dataset: DatasetColumns | None
    formats: tuple[str, ...]
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether the data can be trained on."""
        problems = {finding.problem for finding in self.findings}
        return not self.is_refused and Problem.NOTHING_TO_LEARN not in problems

    @property
    def is_refused(self) -> bool:
        """Whether any finding refuses the data. If none does, it can be converted and scored on."""
        return any(finding.problem.outcome is Outcome.REFUSED for finding in self.findings)

    def usable(self) -> DatasetColumns:
        """Return the dataset, or raise a MaskwrightError with the refusals and the losses."""
        if self.dataset is not None and not self.is_refused:
            return self.dataset
        grave = (Outcome.DROPPED, Outcome.REFUSED)
        groups = grouped(f for f in self.findings if f.problem.outcome in grave)
        raise MaskwrightError("\n".join(map(str, groups)))

    def summary(self) -> str:
        """Say in one sentence what was read: its format, and its images, objects and classes."""
        if (data := self.dataset) is None:
            return "Nothing could be read."
        if set(self.formats) == {"images"}:
            return f"Read {counted(len(data), 'image')} with no labels."
        splits = ", ".join(f"{data.in_split(name).sum():,} {name}" for name in data.splits)
        classes = f"{counted(len(data.classes), 'class', 'classes')} ({some(data.classes, 8)})"
        is_split = any(name != "train" for name in data.splits)
        parts = [counted(len(data), "image") + (f" ({splits})" if is_split else "")]
        if data.spec.has_instances:
            kinds = _kind_counts(data)
            objects = counted(int(data.class_counts().sum()), "object")
            special = [f"{kinds[k]:,} {k}" for k in ("difficult", "crowd") if kinds[k]]
            parts.append(objects + (f" ({', '.join(special)})" if special else ""))
            if kinds["dont_care"]:
                parts.append(counted(kinds["dont_care"], "ignore region"))
        if data.skeleton:
            classes += (
                f", {counted(len(data.skeleton), 'keypoint')} ({some(data.skeleton.names, 4)})"
            )
        return f"Read {data.spec.noun} ({', '.join(self.formats)}): {', '.join(parts)}, {classes}."

    def class_table(self) -> tuple[list[str], list[list[object]]]:
        """Headers, and a row for each class with its count in each split."""
        if (data := self.dataset) is None:
            return [], []
        columns = [data.split(name).class_counts() for name in data.splits]
        headers = [f"{name} {data.spec.unit}" for name in data.splits]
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
            if data.skeleton:
                _, hidden, visible = visibility_counts(data).T.tolist()
                result["keypoints"] = asdict(data.skeleton) | {"visible": visible, "hidden": hidden}
            result["splits"] = {name: _counts(data.split(name)) for name in data.splits}
        return result | {"findings": [finding.to_json() for finding in self.findings]}


def visibility_counts(data: DatasetColumns) -> NDArray[np.int64]:
    """(K, 3) how often each point is unlabelled, hidden and visible, in classes that have it."""
    normal, has_point = data.kinds == Kind.NORMAL, data.keypoint_counts() > 0
    applies = (has_point | ~has_point.any(0))[data.labels[normal]]
    return ((data.keypoints[normal, :, 2:] == np.arange(3)) & applies[..., None]).sum(0)


def _kind_counts(data: DatasetColumns) -> dict[str, int]:
    return {name: int(np.count_nonzero(data.kinds == kind)) for kind, name in _KINDS.items()}


def _counts(data: DatasetColumns) -> dict[str, Any]:
    by_class = dict(zip(data.classes, data.class_counts().tolist(), strict=True))
    if not data.spec.has_instances:
        return {"images": len(data), "pixels_by_class": by_class}
    return {
        "images": len(data),
        "empty_images": int(np.count_nonzero(np.diff(data.offsets) == 0)),
        "objects": sum(by_class.values()),
        **_kind_counts(data),
        "objects_by_class": by_class,
    }
