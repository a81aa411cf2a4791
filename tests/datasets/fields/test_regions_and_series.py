"""What is ignored around QuPath's regions and in Cityscapes; QuPath's nuclei and its series."""

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image
from skimage import draw

from maskwright import Kind, check, read_dataset
from maskwright.datasets.formats.microscopy import qupath

from .. import scenes as s
from ..layouts import found, refusal


def polygon(points, **more):
    return {"type": "Polygon", "coordinates": [[*points, points[0]]]} | more


def square(x, y, side=4, **more):
    return polygon(s.Thing("", (x, y, x + side, y + side)).outline(), **more)


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def times_ignored(sample):
    """How many of the boxes that training ignores cover each pixel."""
    objects, times = sample.instances, np.zeros(sample.size[::-1], int)
    for x0, y0, x1, y1 in objects.boxes[objects.kinds == Kind.DONT_CARE].astype(int):
        times[y0:y1, x0:x1] += 1
    return times


@pytest.mark.parametrize(
    "regions",
    [
        [[(0, 0), (640, 0), (0, 480)]],
        [[(50, 50), (400, 60), (90, 400)], [(420, 90), (600, 450), (130, 420)]],
    ],
)
def test_all_outside_a_regions_outline_is_ignored(regions, tmp_path):
    s.write_images(tmp_path, [s.Scene("a.png", [], 640, 480)])
    features = [feature(polygon(r), classification={"name": "Region*"}) for r in regions]
    s.write_json(tmp_path / "a.geojson", [*features, feature(square(100, 100), objectType="cell")])
    inside = np.any([draw.polygon2mask((480, 640), np.fliplr(r) - 0.5) for r in regions], 0)
    times = times_ignored(read_dataset(tmp_path)[0])
    assert (times > 1).mean() < 0.002
    assert (times[~inside] == 0).mean() < 0.005
    assert (times[inside] > 0).mean() < 0.06


def test_cityscapes_void_is_ignored_and_its_frame_hides_nothing(tmp_path):
    ids = np.full((256, 512), 2, np.uint16)
    ids[3:-3, 3:-3], ids[100:140, 60:120] = 7, 26_000
    ids[draw.ellipse(256, 256, 50, 200, ids.shape)] = 1
    s.write_images(tmp_path / "leftImg8bit/train", [s.Scene("a_leftImg8bit.png", [], 512, 256)])
    s.write_image(tmp_path / "gtFine/train/a_gtFine_instanceIds.png", Image.fromarray(ids))
    [sample] = read_dataset(tmp_path)
    objects, times = sample.instances, times_ignored(sample)
    void = objects[objects.kinds == Kind.DONT_CARE]
    assert sum(mask.bitmap().area for mask in void.masks) == (ids < 7).sum()
    assert (times[ids < 7] == 1).all() and times[ids >= 7].mean() < 0.03
    assert objects.boxes[objects.kinds == Kind.NORMAL].tolist() == [[60, 100, 120, 140]]


@pytest.mark.parametrize("streamed", [False, True])
def test_cells_or_their_nuclei(streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(qupath, "STREAMED_BYTES", 0 if streamed else 1 << 20)
    s.write_images(tmp_path, [s.Scene("a.png", [])])
    cell = feature(square(10, 10, 14), objectType="cell") | {"nucleusGeometry": square(15, 15)}
    s.write_json(tmp_path / "a.geojson", {"type": "FeatureCollection", "features": [cell]})
    [warning] = check(tmp_path).findings
    assert "nucleusGeometry" in str(warning) and "--cells-as nuclei" in str(warning)
    for cells_as, box in (("cells", [10, 10, 24, 24]), ("nuclei", [15, 15, 19, 19])):
        inspection = check(tmp_path, cells_as=cells_as)
        assert (inspection.usable().boxes.tolist(), inspection.findings) == ([box], [])


def save_series(path, names, times=1):
    """Each plane's value is ten times its series' number, plus its time."""
    with tifffile.TiffWriter(path, ome=True) as file:
        for number, name in enumerate(names):
            values = (10 * number + np.arange(times, dtype=np.uint8))[:, None, None]
            file.write(np.tile(values, (1, 48, 64)), metadata={"axes": "TYX", "Name": name})


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (["", "", ""], ["s.ome.tif - Series 1", "s.ome.tif - Series 2"]),
        (["Series 1", "Series 2", "Series 3"], ["s.ome.tif - Series 2", "s.ome - Series 3"]),
        (["A1", "A10", "B: cells"], ["s - A10_annotations", "s.ome.tif - B_ cells"]),
    ],
)
@pytest.mark.parametrize("times", [1, 2])
def test_labels_go_to_the_series_that_they_are_named_after(names, files, times, tmp_path):
    save_series(tmp_path / "s.ome.tif", names, times)
    for number, name in enumerate(files, 1):
        geometry = square(number, 0, plane={"z": 0, "t": times - 1})
        s.write_json(tmp_path / f"{name}.geojson", [feature(geometry)])
    read = {(x.instances.boxes[0, 0], x.read_image().max()) for x in read_dataset(tmp_path)}
    assert read == {(1, 9 + times), (2, 19 + times)}


@pytest.mark.parametrize("name", ["s.ome.tif", "s.ome.tif - C7"])
def test_labels_that_name_none_of_the_series_are_refused(name, tmp_path):
    save_series(tmp_path / "s.ome.tif", ["A1", "A2"])
    s.write_json(tmp_path / f"{name}.geojson", [feature(square(0, 0))])
    assert "series it is for: A1, A2" in refusal(tmp_path)


@pytest.mark.parametrize(
    "name", ["p.zarr - B_2", "p - B 2_annotations", "p.zarr - p.zarr (series 2)"]
)
def test_labels_go_to_their_series_of_an_instruments_file(name, tmp_path):
    root = zarr.open_group(tmp_path / "p.zarr", mode="w")
    for well, value in (("A/1", 10), ("B/2", 20)):
        group = root.require_group(well)
        group.create_array("0", shape=(48, 64), dtype="u1")[:] = value
        axes = [{"name": letter, "type": "space"} for letter in "yx"]
        group.attrs["ome"] = {"multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]}
    s.write_json(tmp_path / f"{name}.geojson", [feature(square(0, 0))])
    assert [sample.read_image().max() for sample in read_dataset(tmp_path)] == [20]


def test_labels_of_a_slides_overview_do_not_land_on_the_slide(tmp_path):
    s.write_images(tmp_path, s.scenes_of("a.tif", "b.tif"))
    for name in ("a.tif - Series 1", "b.tif - macro image"):
        s.write_json(tmp_path / f"{name}.geojson", [feature(square(0, 0))])
    inspection = check(tmp_path)
    assert len(inspection.usable()) == 1
    assert "a preview" in found(inspection, "damaged_label_file")[0]
