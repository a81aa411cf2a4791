"""The first and the last lines of `predict`: what will happen, what did, and what to do next."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from maskwright.core.labels.tasks import TASKS
from maskwright.core.results.file_names import LABELS, OVERLAYS, PREDICTIONS
from maskwright.core.wording import counted, some
from maskwright.inference.pipeline.batch_run import BatchRun
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.inputs import Input
from maskwright.inference.writers.registry import POSE_TABLES

TO_GO_ON = "What was predicted is kept. To go on, run the same command with --resume."


def opening(predictor: Predictor, inputs: Sequence[Input], processes: int) -> str:
    """Say which inputs were found, what is looked for in them, and on which device."""
    kinds = Counter("video" if input.is_video else "image file" for input in inputs)
    found = " and ".join(counted(number, kind) for kind, number in sorted(kinds.items()))
    card, device = predictor.card, predictor.device
    where = "the CPU" if device.type == "cpu" else device.type if processes > 1 else device
    shared = f", in {processes} processes" if processes > 1 else ""
    return (
        f"Found {found}. Predicting {TASKS[card.task].noun} on {where}{shared}, for "
        f"{counted(len(card.classes), 'class', 'classes')}: {some(card.classes, 5)}."
    )


def closing(run: BatchRun, inputs: Sequence[Input], done: int, out: Path) -> str:
    """Say what was written, whether to trust it, and where to look first."""
    noun = "files" if any(input.is_video for input in inputs) else "images"
    line = f"Wrote the predictions for {done} of {len(inputs)} {noun} to {out}."
    if warned := run.warnings.count:
        where = "counts.csv says" if run.is_counted else "--format csv lists"
        line += f" {warned:,} of the results should not be trusted; {where} which, and why."
    return f"{line} {run.outputs.tally}" if run.outputs.tally else line


def next_step(run: BatchRun, out: Path) -> str:
    """Say what to open first."""
    job = run.outputs.job
    pictures = out / OVERLAYS if job.options.style != "none" else None
    if run.is_counted:
        tables = (name for format in run.outputs.formats for name in format.names)
        listed = ", ".join(name for name in tables if name.endswith(".csv"))
        check = f", and check the pictures in {pictures}" if pictures else ""
        line = f"Open {out / 'measurements.html'} for a summary{check}. The tables are {listed}."
        if POSE_TABLES in run.outputs.formats:
            line += f" Each film's table of keypoints is in {out / POSE_TABLES.name}."
        return line
    standard = out / (PREDICTIONS if TASKS[job.card.task].has_instances else LABELS)
    start = f"Check the pictures in {pictures}." if pictures else f"The results are in {standard}."
    return f"{start} For tables of counts and measurements, add --format csv."
