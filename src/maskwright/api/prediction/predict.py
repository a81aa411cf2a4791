"""The `predict` verb: results, measurements and pictures for files and folders."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from maskwright.api.prediction.arrays import as_files, as_list
from maskwright.api.prediction.model import Model, Picture, predictor_of
from maskwright.core.files import Location, as_paths
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.result_files import CTC
from maskwright.inference.batch_run import BatchRun
from maskwright.inference.options import PredictOptions, Style
from maskwright.inference.sources.inputs import find_inputs

logger = logging.getLogger(__name__)


def predict(
    model: Location | Model,
    inputs: Picture | Sequence[Picture],
    *,
    out: Location,
    min_score: float | None = None,
    scale: float | None = None,
    format: str | Sequence[str] = (),
    style: Style = "overlay",
    device: str | None = None,
    channels: str | Sequence[int] | None = None,
    pixel_size: str | None = None,
    min_area: float | str | None = None,
    exclude_edges: bool = False,
    track: bool = False,
    frame_interval: str | None = None,
    volume: bool = False,
    group_by: str | None = None,
    uncertainty: bool = False,
    quick: bool = False,
) -> Path:
    """Write predictions and pictures for images, stacks, slides, videos and folders; return `out`.

    Args:
        model: a run folder, a model file, or what `load` returned.
        inputs: files and folders; or arrays and PIL images, which are named image_0000 and so on.
            With `track` or `volume`, one array may hold all the frames or slices.
        min_score: objects and pixels that score lower are left out. Default: the model's own.
        scale: the objects are this many times as large as in training. Default: worked out.
        format: what to write besides, as a list or with commas between: csv, imagej, geojson,
            coco, voc, yolo, labelme, instance-png, label-maps, kaggle or ctc.
        style: the pictures: overlay draws the results, and splash keeps colour only inside them.
        channels: the channels to read. Default: those that the model was trained on.
        pixel_size: as "0.25um", "0.25x0.5um" or, with the slices' spacing, "9x9x50nm". Default:
            what the file states; "none" is none.
        min_area: smaller objects are left out. In pixels, or as "12.5um2".
        exclude_edges: leave out objects that touch the edge of the image.
        track: follow each object and its divisions through a video, a stack or numbered frames.
        frame_interval: the time from one frame to the next, as "30min". Default: the file's.
        volume: join the slices of a stack, or numbered slices, into bodies.
        group_by: compare groups of images: folder, prefix or a regular expression.
        uncertainty: for label maps, also write pictures of how unsure the model is.
        quick: leave out the slow parts of an accurate model. For a loaded one, give it to `load`.
    """
    formats = format.replace(",", " ").split() if isinstance(format, str) else format
    options = PredictOptions(
        min_score=min_score,
        scale=scale,
        pixel_size=pixel_size,
        min_area=None if min_area is None else str(min_area),
        exclude_edges=exclude_edges,
        track=track or frame_interval is not None or CTC in formats,
        frame_interval=frame_interval,
        volume=volume,
        group_by=group_by,
        uncertainty=uncertainty,
        quick=quick,
        style=style,
    )
    out = Path(out)
    with ExitStack() as stack:
        # Paths are looked up first, so that a mistyped one need not wait for the model.
        items = as_list(inputs)
        in_memory = any(not isinstance(item, str | os.PathLike) for item in items)
        sources = [] if in_memory else find_inputs(as_paths(items), out)
        predictor = predictor_of(model, device, options.quick)
        card = predictor.card
        chosen = ReadOptions(channels=channels).channel_numbers or card.reading.get("channels")
        if in_memory:
            takes = None if chosen else len(card.preprocessing.mean)
            sources = find_inputs(
                stack.enter_context(as_files(items, takes, options.track + options.volume)), out
            )
        run = BatchRun(predictor, out, formats, options, chosen)
        done = run.over(sources)
    noun = "files" if any(source.is_video for source in sources) else "images"
    line = f"Wrote the predictions for {done} of {len(sources)} {noun} to {out}."
    if warned := run.warnings.count:
        where = "counts.csv says" if run.is_counted else "--format csv lists"
        line += f" {warned:,} of the results should not be trusted; {where} which, and why."
    if run.outputs.tally:
        line += f" {run.outputs.tally}"
    logger.log(logging.WARNING if warned else logging.INFO, "%s", line)
    return out
