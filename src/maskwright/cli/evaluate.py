"""The `eval` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import maskwright
from maskwright.cli import display
from maskwright.cli.datasets import Reading
from maskwright.core.read_options import ReadOptions

if TYPE_CHECKING:
    from maskwright.metrics import Scores


def evaluate(
    model: Path,
    data: Path,
    /,
    *,
    split: Literal["train", "val", "test", "all"] | None = None,
    metric: Literal["coco", "voc07", "voc12", "dsb"] | None = None,
    json: bool = False,
    report: Path | None = None,
    device: str | None = None,
    reading: Reading = None,
) -> None:
    """Score a model, overall and by class.

    Args:
        model: A run folder or a model file.
        data: A dataset folder or annotation file. Classes are matched by name.
        split: The images to score. Default: test, else val, else all.
        metric: For objects; the default is coco. Label maps are scored by mean IoU.
        json: Print JSON alone.
        report: Write an HTML page with curves, the worst images and labels to check.
        device: cpu, cuda, cuda:1 or mps. Default: the fastest here.
    """
    options = asdict(reading or ReadOptions())
    scores = maskwright.evaluate(
        model, data, split=split, metric=metric, report=report, device=device, **options
    )
    if json:
        display.show_json(asdict(scores))
    else:
        show_scores(scores)


def show_scores(scores: "Scores") -> None:
    cap = f", up to {scores.max_detections} detections each" if scores.max_detections else ""
    display.show(f"{scores.images} images{cap}; scores in percent\n")
    columns = list(dict.fromkeys(name for row in scores.by_class.values() for name in row))
    rows = list(scores.by_class.items())
    if scores.overall.keys() & columns:
        rows.append(("(all)", scores.overall))
    cells = ([name, *(row.get(column, "") for column in columns)] for name, row in rows)
    display.show(display.table(["class", *columns], cells))
    if rest := [(name, value) for name, value in scores.overall.items() if name not in columns]:
        display.show("")
        display.show(display.table(["overall", ""], rest))
