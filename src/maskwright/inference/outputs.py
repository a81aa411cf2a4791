"""Writing predictions, an image at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from maskwright.core.instances import Instances
from maskwright.core.preprocessing import Size
from maskwright.datasets.formats.coco import CocoWriter
from maskwright.inference.inputs import Input
from maskwright.models.model_file import ModelCard

Write = Callable[[Input, Size, Any], None]


@contextmanager
def predictions_json(out: Path, card: ModelCard) -> Iterator[Write]:
    with CocoWriter(out / "predictions.json", card.classes, card.class_ids) as writer:

        def write(source: Input, size: Size, found: Instances) -> None:
            writer.add(source.name.as_posix(), size, found)

        yield write


@contextmanager
def label_map_files(out: Path, card: ModelCard) -> Iterator[Write]:
    ids = np.array(card.class_ids, np.uint8 if max(card.class_ids) < 256 else np.uint16)

    def write(source: Input, size: Size, labels: NDArray[np.int16]) -> None:
        Image.fromarray(ids[labels]).save(source.output(out / "labels", ".png"))

    yield write
