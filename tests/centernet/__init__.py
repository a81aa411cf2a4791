"""A toy CenterNet (Zhou et al., 2019): a model family that is no R-CNN, written as
`families/__init__.py` describes. It holds the general code to that description."""

from contextlib import contextmanager
from unittest import mock

from maskwright.core.options.checking import one_of
from maskwright.core.options.model_table import MODELS, ModelSpec
from maskwright.core.options.train_options import TrainOptions


@contextmanager
def registered():
    """Add its line to the model table, and so to the values of `--model`."""
    option = TrainOptions.__dataclass_fields__["model"]
    with (
        mock.patch.dict(MODELS, centernet=ModelSpec("boxes", __name__)),
        mock.patch.object(option, "type", one_of(MODELS) | None),
    ):
        yield
