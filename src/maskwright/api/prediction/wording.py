"""The first and the last lines of `predict`: what will happen, what did, and what to do next."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from maskwright.core.labels.tasks import TASKS
from maskwright.core.results.file_names import LABELS, OVERLAYS, PREDICTIONS
from maskwright.core.results.summaries import MOST_SHOWN, FilmSummary, Findings, VolumeSummary
from maskwright.core.wording import counted, figure, some
from maskwright.inference.pipeline.batch_run import BatchRun
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.inputs import Input
from maskwright.inference.writers.registry import POSE_TABLES
from maskwright.models.model_file import ModelCard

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
        f"{_warnings_it_lacks(card)}"
    )


def _warnings_it_lacks(card: ModelCard) -> str:
    """Say that a model with no appearance can't judge an image, so that silence is not trusted."""
    if card.appearance or card.architecture.is_anomaly_model:
        return ""
    cure = "" if card.is_imported else " `train --resume` on its run adds that record."
    return (
        "\nThis model has no record of what its training images looked like, so it can't warn of "
        f"an image that is blurred or otherwise unlike them.{cure}"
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


def series_lines(findings: Findings) -> list[str]:
    """Sum up each class of each film and volume in a line, up to `MOST_SHOWN` lines."""
    lines = [line for film in findings.films for line in _film_lines(film)]
    lines += [line for each in findings.volumes if not each.is_film for line in _volume_lines(each)]
    more = len(lines) - MOST_SHOWN
    return lines if more <= 0 else [*lines[:MOST_SHOWN], f"The tables have {more:,} more."]


def _film_lines(film: FilmSummary) -> Iterator[str]:
    unit, per = film.time_unit
    for own in film.populations:
        name = f"{film.name}, {own.name}" if len(film.populations) > 1 else film.name
        divisions = f" and {counted(own.divisions, 'division')}" if own.divisions else ""
        line = (
            f"Film {name}: the count is {own.counts[0]:,.0f} at first and {own.counts[-1]:,.0f} at "
            f"last, with {counted(len(own.tracks['track']), 'track')}{divisions}."
        )
        if own.count_growth and math.isfinite(own.count_growth.doubling_times[0]):
            time, low, high = (figure(each / per, 3) for each in own.count_growth.doubling_times)
            line += f" It doubles in {time} {unit} (95% interval {low} to {high})."
        yield line


def _volume_lines(volume: VolumeSummary) -> Iterator[str]:
    unit = volume.volume_name.partition("_")[2] or "voxels"
    classes = sorted(set(volume.classes.tolist()))
    for each in classes or [""]:
        name = f"{volume.name}, {each}" if len(classes) > 1 else volume.name
        own = volume.classes == each
        bodies, total = counted(int(own.sum()), "body", "bodies"), volume.volumes[own].sum()
        cut = f" The edge cuts {count:,}." if (count := int(volume.on_edge[own].sum())) else ""
        yield f"Volume {name}: {bodies}, of {figure(total)} {unit} in all.{cut}"
