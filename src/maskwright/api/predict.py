"""`predict`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location, as_paths
from maskwright.core.read_options import ReadOptions
from maskwright.inference.batch_run import BatchRun, writing
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.inputs import find_inputs
from maskwright.inference.writers.registry import Style
from maskwright.inference.writers.result import Job
from maskwright.models.model_file import load_model
from maskwright.runtime.devices import choose_device

logger = logging.getLogger(__name__)


def predict(
    model: Location,
    inputs: Location | Sequence[Location],
    *,
    out: Location,
    min_score: float | None = None,
    format: str | Sequence[str] = (),
    style: Style = "overlay",
    device: str | None = None,
    channels: str | Sequence[int] | None = None,
) -> Path:
    """Write predictions and pictures for images, videos and folders of them, and return `out`.

    Args:
        min_score: objects that score lower are left out. Default: the model's own.
        format: what to write besides: any of coco, voc, yolo, labelme, instance-png, label-maps,
            kaggle and csv, as a list or with commas between.
        style: the pictures: overlay draws the results, and splash keeps colour only inside them.
        channels: the channels to read. Default: those that the model was trained on.
    """
    if min_score is not None and not 0 <= min_score <= 1:
        raise MaskwrightError(f"--min-score must be from 0 to 1, not {min_score}.")
    if style not in get_args(Style):
        raise MaskwrightError(f"--style is {' or '.join(get_args(Style))}, not {style!r}.")
    formats = format.replace(",", " ").split() if isinstance(format, str) else format
    out = Path(out)
    sources = find_inputs(as_paths(inputs), out)
    card, network = load_model(Path(model))
    chosen = ReadOptions(channels=channels).channel_numbers or card.reading.get("channels")
    predictor = Predictor(card, network, choose_device(device))

    job = Job(out, card, has_videos=any(source.is_video for source in sources))
    noun = "files" if job.has_videos else "images"
    with writing(job, formats) as write:
        done = BatchRun(predictor, write, out, style, min_score, chosen).over(sources)
        if not done:
            raise MaskwrightError(f"None of the {noun} could be used, for the reasons above.")
    logger.info("Wrote the predictions for %d of %d %s to %s.", done, len(sources), noun, out)
    return out
