"""`maskwright.measure` against scikit-image on whole label images."""

import numpy as np
import pytest
from scipy import ndimage, special
from skimage import draw
from skimage.measure import label, regionprops

import maskwright
from maskwright import Instances, MaskwrightError
from maskwright.core.labels.masks import Bitmap
from maskwright.measurement import blocks, regions
from maskwright.measurement.measurer import Measurer

NAMES = {
    "area": "area",
    "perimeter": "perimeter",
    "equivalent_diameter": "equivalent_diameter_area",
    "major_axis": "axis_major_length",
    "minor_axis": "axis_minor_length",
    "max_feret": "feret_diameter_max",
    "eccentricity": "eccentricity",
    "solidity": "solidity",
}


def objects(masks, **columns):
    bitmaps = [Bitmap(mask).trimmed() for mask in masks]
    return Instances([bitmap.box for bitmap in bitmaps], masks=bitmaps, **columns)


def assert_like_skimage(table, ids, image):
    expected = regionprops(ids, image)
    rows = np.flatnonzero(table["area"])
    assert [row + 1 for row in rows] == [region.label for region in expected]
    for row, region in zip(rows, expected, strict=True):
        y0, x0, y1, x1 = region.bbox
        wanted = {ours: getattr(region, theirs) for ours, theirs in NAMES.items()}
        wanted["centroid_y"], wanted["centroid_x"] = np.add(region.centroid, 0.5)
        wanted["touches_edge"] = min(x0, y0, ids.shape[0] - y1, ids.shape[1] - x1) == 0
        wanted |= {f"mean_intensity_{n}": v for n, v in enumerate(region.intensity_mean, 1)}
        assert {name: table[name][row] for name in wanted} == pytest.approx(wanted, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_specks_rings_and_scraps_measure_as_their_label_image_does(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 65536, (530, 40, 2), np.uint16)
    masks = np.zeros((30, 530, 40), bool)
    for mask in masks:
        (y, x), (height, width) = rng.integers((470, 0), (530, 40)), rng.integers(1, 25, 2)
        part = mask[y : y + height, x : x + width]
        part[:] = rng.random(part.shape) < rng.choice([0.03, 0.5, 0.95, 1])
        part[0, 0] = True
    scores = rng.random(len(masks))
    ids = np.zeros(image.shape[:2], int)
    for row in np.argsort(scores):
        ids[masks[row]] = row + 1
    table = maskwright.measure(objects(masks, scores=scores), image)
    assert_like_skimage(table, ids, image)
    assert np.array_equal(table["area"] + table["overlap_area"], masks.sum((1, 2)))


@pytest.mark.parametrize("sides", [(0.25, 0.25), (0.25, 0.5), (1.5, 0.5)])
@pytest.mark.parametrize("degrees", [0, 35, 90])
def test_an_ellipse_keeps_its_real_measures_whatever_the_pixels(sides, degrees):
    a, b = 60 * max(sides), 30 * max(sides)
    y, x = (np.mgrid[:420, :420] - 210.2) * np.array(sides)[::-1, None, None]
    turned = (x + 1j * y) * np.exp(1j * np.radians(degrees))
    mask = (turned.real / a) ** 2 + (turned.imag / b) ** 2 < 1
    table = maskwright.measure(objects([mask]), mask, pixel_size="{}x{}um".format(*sides))
    real = {"area_um2": np.pi * a * b, "equivalent_diameter_um": 2 * (a * b) ** 0.5}
    real |= {"major_axis_um": 2 * a, "minor_axis_um": 2 * b, "max_feret_um": 2 * a}
    real["eccentricity" + "_um" * (sides[0] != sides[1])] = 0.75**0.5
    assert {name: table[name][0] for name in real} == pytest.approx(real, rel=0.015)
    # scikit-image's own perimeter is a chain code's: some 5% too long, and 8% at worst.
    assert 1.02 < table["perimeter_um"][0] / (4 * a * special.ellipe(0.75)) < 1.08
    theirs = regionprops(mask.astype(int), spacing=sides[::-1])[0]
    assert table["max_feret_um"][0] == pytest.approx(theirs.feret_diameter_max)


@pytest.mark.parametrize("seed", range(3))
def test_regions_are_the_components_with_their_classes_areas(seed, monkeypatch):
    monkeypatch.setattr(regions, "_STRIP_WIDTH", 7)
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, (31, 45), p=(0.2, 0.62, 0.18))
    image = rng.random((31, 45, 3), np.float32).astype(float)
    table = maskwright.measure(labels, image, "2mm", classes="nucleus,background,cell")
    ids = label(labels != 1)
    assert_like_skimage(table, ids, image)
    for name, value in ("nucleus", 0), ("cell", 2):
        areas = ndimage.sum_labels(labels == value, ids, table["region"])
        assert np.array_equal(table[f"area_{name}"], areas)
        assert np.array_equal(table[f"area_{name}_mm2"], 4 * areas)
    assert np.array_equal(table["class"] == "cell", table["area_cell"] > table["area_nucleus"])


def test_a_region_too_large_to_decode_has_the_same_sums_and_no_shape(monkeypatch):
    labels = np.zeros((90, 120), np.int16)
    labels[draw.ellipse(45, 60, 40, 55, rotation=0.2)] = 1
    labels[30:60, 30:80] = 0
    image = np.random.default_rng(0).random(labels.shape, np.float32)
    whole = maskwright.measure(labels, image)
    for name, value in {"LARGEST_WHOLE_MASK": 999, "_STRIP_WIDTH": 16, "_BLOCK_HEIGHT": 8}.items():
        monkeypatch.setattr(blocks, name, value)
    in_blocks = maskwright.measure(labels, image)
    for name in ("area", "centroid_x", "centroid_y", "mean_intensity_1"):
        assert in_blocks[name] == pytest.approx(whole[name])
    assert np.isnan(in_blocks["perimeter"]).all()


def test_what_is_left_out_owns_no_pixel():
    masks = np.zeros((4, 20, 20), bool)
    masks[0, :5, 2:6] = masks[1, 3:9, 3:9] = masks[2, 12:14, 12:14] = masks[3, 12:17, 12:17] = True
    found = objects(masks, scores=[0.9, 0.8, 0.7, 0.6])

    def areas(**options):
        return maskwright.measure(found, masks[0], "500nm", **options)["area"].tolist()

    assert areas() == [20, 30, 4, 21]
    assert areas(exclude_edges=True) == [36, 4, 21]
    assert areas(min_area=20) == areas(min_area="5um2") == [20, 30, 25]


def test_batches_share_their_numbering_and_their_pixels():
    measurer, square = Measurer(np.zeros((9, 9, 1)), ["a"]), np.ones((4, 4), bool)
    for number, corner, area in (1, 0, 16), (2, 2, 12):
        bitmap = Bitmap(square, corner, corner)
        _, table = measurer.objects(Instances([bitmap.box], masks=[bitmap]))
        assert (table.columns["object"], table.columns["area"]) == ([number], [area])


def test_boxes_have_an_area_and_an_intensity_but_no_shape():
    image = np.arange(48, dtype=np.uint8).reshape(6, 8)
    table = maskwright.measure(Instances([[1, 1, 4, 3], [5, 2, 8, 5]]), image)
    assert table["area"].tolist() == [6, 9] and table["touches_edge"].tolist() == [False, True]
    assert table["mean_intensity_1"].tolist() == [image[1:3, 1:4].mean(), image[2:5, 5:].mean()]
    assert np.isnan(table["solidity"]).all()


@pytest.mark.parametrize("nothing", [Instances(masks=[]), np.zeros((5, 5), int)])
def test_nothing_found_has_columns_with_no_rows(nothing):
    table = maskwright.measure(nothing, np.zeros((5, 5)), "1m")
    assert "area_m2" in table and {len(column) for column in table.values()} == {0}


def test_the_results_of_another_image_are_refused():
    runs = Bitmap(np.ones((2, 2), bool)).run_lengths(8, 9)
    for found in Instances([[0, 0, 2, 2]], masks=[runs]), np.zeros((8, 9), int):
        with pytest.raises(MaskwrightError, match="the results are for"):
            maskwright.measure(found, np.zeros((9, 8)))


def cell_with_nucleus_and_a_neighbour():
    masks = np.zeros((3, 20, 30), bool)
    masks[0, 2:12, 2:12] = masks[1, 5:8, 5:9] = masks[2, 2:7, 12:18] = True
    return Instances(masks=list(masks), labels=[0, 1, 0], scores=[0.9, 0.8, 0.7])


def test_a_cell_and_the_nucleus_in_it_are_both_measured_whole():
    found = cell_with_nucleus_and_a_neighbour()
    assert maskwright.measure(found, np.zeros((20, 30)))["area"].tolist() == [100, 12, 30]
    assert np.bincount(found.to_label_image().ravel())[1:].tolist() == [88, 12, 30]


@pytest.mark.parametrize("classes", [None, ["cell", "nucleus", "debris", "other"]])
def test_a_result_s_label_image_is_measured_as_its_objects(classes):
    ids, image = cell_with_nucleus_and_a_neighbour().to_label_image(), np.zeros((20, 30))
    table = maskwright.measure(ids, image, classes=classes, min_area=20)
    assert table["object"].tolist() == [1, 3] and table["area"].tolist() == [88, 30]
    table = maskwright.measure(ids, image, classes=classes)
    assert table["class"].tolist() == (["cell", "nucleus", "cell"] if classes else [0, 1, 0])
    assert table["score"] == pytest.approx([0.9, 0.8, 0.7])


def test_one_object_in_two_pieces_stays_one_in_its_label_image():
    ids = Instances(masks=[np.array([[1, 0, 1]])]).to_label_image()
    assert maskwright.measure(ids.copy(), np.zeros((1, 3)))["area"].tolist() == [2]


def test_an_array_of_one_s_own_holds_objects_unless_its_values_recur():
    ids, image = np.array([[7, 7, 70_000, 0, 3]], np.uint32), np.zeros((1, 5))
    table = maskwright.measure(ids, image)
    assert (table["object"].tolist(), table["area"].tolist()) == ([3, 7, 70_000], [1, 2, 1])
    assert maskwright.measure(np.array([[1, 2, 0, 1, 2]]), image)["area"].tolist() == [2, 2]
