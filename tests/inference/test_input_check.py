import numpy as np
import pytest

from maskwright.core.preprocessing import Preprocessing
from maskwright.inference.input_check import InputCheck


@pytest.mark.parametrize(
    ("scaling", "side", "warnings"),
    [({"image_size": 320}, 5000, 1), ({"image_size": 320}, 1200, 0), ({"scale": 1.25}, 5000, 0)],
)
def test_a_mosaic_that_is_shrunk_to_one_training_image_is_named_once(
    caplog, scaling, side, warnings
):
    check = InputCheck(Preprocessing(typical_side=256, ranges={"uint8": [[0], [255]]}, **scaling))
    for name in ("mosaic.png", "second.png"):
        check(np.zeros((8, side, 3), np.uint8), name)
    assert [message.split()[0] for message in caplog.messages] == ["mosaic.png"] * warnings
