"""Train Mask R-CNN and its relatives on your own annotated images.

From arrays to masks and a table, where `ids` has a number for each object and 0 between:

    samples = [maskwright.Sample(image, ids) for image, ids in mine]
    with maskwright.show_progress():
        run = maskwright.train(samples, out="run", minutes=5)
    found = maskwright.load(run).predict(new_image)
    new_ids, table = found.to_label_image(), maskwright.measure(found, new_image)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from maskwright.api.datasets import check as check
    from maskwright.api.datasets import convert as convert
    from maskwright.api.datasets import read_dataset as read_dataset
    from maskwright.api.demo import demo as demo
    from maskwright.api.doctor import doctor as doctor
    from maskwright.api.evaluate import evaluate as evaluate
    from maskwright.api.interop import export as export
    from maskwright.api.interop import import_weights as import_weights
    from maskwright.api.prediction.measure import measure as measure
    from maskwright.api.prediction.model import load as load
    from maskwright.api.prediction.predict import predict as predict
    from maskwright.api.prediction.track import track as track
    from maskwright.api.train import train as train
    from maskwright.cli.display import show_progress as show_progress
    from maskwright.core.errors import MaskwrightError as MaskwrightError
    from maskwright.core.labels.instances import Instances as Instances
    from maskwright.core.labels.instances import Kind as Kind
    from maskwright.core.labels.keypoints import Skeleton as Skeleton
    from maskwright.core.labels.sample import Sample as Sample
    from maskwright.labelling.verb import label as label

# Imported on first use, so that `--help` and `check` never wait for torch.
_HOMES = {
    "Instances": "core.labels.instances",
    "Skeleton": "core.labels.keypoints",
    "Kind": "core.labels.instances",
    "MaskwrightError": "core.errors",
    "Sample": "core.labels.sample",
    "check": "api.datasets",
    "convert": "api.datasets",
    "demo": "api.demo",
    "doctor": "api.doctor",
    "evaluate": "api.evaluate",
    "export": "api.interop",
    "import_weights": "api.interop",
    "label": "labelling.verb",
    "load": "api.prediction.model",
    "measure": "api.prediction.measure",
    "predict": "api.prediction.predict",
    "read_dataset": "api.datasets",
    "show_progress": "cli.display",
    "track": "api.prediction.track",
    "train": "api.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module(f"{__name__}.ops")
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
