"""`load`, and the `Model` that it returns."""

import copy
import os
import weakref
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from maskwright.api.prediction.predictions import PredictedInstances, PredictedLabelMap, Subject
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import Location
from maskwright.core.images import (
    ImageFile,
    ImageReader,
    Origin,
    from_array,
    from_pil,
    pick_channels,
)
from maskwright.core.images.arrays import Pixels
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.tasks import background_of
from maskwright.core.options.checking import Positive, Share, checked
from maskwright.core.results.verdicts import verdict_of
from maskwright.inference.adaptation.adapter import Adapted, Adapter
from maskwright.inference.adaptation.wording import WarningLog
from maskwright.inference.predictor import Predictor
from maskwright.inference.slides import predict_slide
from maskwright.inference.sources.source import Plane, Slide
from maskwright.models.model_file import ModelCard, load_model
from maskwright.runtime.blas import one_blas_thread
from maskwright.runtime.devices import choose_device

Picture = Location | Image.Image | Pixels
Prediction = PredictedInstances | PredictedLabelMap


class Model:
    """A trained model, as `load` returns it."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._channels = predictor.card.reading.get("channels")
        self._recent: deque[Any] = deque(maxlen=4)  # so that a result can still be drawn on them
        self._adapters: dict[tuple[float | None, str | None], Adapter] = {}
        self._warnings = WarningLog()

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
    def skeleton(self) -> Skeleton | None:
        """The names and edges of the keypoints, or None if the model finds none."""
        return self._predictor.card.skeleton

    @property
    def min_score(self) -> float:
        """The score below which `predict` leaves objects out, unless it is given another."""
        return self._predictor.card.min_score

    @overload
    def predict(
        self,
        image: Picture,
        min_score: float | None = None,
        *,
        scale: float | None = None,
        pixel_size: str | None = None,
    ) -> Prediction: ...
    @overload
    def predict(
        self,
        image: list[Picture],
        min_score: float | None = None,
        *,
        scale: float | None = None,
        pixel_size: str | None = None,
    ) -> list[Prediction]: ...
    @one_blas_thread()
    def predict(
        self,
        image: Any,
        min_score: float | None = None,
        *,
        scale: float | None = None,
        pixel_size: str | None = None,
    ) -> Any:
        """Predict an image's objects, best first, or its label map, in the image's own pixels.

        The result's `warning` says why it should not be trusted, and is otherwise empty.

        Args:
            image: a file, a PIL image, or an array of height x width (x channels), with all the
                channels that the training images had before any were picked. A list of images
                gives a list of results.
            min_score: objects that score lower are left out. Default: the model's own.
            scale: the objects are this many times as large as in training. Default: worked out.
            pixel_size: as "0.25um". It sets the scale if the training images stated theirs.
                Default: what the file states; "none" is none.
        """
        min_score = checked("min_score", min_score, Share | None)
        if is_several(image):
            return [
                self.predict(one, min_score, scale=scale, pixel_size=pixel_size) for one in image
            ]
        adapter = self._adapter_for(checked("scale", scale, Positive | None), pixel_size)
        if isinstance(image, str | os.PathLike):
            return self._on_file(adapter, Path(image), min_score)
        image = image if isinstance(image, Image.Image) else np.asarray(image)
        self._recent.append(image)
        card, held = self._predictor.card, weakref.ref(image)

        def again() -> Pixels | None:
            return None if (kept := held()) is None else pixels_of(kept, card)

        adapted = adapter.run(pixels := pixels_of(image, card), Origin(), "The image", min_score)
        subject = Subject(
            (pixels.shape[1], pixels.shape[0]), self.classes, again, skeleton=self.skeleton
        )
        return self._result(adapted.answer[0], adapted, subject, "the image")

    def _adapter_for(self, scale: float | None, pixel_size: str | None) -> Adapter:
        """Return the adapter for these options, made once, so that a group of like images is
        searched once."""
        if (key := (scale, pixel_size)) not in self._adapters:
            self._adapters[key] = Adapter(self._predictor, scale, pixel_size)
        return self._adapters[key]

    def _result(self, found: Any, adapted: Adapted[Any], subject: Subject, name: str) -> Prediction:
        self._warnings.add(name, adapted.warning)
        kind = PredictedInstances if isinstance(found, Instances) else PredictedLabelMap.of
        if self._predictor.card.verdict:
            is_map = isinstance(found, np.ndarray)
            defects = (found != background_of(self.classes)).any() if is_map else len(found)
            subject = replace(subject, verdict=verdict_of(bool(defects), adapted.warning))
        return kind(found, replace(subject, scale=adapted.scale, warning=adapted.warning))

    def _on_file(self, adapter: Adapter, path: Path, min_score: float | None) -> Prediction:
        adapted: Adapted[Any]
        with ImageReader(path, self._channels) as reader:
            if reader.axes:
                raise MaskwrightError(
                    f"{path} is a stack of {reader.plane_count} planes. Give them as a list of "
                    "arrays, or give the file to maskwright.predict."
                )
            if reader.is_slide:
                plane = Plane(Slide(reader), Slide(reader, self._channels), reader.origin())
                adapted = adapter.by_views(plane.seen, plane.origin, str(path))
                predictor = self._predictor
                parts = predict_slide(predictor, plane, min_score, adjustment=adapted.adjustment)
                found = predictor.handling.whole_slide(parts, reader.size, reader.name)
            else:
                adapted = adapter.run(reader.read(), reader.origin(), str(path), min_score)
                found = adapted.answer[0]
        subject = Subject(
            reader.size, self.classes, ImageFile(path, self._channels).read, skeleton=self.skeleton
        )
        return self._result(found, adapted, subject, str(path))


def is_several(images: Any) -> bool:
    """Whether this is a list of images, and not one image's rows as nested lists."""
    return isinstance(images, list | tuple) and not (images and isinstance(images[0], list | tuple))


def pixels_of(image: Any, card: ModelCard) -> Pixels:
    """Convert an array or a PIL image to pixels, with the channels that the model reads."""
    channels = card.reading.get("channels")
    if isinstance(image, Image.Image):
        pixels = from_pil(image)
    else:
        pixels = from_array(image, None if channels else len(card.preprocessing.mean))
    # With too few channels to pick from, they have been picked already.
    picks = channels and (pixels.shape[2] > max(channels) or pixels.shape[2] != len(channels))
    return pick_channels(pixels, channels if picks else None, "The image")


def load(model: Location, *, device: str | None = None, quick: bool = False) -> Model:
    """Open a run folder or a model file. `quick` leaves out the slow parts of an accurate one."""
    return Model(Predictor(*load_model(Path(model), quick=quick), choose_device(device)))


def predictor_of(model: Location | Model, device: str | None, quick: bool) -> Predictor:
    """Return a loaded model's predictor on the wanted device, or open the model at a path."""
    if not isinstance(model, Model):
        return load(model, device=device, quick=quick)._predictor
    if quick:
        raise MaskwrightError("This model is loaded already; give quick=True to `load`.")
    own = model._predictor
    if device is None or (chosen := choose_device(device)) == own.device:
        return own
    return Predictor(own.card, copy.deepcopy(own.network), chosen)  # The model stays where it is.
