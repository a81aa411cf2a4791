"""NumPy's threads are held back while a model predicts, and only then."""

from contextlib import ExitStack
from functools import partial

import pytest
import tiny
from stored.measures import STORED
from threadpoolctl import ThreadpoolController
from torch.nn.modules.module import register_module_forward_pre_hook

import maskwright
from maskwright.runtime.blas import one_blas_thread


@pytest.fixture
def blas():
    """NumPy's own OpenBLAS, set to two threads."""
    found = ThreadpoolController().select(prefix="libscipy_openblas")
    if not (libraries := [each for each in found.lib_controllers if "numpy" in each.filepath]):
        pytest.skip("NumPy has no OpenBLAS of its own")
    with found.limit(limits=2):
        yield libraries[0]


@pytest.mark.parametrize("way", ["model", "uncertainty"])
def test_numpy_has_one_thread_during_a_prediction_and_its_own_number_after(way, blas, tmp_path):
    model, seen = maskwright.load(STORED / "format-1/semantic-fpn"), set()
    verb = partial(maskwright.predict, model, out=tmp_path, uncertainty=True)
    with register_module_forward_pre_hook(lambda *_: seen.add(blas.num_threads)):
        (model.predict if way == "model" else verb)(tiny.scene(0).image)
    assert (seen, blas.num_threads) == ({1}, 2)


def test_of_two_overlapping_predictions_the_later_to_end_lifts_the_limit(blas):
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(one_blas_thread())
        second.enter_context(one_blas_thread())
        first.close()
        assert blas.num_threads == 1
    assert blas.num_threads == 2
