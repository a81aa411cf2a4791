"""`load`, and the `Model` that it returns."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.images import from_pil, read_image
from maskwright.core.instances import Instances
from maskwright.core.preprocessing import Pixels
from maskwright.inference.predictor import Predictor
from maskwright.models.model_file import load_model
from maskwright.runtime.devices import choose_device


class Model:
    """A trained model, as `load` returns it."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def __repr__(self) -> str:
        kind = self._predictor.card.architecture.model
        return f"Model({kind} on {self._predictor.device}, classes {self.classes})"

    @property
    def classes(self) -> list[str]:
        """The class names. Predicted labels are positions in this list."""
        return list(self._predictor.card.classes)

    @property
    def class_ids(self) -> list[int]:
        """The training set's own number for each class."""
        return list(self._predictor.card.class_ids)

    @property
    def min_score(self) -> float:
        """The score below which `predict` leaves objects out, unless it is given another."""
        return self._predictor.card.min_score

    def predict(
        self, image: Location | Image.Image | Pixels, min_score: float | None = None
    ) -> Instances | NDArray[np.int16]:
        """The image's objects, best first, or its label map; in the image's own pixels.

        Args:
            image: a file, a PIL image, or an array of height x width (x channels), with all the
                channels that the training images had before any were picked.
            min_score: objects that score lower are left out. Default: the model's own.
        """
        channels = self._predictor.card.reading.get("channels")
        if isinstance(image, str | os.PathLike):
            return self._predictor.run(read_image(Path(image), channels), min_score, str(image))
        pixels = from_pil(image) if isinstance(image, Image.Image) else np.atleast_3d(image)
        if pixels.ndim != 3 or not pixels.size or pixels.dtype.kind not in "buif":
            raise MaskwrightError(
                "Give one image at a time: a file, a PIL image, or numbers as height x width x "
                f"channels. This is {pixels.dtype.name} of shape {pixels.shape}."
            )
        takes = len(self._predictor.card.preprocessing.mean)
        if not channels and pixels.shape[0] == takes and pixels.shape[2] > max(takes, 4):
            raise MaskwrightError(
                f"The image is {pixels.shape}, but it must be height x width x channels. "
                "Put the channels last, as np.moveaxis(image, 0, -1) does."
            )
        if pixels.dtype.kind == "f":
            pixels = pixels.astype(np.float32, copy=False)
        if channels and pixels.shape[2] > max(channels):
            pixels = pixels[..., channels]
        return self._predictor.run(pixels, min_score)


def load(model: Location, *, device: str | None = None) -> Model:
    """Open a run folder or a model file."""
    return Model(Predictor(*load_model(Path(model)), choose_device(device)))
