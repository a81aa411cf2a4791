"""Outlines that mean more than their points say: ImageJ's, Cellpose's and Supervisely's."""

import numpy as np
import pytest
import roifile
import tifffile
from PIL import Image, ImageOps
from skimage import draw

from maskwright import check, read_dataset
from maskwright.core.labels.masks import as_run_lengths

from .. import scenes as s
from ..layouts import found, id_map, refusal

ELL = s.Thing("object", (3, 4, 27, 30), "ell")


def masks_of(data, index=0, **options):
    sample = read_dataset(data, **options)[index]
    return [as_run_lengths(m, *sample.size[::-1]).to_array() for m in sample.instances.masks]


def roi_of(points, **fields):
    roi = roifile.ImagejRoi.frompoints(np.array(points), name="0001-0001")
    vars(roi).update(fields)
    return roi


def spline(*values):
    return roi_of(np.reshape(values, (-1, 2)), options=roifile.ROI_OPTIONS.SPLINE_FIT)


def rounded(diameter):
    box = {"left": 10, "top": 10, "right": 100, "bottom": 70}
    return roifile.ImagejRoi(roitype=roifile.ROI_TYPE.RECT, rounded_rect_arc_size=diameter, **box)


# The areas and the bounds are those of the pixels that ImageJ 1.53t fills.
@pytest.mark.parametrize(
    ("roi", "area", "box"),
    [
        (spline(30, 30, 90, 36, 60, 70), 2351, (28, 22, 92, 70)),
        (spline(20, 48, 60, 14, 110, 40, 64, 80), 4553, (20, 14, 110, 80)),
        (spline(20, 20, 30, 18, 100, 24, 104, 70, 60, 50, 24, 76), 3968, (17, 15, 111, 76)),
        (rounded(20), 5316, (10, 10, 100, 70)),
        (rounded(70), 4500, (10, 10, 100, 70)),
        (rounded(200), 4248, (10, 10, 100, 70)),
    ],
    ids=range(6),
)
def test_splines_and_rounded_rectangles_are_as_imagej_fills_them(roi, area, box, tmp_path):
    s.write_images(tmp_path, [s.Scene("a.png", [], 128, 96)])
    roi.tofile(tmp_path / "a.roi")
    bitmap = read_dataset(tmp_path)[0].instances.masks[0].bitmap()
    assert (bitmap.area, bitmap.box) == (pytest.approx(area, rel=0.01), pytest.approx(box, abs=1))


def test_an_option_that_imagej_does_not_have_is_refused(tmp_path):
    s.write_images(tmp_path, [s.Scene("a.png", [])])
    roi_of(ELL.outline(), options=roifile.ROI_OPTIONS(1 << 14)).tofile(tmp_path / "a.roi")
    assert "options (such as 16384)" in refusal(tmp_path)


@pytest.mark.parametrize("radius", [3, 5, 15])
def test_cellposes_rois_run_through_the_pixels_of_the_border(radius, tmp_path):
    points = np.unique(np.transpose(draw.circle_perimeter(0, 0, radius)), axis=0)
    points = points[np.argsort(np.arctan2(*points.T))] + (30, 24)
    cell = np.zeros((48, 64), bool)
    for x, y in points:
        cell[y, min(x, 60 - x) : max(x, 60 - x) + 1] = True
    s.write_images(tmp_path, [s.Scene("a.png", [])])
    roi_of(points).tofile(tmp_path / "a_rois.zip")
    assert np.array_equal(masks_of(tmp_path), [cell])


def test_a_slow_stroke_in_imagej_runs_between_pixels(tmp_path):
    points = [(10, 10), (11, 10), (12, 10), (12, 11), (12, 12), (11, 12), (10, 12), (10, 11)]
    s.write_images(tmp_path, [s.Scene("a.png", [])])
    roi_of(points, right=12, bottom=12).tofile(tmp_path / "a.roi")
    assert masks_of(tmp_path)[0].sum() == 4


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["imagej", "cellpose"])
def test_imagej_and_cellpose_see_pixels_as_they_are_stored(format, orientation, tmp_path):
    stored = id_map(s.Scene("", [ELL]))
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[(274, "H", 1, orientation)])
    roi_of(ELL.outline()).tofile(tmp_path / "a.roi")
    np.save(tmp_path / "a_seg.npy", {"masks": stored})
    (picture := Image.fromarray(stored)).getexif()[274] = orientation
    upright = np.asarray(ImageOps.exif_transpose(picture)) > 0
    assert np.array_equal(masks_of(tmp_path, format=format), [upright])


@pytest.mark.parametrize(
    ("name", "options"),
    [("AVG_film", {}), ("well1_maxproj", {}), ("film", {"ignore_fields": "position"})],
)
def test_rois_of_several_planes_lie_on_their_projection(name, options, tmp_path):
    s.write_images(tmp_path, scenes := s.scenes_of(f"{name}.tif"))
    rois = [roi_of(t.outline(), position=41 + at) for at, t in enumerate(scenes[0].things)]
    roifile.roiwrite(tmp_path / f"{name}.zip", rois, name=["1", "2"])
    assert len(masks_of(tmp_path, **options)) == 2


def test_an_rois_name_can_give_its_plane(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 48, 64), np.uint8))
    roi_of(ELL.outline(), name="0003-0017-0015").tofile(tmp_path / "a.zip")
    assert [sample.origin.plane for sample in read_dataset(tmp_path)] == [2]


def test_cellposes_upsampled_masks_are_brought_back(tmp_path):
    s.write_images(tmp_path, scenes := s.scenes_of("a.png", shape="ell"))
    saved = {"masks": np.kron(id_map(scenes[0]), np.ones((3, 3), np.uint16)), "ratio": 3.0}
    np.save(tmp_path / "a_seg.npy", saved | {"restore": "upsample_cyto3"})
    assert np.array_equal(masks_of(tmp_path), [t.mask(64, 48) for t in scenes[0].things])
    np.save(tmp_path / "a_seg.npy", saved | {"restore": None})
    assert "not the size of its image" in refusal(tmp_path)


def test_cellposes_masks_of_a_stack(tmp_path):
    masks = np.stack([id_map(scene) for scene in s.scenes_of(*"abcde", shape="ell")])
    tifffile.imwrite(tmp_path / "a.tif", masks * 99, imagej=True, metadata={"axes": "ZYX"})
    np.save(tmp_path / "a_seg.npy", {"masks": masks})
    dataset = read_dataset(tmp_path)
    assert np.array_equal([x.instances.to_label_image((48, 64)) for x in dataset], masks)
    assert np.array_equal([x.read_image()[..., 0] for x in dataset], masks * 99)
    np.save(tmp_path / "a_seg.npy", {"masks": masks[:2]})
    assert "2 planes" in refusal(tmp_path)


def test_superviselys_bound_figures_are_one_object_and_tags_are_named(tmp_path):
    def figure(shape, *exterior):
        points = {"exterior": exterior, "interior": []}
        return {"classTitle": "a", "geometryType": shape, "points": points, "instance": "k"}

    figures = [figure("polygon", [x, 0], [x + 9, 0], [x + 9, 9], [x, 9]) for x in (0, 20)]
    figures += [figure("rectangle", [0, 0], [29, 9]) | {"tags": [{"name": "worn"}]}]
    s.write_images(tmp_path / "img", [s.Scene("a.png", [])])
    s.write_json(tmp_path / "ann/a.png.json", {"objects": figures})
    assert [mask.sum() for mask in masks_of(tmp_path)] == [200]
    assert "worn" in found(check(tmp_path), "unread_field")[0]
