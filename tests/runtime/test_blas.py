"""NumPy's threads are held back while a model predicts, and only then."""

from functools import partial

import pytest
import tiny
from stored.measures import STORED
from threadpoolctl import ThreadpoolController
from torch.nn.modules.module import register_module_forward_pre_hook

import maskwright


@pytest.mark.parametrize("way", ["model", "uncertainty"])
def test_numpy_has_one_thread_during_a_prediction_and_its_own_number_after(way, tmp_path):
    blas = ThreadpoolController().select(prefix="libscipy_openblas")
    if not (libraries := [each for each in blas.lib_controllers if "numpy" in each.filepath]):
        pytest.skip("NumPy has no OpenBLAS of its own")
    model, seen = maskwright.load(STORED / "format-1/semantic-fpn"), set()
    verb = partial(maskwright.predict, model, out=tmp_path, uncertainty=True)
    with blas.limit(limits=2):
        with register_module_forward_pre_hook(lambda *_: seen.add(libraries[0].num_threads)):
            (model.predict if way == "model" else verb)(tiny.scene(0).image)
        assert (seen, libraries[0].num_threads) == ({1}, 2)
