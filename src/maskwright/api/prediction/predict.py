"""The `predict` verb: results, measurements and pictures for files and folders."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from maskwright.api.prediction.arrays import as_files, as_list
from maskwright.api.prediction.model import Model, Picture, predictor_of
from maskwright.api.prediction.processes import Torchrun, sharing_threads, started
from maskwright.api.prediction.wording import TO_GO_ON, closing, next_step, opening, series_lines
from maskwright.core.errors import WriteError
from maskwright.core.files import Location, as_paths
from maskwright.core.options.checking import Count, checked
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.results.file_names import CTC
from maskwright.inference.options import PredictOptions, Style
from maskwright.inference.pipeline.batch_run import BatchRun, Summon
from maskwright.inference.sources.inputs import Input, find_inputs
from maskwright.models.model_file import MODEL_FILE, save_model
from maskwright.runtime.devices import current_device, devices_for
from maskwright.runtime.process import borrowing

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
    resume: bool = False,
    devices: int | None = None,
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
        style: the pictures: overlay draws the results, splash keeps colour only inside them, and
            none writes no pictures.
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
        resume: go on with the run in `out`: skip what is done, and take in new and changed files.
        devices: share the work among so many GPUs, or CPU processes. Under torchrun, its
            processes share it.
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
    out, torchrun = Path(out), Torchrun.joined()
    processes = torchrun.size if torchrun else checked("devices", devices, Count | None) or 1
    with ExitStack() as stack:
        if torchrun:
            stack.enter_context(torchrun.leading(out))
            device, resume = torchrun.device(device), resume or torchrun.restarts > 0
        elif processes > 1:
            own = str(predictor_of(model, None, False).device) if isinstance(model, Model) else None
            device = str((every := devices_for(device or own, processes))[0])
            stack.enter_context(sharing_threads(processes))
        # Paths are looked up first, so that a mistyped one need not wait for the model.
        items = as_list(inputs)
        in_memory = any(not isinstance(item, str | os.PathLike) for item in items)
        paths = [] if in_memory else as_paths(items)
        sources = [] if in_memory else find_inputs(paths, out)
        predictor = predictor_of(model, device, options.quick)
        stack.enter_context(current_device(predictor.device))
        card = predictor.card
        chosen = ReadOptions(channels=channels).channel_numbers or card.reading.get("channels")
        if in_memory:
            takes = None if chosen else len(card.preprocessing.mean)
            paths = stack.enter_context(as_files(items, takes, options.track + options.volume))
            sources = find_inputs(paths, out)
        new_run = partial(BatchRun, predictor, out, formats, options, chosen, resume=resume)
        summon: Summon | None = None
        if torchrun:
            if not (role := _role_in(torchrun, new_run, sources)):
                return out
            run, summon = role
        elif processes > 1:
            request = {
                "model": os.fspath(stack.enter_context(_as_file(model))),
                "inputs": [*map(str, paths)],
                "out": str(out),
                "formats": [*formats],
                "options": asdict(options),
                "channels": chosen and [*chosen],
            }
            run, summon = new_run(), partial(started, request, every)
        else:
            run = new_run()
        logger.info("%s", opening(predictor, sources, processes if summon else 1))
        try:
            done = run.over(sources, summon)
        except (KeyboardInterrupt, WriteError):
            if run.has_begun:
                logger.info(TO_GO_ON)
            raise
    for line in series_lines(run.outputs.job.findings):
        logger.info("%s", line)
    level = logging.WARNING if run.warnings.count else logging.INFO
    logger.log(level, "%s", closing(run, sources, done, out))
    logger.info("%s", next_step(run, out))
    return out


def _role_in(
    torchrun: Torchrun, new_run: Callable[[], BatchRun], inputs: Sequence[Input]
) -> tuple[BatchRun, Summon | None] | None:
    """Return the run that this rank is to write, or else help rank 0 to the end and return None.

    A rank writes if it is rank 0, if it has a folder of its own, or if the writer has died.
    """
    run = new_run()
    assert run.journal
    if not torchrun.rank:
        return run, torchrun.summon
    if not (shared := torchrun.run_to_join(run.journal)):
        return run, None
    with borrowing(log_levels={"maskwright": logging.ERROR}):  # Rank 0 says it all.
        if not run.assist(inputs, shared):
            return None
    logger.warning("The process that wrote the results has died. This one takes its place.")
    run = new_run()
    assert run.journal
    run.journal.run = shared
    return run, torchrun.summon


@contextmanager
def _as_file(model: Location | Model) -> Iterator[Location]:
    """Yield a path from which other processes can load the model."""
    if not isinstance(model, Model):
        yield model
        return
    with TemporaryDirectory(prefix="maskwright-") as scratch:
        own = predictor_of(model, None, False)
        save_model(Path(scratch, MODEL_FILE), own.card, own.network)
        yield scratch
