"""Joining slices into bodies, against drawn volumes and scikit-image."""

from contextlib import closing

import numpy as np
import pytest
from oracles.drawn_volumes import ellipsoids
from scipy import ndimage
from skimage.measure import label, regionprops

from maskwright.core.images.pixel_size import parse_pixel_size
from maskwright.core.labels.masks import Bitmap
from maskwright.inference.volumes.bodies import Volume
from maskwright.inference.volumes.outlines import Outlines, OutlineSpool


def outlines_of(ids, label=0):
    found = [(n, window) for n, window in enumerate(ndimage.find_objects(ids), 1) if window]
    masks = [Bitmap(ids[window] == n, window[1].start, window[0].start) for n, window in found]
    return Outlines(
        masks, np.full(len(masks), label), np.ones((len(masks), 1)), np.full(len(masks), 0.7)
    )


def joined(slices, are_regions=False, pixel_size="1x1x3um", shape=None):
    """Return the columns and the label stack. A slice may be `Outlines`, or None if it's absent."""
    size = (shape or slices[0].shape)[::-1]
    with closing(OutlineSpool()) as spool:
        volume = Volume(spool, 0, (*size, len(slices)), are_regions)
        for z, one in enumerate(slices):
            if one is not None:
                volume.add(z, one if isinstance(one, Outlines) else outlines_of(one))
        bodies = volume.finish(2)
        columns = bodies.sums.columns(["a", "b"], bodies.on_edge, parse_pixel_size(pixel_size))
        columns["is_speck"] = bodies.sums.specks()
        return columns, np.stack([*bodies.planes(size)])


def ball(radius=15, depth=3, shape=(14, 40, 40)):
    centre = np.array(shape) / 2 + 0.13
    points = (np.moveaxis(np.indices(shape), 0, -1) + 0.5 - centre) * (depth, 1, 1)
    return (np.linalg.norm(points, axis=-1) <= radius).astype(np.uint8)


@pytest.mark.parametrize(("depth", "seed"), [(2, 10), (3, 11), (4, 12)])
def test_ellipsoids_that_touch_stay_apart(depth, seed):
    ids, volumes = ellipsoids(np.random.default_rng(seed), 20, (120 // depth, 110, 110), depth)
    assert label(ids > 0, connectivity=1).max() < 15
    columns, stack = joined(ids, pixel_size=f"1x1x{depth}um")
    assert len(columns["volume"]) == 20
    own = [np.bincount(ids[stack == body]).argmax() - 1 for body in range(1, 21)]
    assert columns["volume_um3"] == pytest.approx(depth * volumes[own], rel=0.03)


def test_a_tiny_cap_between_two_ellipsoids_does_not_join_them():
    ids = ellipsoids(np.random.default_rng(103), 30, (40, 128, 128), 3)[0][:20]
    assert len(joined(ids)[0]["volume"]) == len(np.unique(ids)) - 1


def test_a_label_map_has_the_bodies_of_scikit_image():
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 70, 60)), (1.5, 3, 3))
    mask = field > field.std()
    columns, stack = joined([ndimage.label(plane)[0] for plane in mask], True, "2x3x5nm")
    truth = label(mask, connectivity=1)
    assert np.array_equal(stack, truth) and truth.max() > 10
    regions = regionprops(truth, spacing=(5, 3, 2))
    assert columns["volume_nm3"].tolist() == [region.area for region in regions]
    centroids = np.column_stack([columns[f"centroid_{axis}_nm"] for axis in "zyx"])
    assert centroids == pytest.approx(
        np.array([r.centroid for r in regions]) + np.array([2.5, 1.5, 1])
    )
    boxes = np.column_stack([columns[name] for name in ("z0", "y0", "x0", "z1", "y1", "x1")])
    assert boxes.tolist() == [list(region.bbox) for region in regions]
    on_edge = np.unique(np.pad(np.zeros_like(truth)[2:, 2:, 2:], 1, constant_values=1) * truth)[1:]
    assert np.array_equal(np.flatnonzero(columns["touches_edge"]) + 1, on_edge)


@pytest.mark.parametrize("depth", [1, 3, 5])
def test_a_ball_has_its_surface_in_oblong_voxels(depth):
    columns, _ = joined(ball(depth=depth, shape=(40 // depth, 40, 40)), True, f"1x1x{depth}um")
    assert columns["surface_um2"] == pytest.approx([4 * np.pi * 15**2], rel=0.03)


@pytest.mark.parametrize("are_regions", [False, True])
@pytest.mark.parametrize(("lost", "how"), [([3], 0), ([7], 0), ([6, 7], None)])
def test_a_body_goes_on_through_missed_and_absent_slices(lost, how, are_regions):
    whole = ball()
    slices = [(None if how is None else 0 * s) if z in lost else s for z, s in enumerate(whole)]
    columns, stack = joined(slices, are_regions)
    assert columns["volume"] == pytest.approx([whole.sum()], rel=0.03)
    assert stack.sum() == columns["volume"] and columns["filled_slices"] == len(lost)
    assert columns["mean_intensity_1"] == 1 and not columns["touches_edge"]


@pytest.mark.parametrize("are_regions", [False, True])
def test_balls_with_an_empty_slice_between_are_two(are_regions):
    one = ball(9)
    one = one[one.any((1, 2))]
    assert joined([*one, 0 * one[0], *one], are_regions)[0]["volume"].tolist() == [one.sum()] * 2


def test_a_slice_in_which_two_are_one_or_one_is_two_changes_no_body():
    ids = np.zeros((9, 20, 40), np.uint8)
    ids[1:8, 4:16, 4:20], ids[1:8, 4:16, 20:34] = 1, 2
    seen = ids.copy()
    seen[3], seen[5, 4:10, 4:20] = ids[3] > 0, 3
    assert np.array_equal(joined(seen)[1], ids)


def test_a_nucleus_and_its_cell_are_both_whole_and_a_slip_of_class_parts_nothing():
    cell, nucleus, slices = ball(), ball(7), []
    for z, planes in enumerate(zip(cell, nucleus, strict=True)):
        masks = [Bitmap(plane > 0).trimmed() for plane in planes if plane.any()]
        ones = np.ones(len(masks))
        slices.append(
            Outlines(masks, np.array([z == 3, 1], int)[: len(masks)], ones[:, None], ones)
        )
    columns, stack = joined(slices, shape=(40, 40))
    assert columns["volume"].tolist() == [cell.sum(), nucleus.sum()]
    assert columns["class"].tolist() == ["a", "b"] and np.array_equal(stack, cell + nucleus)


def test_a_doubtful_outline_in_one_slice_is_a_speck_unless_such_are_the_rule():
    ids = ball()
    ids[0, :3, :3] = ids[12:, :3, :3] = 2
    assert joined(ids)[0]["is_speck"].tolist() == [True, False, False]
    assert not joined(ids * (ids == 2))[0]["is_speck"].any()
