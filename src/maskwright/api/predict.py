"""`load` and `predict`."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.images import read_image
from maskwright.core.preprocessing import for_display
from maskwright.core.read_options import ReadOptions
from maskwright.inference.devices import choose_device
from maskwright.inference.inputs import find_inputs
from maskwright.inference.predictor import Predictor
from maskwright.inference.tasks import HANDLING
from maskwright.models.model_file import load_model

logger = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


def load(model: PathLike, *, device: str | None = None) -> Predictor:
    """Open a run folder or a model file, for `.predict(image)`."""
    return Predictor(*load_model(Path(model)), choose_device(device))


def predict(
    model: PathLike,
    inputs: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    min_score: float | None = None,
    device: str | None = None,
    channels: str | Sequence[int] | None = None,
) -> Path:
    """Write predictions and overlays for images and folders of them, and return `out`.

    Args:
        min_score: objects that score lower are left out. Default: the model's own, 0.5.
        channels: the channels to read. Default: those that the model was trained on.
    """
    if min_score is not None and not 0 <= min_score <= 1:
        raise MaskwrightError(f"--min-score must be from 0 to 1, not {min_score}.")
    out = Path(out)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    sources = find_inputs([Path(path) for path in paths], out)
    card, network = load_model(Path(model))
    chosen = ReadOptions(channels=channels).channel_numbers or card.reading.get("channels")
    predictor = Predictor(replace(card, reading={}), network, choose_device(device))
    handling, done = HANDLING[card.task], 0

    out.mkdir(parents=True, exist_ok=True)
    with handling.writer(out, card) as write:
        for source in events.track(sources, "Predicting", len(sources)):
            try:
                pixels = read_image(source.path, chosen)
                card.preprocessing.require_channels(pixels, str(source.path))
            except MaskwrightError as error:
                logger.warning("%s It is left out.", error)
                continue
            found = predictor.predict(pixels, min_score)
            write(source, (pixels.shape[1], pixels.shape[0]), found)
            picture = handling.draw(for_display(pixels), found, card.classes)
            picture.save(source.output(out / "overlays", ".jpg"), quality=92, subsampling=0)
            done += 1
    if not done:
        raise MaskwrightError("None of the images could be used, for the reasons above.")
    logger.info("Wrote the predictions for %d of %d images to %s.", done, len(sources), out)
    return out
