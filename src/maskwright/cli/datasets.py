"""The commands `check` and `convert`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import maskwright
from maskwright.cli import display
from maskwright.core.options.dataset_formats import Target
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.wording import command_line

_MOST_ROWS = 24

Reading = Annotated[
    ReadOptions | None, Parameter(name="*", group="Reading the data", consume_multiple=False)
]


def check(
    data: list[Path],
    /,
    *,
    json: bool = False,
    report: Path | None = None,
    reading: Reading = None,
) -> int:
    """Read a dataset, and print its format, classes, counts and every problem.

    Args:
        data: Dataset folders or annotation files. Several merge by class name.
        json: Print JSON alone, with every finding.
        report: Write an HTML page with labels drawn on sample images, counts and sizes.
    """
    from maskwright.datasets.records.findings import grouped

    inspection = maskwright.check(data, report, **asdict(reading or ReadOptions()))
    if json:
        display.show_json(inspection.to_json())
        return int(not inspection.ok)
    if inspection.dataset is not None:
        display.show(inspection.summary() + "\n")
        _show_classes(*inspection.class_table())
        display.show("")
    for group in grouped(inspection.findings):
        display.show(f"{group}\n")
    if not inspection.ok:
        cause = (
            "what is refused above is resolved"
            if inspection.is_refused
            else "it has something to learn"
        )
        display.show_error(f"The data can't be trained on until {cause}.")
        return 1
    if report is None:
        display.show("To see the labels drawn on the images, add --report labels.html.")
    same = ", with the same options" * (reading not in (None, ReadOptions()))
    display.show(f"Ready to train: {command_line('train', *data, '--out', 'run')}{same}")
    return 0


def _show_classes(headers: list[str], rows: list[list[Any]]) -> None:
    """Print the table of classes, or only the commonest if there are many."""
    if len(rows) <= _MOST_ROWS:
        display.show(display.table(headers, rows))
        return
    commonest = sorted(rows, key=lambda row: -row[-1])[: _MOST_ROWS // 2]
    display.show(display.table(headers, commonest))
    display.show(f"and {len(rows) - len(commonest):,} rarer classes; --json and --report have all")


def convert(
    data: list[Path],
    /,
    *,
    to: Target,
    out: Path,
    masks_from_boxes: bool = False,
    reading: Reading = None,
) -> None:
    """Write a dataset in another format, as it was understood and with repairs applied.

    Args:
        data: Dataset folders or annotation files. Several merge by class name.
        to: The format to write.
        out: A new or empty folder. The images are copied into it.
        masks_from_boxes: Give each box a mask from SAM 2.1, marked as model-labelled.
    """
    options = asdict(reading or ReadOptions())
    maskwright.convert(data, to=to, out=out, masks_from_boxes=masks_from_boxes, **options)
