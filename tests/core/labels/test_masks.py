import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as oracle

from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap, Polygons, RunLengths

images = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40))


def pasted(bitmap, shape):
    part, full = bitmap.within(0, 0, shape[1], shape[0]), np.zeros(shape, bool)
    x0, y0, x1, y1 = part.box
    full[y0:y1, x0:x1] = part.pixels
    return full


@given(images)
def test_run_lengths_are_those_of_pycocotools(pixels):
    expected = oracle.encode(np.asfortranarray(pixels, np.uint8))
    runs = Bitmap(pixels).trimmed().run_lengths(*pixels.shape)
    assert runs.to_coco()["counts"] == expected["counts"].decode()
    assert runs.area == pixels.sum()
    assert np.array_equal(runs.to_array(), pixels)
    read = RunLengths.from_coco(expected).bitmap()
    assert np.array_equal(pasted(read, pixels.shape), pixels)
    assert read.box == read.trimmed().box


@given(st.integers(0, 1000))
def test_polygons_are_filled_as_by_pycocotools(seed):
    rings = tuple(np.random.default_rng(seed).integers(0, 240, (2, 5, 2)) / 4)
    code = oracle.merge(oracle.frPyObjects([ring.ravel().tolist() for ring in rings], 60, 60))
    differing = pasted(Polygons(rings).bitmap(), (60, 60)) != oracle.decode(code)
    assert differing.sum() <= 2  # an edge exactly through a pixel's centre rounds either way


@pytest.mark.parametrize("counts", [[3, 4], [9, -3], "", "o"])
def test_damaged_runs_are_refused(counts):
    with pytest.raises(ValueError, match="runs"):
        RunLengths.from_coco({"size": [2, 3], "counts": counts})


def test_instances_keep_their_columns_in_step():
    full = np.zeros((9, 9), bool)
    full[2:4, 5:8] = True
    both = Instances([[0, 0, 1, 1], [5, 2, 8, 4]], [3, 7], masks=[None, full], scores=[0.5, 0.25])
    second = both[both.labels == 7]
    assert (second.masks[0].box, second.scores.tolist()) == ((5, 2, 8, 4), [0.25])
    with pytest.raises(ValueError, match="1 boxes, but 2 labels"):
        Instances([[0, 0, 1, 1]], [0, 1])


@pytest.mark.parametrize(("x", "y", "iou"), [(5, 5, 1), (7, 5, 1 / 3), (3, 3, 1 / 7), (20, 6, 0)])
def test_the_iou_of_two_bitmaps(x, y, iou):
    first, second = Bitmap(np.ones((4, 4), bool), 5, 5), Bitmap(np.ones((4, 4), bool), x, y)
    assert first.iou(second) == second.iou(first) == pytest.approx(iou)
