"""Exporting the model's results on all images, with the page's threshold and prediction."""

import csv
from collections.abc import Mapping
from pathlib import Path

from maskwright.core import events
from maskwright.core.wording import counted, some
from maskwright.datasets.formats.project.stored import Round
from maskwright.labelling.jobs.exporting import archive
from maskwright.labelling.jobs.exporting.labels import MEASURED, image_files
from maskwright.labelling.jobs.runner import Result
from maskwright.labelling.jobs.snapshot import Snapshot

_LEFT_OUT = "left out: it can't be read, or doesn't suit the model"


def export_predictions(project: Snapshot, trained: Round) -> Result:
    """Predict on every image with a round's model, and export the spreadsheets and outlines."""
    events.send(events.Progress("Loading PyTorch", 0, 1))
    from maskwright.inference.options import PredictOptions
    from maskwright.inference.pipeline.batch_run import BatchRun
    from maskwright.inference.sources.inputs import find_inputs
    from maskwright.inference.writers.tables.csv_files import as_text
    from maskwright.labelling.jobs.adapting import load_adapter

    settings, out = project.settings, archive.begin(project.folder, "predictions")
    files, prediction = image_files(project), "quick" if settings.quick else "full"
    # The page has no threshold for label maps, whose areas have no score.
    min_score = settings.min_score(trained) if settings.spec.has_scores else trained.min_score
    inputs, adapter = find_inputs(files, out), load_adapter(project, trained)
    options = PredictOptions(min_score=min_score, pixel_size=settings.pixel_size)
    channels = adapter.predictor.card.reading.get("channels")
    run = BatchRun(adapter.predictor, out, MEASURED, options, channels, adapter)
    run.over(inputs)
    names = [each.name.as_posix() for each in inputs]
    basis = {"round": str(trained.number), "min_score": f"{min_score:g}", "prediction": prediction}
    left_out = _complete_counts(out / "counts.csv", {as_text(name): name for name in names}, basis)
    message = (
        f"What round {trained.number} finds in {counted(len(names) - len(left_out), 'image')}, "
        f"from a score of {min_score:.2f}, by its {prediction} prediction."
    )
    if warned := run.warnings.count:
        message += f" {warned:,} of the results should not be trusted; counts.csv says why."
    if left_out:
        message += (
            f" Left out, as unreadable or unsuited to the model: {some(left_out, 5)}. Their counts "
            "are blank, and the terminal has the reasons."
        )
    return archive.publish(out, message)


def _complete_counts(file: Path, names: Mapping[str, str], basis: Mapping[str, str]) -> list[str]:
    """Add the `basis` columns to counts.csv, and a row for each image that was left out.

    `names` maps each image's cell to its name. Returns the names of those that were left out.
    """
    with file.open(encoding="utf-8-sig", newline="") as stream:
        header, *rows = csv.reader(stream)
    present = {row[0] for row in rows}
    missing = [cell for cell in names if cell not in present]
    # From the end, since a class may have the name of any other column.
    warning = len(header) - 1 - header[::-1].index("warning")
    for cell in missing:
        rows.append([cell, *(_LEFT_OUT if at == warning else "" for at in range(1, len(header)))])
    with file.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream).writerows([[*header, *basis], *([*r, *basis.values()] for r in rows)])
    return [names[cell] for cell in missing]
