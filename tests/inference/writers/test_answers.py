"""`predict` from files to measurements, tracks and outlines, around the stand-in model."""

import csv
import errno
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import av
import numpy as np
import pytest
import roifile
import shapely
import tifffile
import tiny
import torch
from PIL import Image
from skimage import draw
from skimage.measure import label, regionprops

import maskwright
from maskwright import Instances, MaskwrightError
from maskwright.api.prediction.model import Model
from maskwright.cli import main
from maskwright.core.labels.masks import Bitmap
from maskwright.inference.predictor import Predictor
from maskwright.inference.writers.results_folder import ResultsFolder

IMAGEJ = os.environ.get("IMAGEJ_JAR", "/usr/share/java/ij.jar")


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(path, name):
    return [float(row[name] or "nan") for row in rows(path)]


def save(path, pixels, axes="YX", unit="um", resolution=(4, 4), **facts):
    path.parent.mkdir(exist_ok=True)
    facts |= {"axes": axes, "unit": unit}
    tifffile.imwrite(path, pixels, imagej=True, resolution=resolution, metadata=facts)
    return path


def predict(inputs, **options):
    return maskwright.predict("model", inputs, out=inputs.parent / "out", **options)


def awkward_ids():
    """A ring with an island, pixels that meet at corners, two parts, a hairline and a square."""
    ids = np.zeros((40, 60), np.uint16)
    ids[2:15, 2:15], ids[5:12, 5:12], ids[8, 8] = 1, 0, 1
    ids[20:26, 3:9] = 2 * (np.indices((6, 6)).sum(0) % 2)
    ids[30:33, 20:25] = ids[35:, 28:31] = 3
    ids[:, 40], ids[5:15, 45:] = 4, 5
    return ids


def test_an_imagej_file_is_measured_in_its_units_on_channels_that_the_model_never_read(
    stand_in, tmp_path, caplog
):
    caplog.set_level("INFO")
    ids = np.zeros((70, 90), np.uint16)
    for number, (y, x, a, b) in enumerate([(20, 20, 15, 8), (45, 60, 20, 14)], 1):
        ids[draw.ellipse(y, x, a, b, rotation=number)] = number
    image = np.stack([ids, np.random.default_rng(0).integers(0, 65536, ids.shape, np.uint16)])
    file = save(tmp_path / "in/x.tif", image, "CYX", resolution=(4, 2))
    table = predict(file, format="csv", channels=[0]) / "objects.csv"
    assert "0.25 x 0.5 um, from ImageJ tags" in caplog.text
    assert list(rows(table)[0])[:11] == [
        *("image", "object", "class", "score", "x0", "y0", "x1", "y1", "area"),
        *("centroid_x", "centroid_y"),
    ]
    expected = regionprops(ids, image[1], spacing=(0.5, 0.25))
    names = {"area_um2": "area", "minor_axis_um": "axis_minor_length"}
    for ours, theirs in (names | {"mean_intensity_2": "intensity_mean"}).items():
        assert column(table, ours) == pytest.approx([region[theirs] for region in expected])
    found = Model(Predictor(stand_in.card, torch.nn.Identity(), tiny.CPU)).predict(ids)
    in_python = maskwright.measure(found, file)
    assert in_python["class"].tolist() == ["odd", "even"]
    of_array = maskwright.measure(found, image)["mean_intensity_2"]
    assert np.array_equal(of_array, in_python["mean_intensity_2"])
    assert ["image", *in_python] == list(rows(table)[0])
    assert column(table, "perimeter_um") == pytest.approx(in_python["perimeter_um"])

    predict(file, format="csv", channels=[0], pixel_size="none")
    assert "area_um2" not in rows(table)[0]
    assert main(["predict", "m", str(file), f"--out={table.parent}", "--pixel-size=2mm"]) == 0
    assert column(table, "area_mm2") == [4 * area for area in column(table, "area")]


def test_one_table_holds_images_of_any_channels_units_and_frames(stand_in, tmp_path):
    ids = np.pad(np.ones((2, 2), np.uint16), 3)
    stand_in(classes=("total", 'a,"b"\nc'))
    save(tmp_path / "in/b.tif", np.stack([ids, 7 * ids]), "CYX")
    save(tmp_path / "in/c.tif", np.stack([ids, ids]), "TYX", "nm", (0.002, 0.002))
    Image.fromarray(ids).save(tmp_path / "in/a.png")
    out = predict(tmp_path / "in", format="csv")
    names = "image", "frame", "class", "area", "area_um2", "mean_intensity_2"
    assert [[row[name] for name in names] for row in rows(out / "objects.csv")] == [
        ["a.png", "", 'a,"b"\nc', "4", "", ""],
        ["b.tif", "", 'a,"b"\nc', "4", "0.25", "7"],
        ["c.tif", "0", 'a,"b"\nc', "4", "1", ""],
        ["c.tif", "1", 'a,"b"\nc', "4", "1", ""],
    ]
    text = (out / "counts.csv").read_text("utf-8-sig")
    assert text.startswith("image,frame,total (class),") and "\na.png,,0,1,1" in text
    assert "\ufeff" not in text


@pytest.mark.parametrize(
    ("options", "areas"),
    [({}, [24, 0, 24]), ({"min_area": 1}, [24, 24]), ({"exclude_edges": True}, [24, 0])],
)
def test_every_file_numbers_and_shares_out_the_objects_alike(options, areas, stand_in, tmp_path):
    masks = [Bitmap(np.ones((4, w), bool), x, 2) for x, w in ((1, 6), (2, 3), (4, 9))]
    found = Instances([mask.box for mask in masks], masks=masks, scores=[0.9, 0.8, 0.7])
    stand_in(answer=lambda *_: found)
    file = save(tmp_path / "in/x.tif", np.zeros((8, 13), np.uint8))
    out = predict(file, format="csv,instance-png", **options)
    ids = np.array(Image.open(out / "instance-png/instances/x.png"))
    assert column(out / "objects.csv", "area") == areas
    assert np.bincount(ids.ravel(), minlength=len(areas) + 1)[1:].tolist() == areas
    assert len(json.loads((out / "predictions.json").read_bytes())["annotations"]) == len(areas)
    assert column(out / "counts.csv", "total") == [len(areas)]


def test_a_label_map_gets_a_row_for_each_cell(stand_in, tmp_path):
    stand_in("semantic-fpn", ("background", "cytoplasm", "nucleus"))
    labels = np.zeros((20, 30), np.uint8)
    labels[2:10, 2:10], labels[4:8, 4:8], labels[12:16, 20:24], labels[18, 2] = 1, 2, 2, 1
    out = predict(save(tmp_path / "in/x.tif", labels), format="csv,geojson", min_area=2)
    names = "region", "class", "area", "area_nucleus", "area_cytoplasm_um2"
    assert [[row[name] for name in names] for row in rows(out / "regions.csv")] == [
        ["1", "cytoplasm", "64", "16", "3"],
        ["2", "nucleus", "16", "16", "0"],
    ]
    assert column(out / "areas.csv", "area_um2") == [519 / 16, 49 / 16, 2]
    assert len(json.loads((out / "geojson/x.geojson").read_bytes())["features"]) == 2


def test_the_page_links_an_outlier_to_its_picture_and_keeps_names_text(stand_in, tmp_path):
    mask = np.zeros((60, 60), bool)
    for y, x in np.ndindex(4, 5):
        mask[2 + 8 * y : 6 + 8 * y, 2 + 8 * x : 6 + 8 * x + x % 2] = True
    mask[40:55, 10:25] = True
    stand_in(classes=["<b>"])
    out = predict(save(tmp_path / "in/a #1.tif", label(mask).astype(np.uint8)), format="csv")
    page = (out / "measurements.html").read_text("utf-8")
    [(number, link)] = re.findall(r'<figcaption><b>(\d+)</b> in <a href="([^"]*)"', page)
    assert number == "21" and (out / unquote(link)).exists() and "#" not in link
    assert "&lt;b&gt;: 21" in page and "area_um2 14.06" in page and "data:image/jpeg" in page
    assert "counted apart" not in page


def test_outlines_hold_exactly_the_pixels_and_read_back(stand_in, tmp_path):
    ids, names = awkward_ids(), ("a/b", "\u7d30\u80de \U0001f9eb")
    stand_in(classes=names)
    file = save(tmp_path / "in/x.tif", ids)
    out = predict(file, format="imagej,geojson")
    features = json.loads((out / "geojson/x.geojson").read_bytes())["features"]
    y, x = np.indices(ids.shape) + 0.5
    for number, feature in enumerate(features, 1):
        shape, facts = shapely.geometry.shape(feature["geometry"]), feature["properties"]
        assert shape.is_valid and np.array_equal(shapely.contains_xy(shape, x, y), ids == number)
        assert (facts["objectType"], facts["name"]) == ("detection", str(number))
        assert facts["measurements"]["area_um2"] == shape.area / 16
    for written in (out / "geojson/x.geojson", out / "imagej/x.zip"):
        folder = tmp_path / written.suffix[1:]
        folder.mkdir()
        for each in (file, written):
            shutil.copy(each, folder)
        data = maskwright.read_dataset(folder)
        back, painted = data[0].instances, np.zeros_like(ids)
        for number, mask in enumerate(back.masks, 1):
            painted[mask.bitmap().region][mask.bitmap().pixels] = number
        assert np.array_equal(painted, ids)
        assert [data.classes[n] for n in back.labels] == [names[n % 2] for n in range(1, 6)]


def test_outlines_that_a_person_changed_are_kept(stand_in, tmp_path, caplog):
    file = save(tmp_path / "in/x.tif", awkward_ids())
    out = predict(file, format="imagej,geojson")
    (out / "imagej/x.zip").write_bytes(b"mine")
    predict(file, format="imagej,geojson", min_area=100)
    assert (out / "imagej/x.zip").read_bytes() == b"mine" and "were kept" in caplog.text
    assert len(json.loads((out / "geojson/x.geojson").read_bytes())["features"]) == 2


@pytest.mark.skipif(not (Path(IMAGEJ).exists() and shutil.which("javac")), reason="needs ImageJ")
@pytest.mark.parametrize("axes", ["TYX", "TCYX"])
def test_imagej_itself_measures_our_rois_as_we_do(axes, stand_in, tmp_path):
    ids = np.stack([awkward_ids(), awkward_ids()[::-1, ::-1] * 3])
    image = np.stack([ids, ids + 9], 1) if "C" in axes else ids
    file = save(tmp_path / "in/x.tif", image, axes)
    out = predict(file, format="imagej,csv,instance-png", channels=[0])
    program = Path(__file__).with_name("MeasureRois.java")
    files = out / "imagej/x.zip", file, out / "instance-png/instances/x.tif"
    java = ["java", "-Djava.awt.headless=true", "-XX:TieredStopAtLevel=1", "-cp", IMAGEJ]
    printed = subprocess.run([*java, program, *files], capture_output=True, check=True).stdout
    theirs = np.array(printed.split(), float).reshape(-1, 4).T
    names = "area_um2", "mean_intensity_1", "area_um2", "object"
    assert theirs.tolist() == [column(out / "objects.csv", name) for name in names]


@pytest.mark.parametrize("orientation", [3, 6])
def test_rois_lie_on_the_pixels_as_they_are_stored(orientation, stand_in, tmp_path):
    ids = np.zeros((40, 60), np.uint16)
    ids[5:15, 45:52] = 1
    tifffile.imwrite(file := tmp_path / "x.tif", ids, extratags=[(274, "H", 1, orientation)])
    out = maskwright.predict("model", file, out=tmp_path / "out", format="imagej")
    [roi] = roifile.roiread(out / "imagej/x.zip")
    assert sorted(roi.coordinates().tolist()) == [[45, 5], [45, 15], [52, 5], [52, 15]]


@pytest.mark.parametrize("format", ["geojson", "imagej"])
def test_outlines_of_several_series_read_back_on_their_own_planes(format, stand_in, tmp_path):
    (data := tmp_path / "in").mkdir()
    with tifffile.TiffWriter(data / "x.ome.tif", ome=True) as file:
        for name, planes in (("A/1", film()[:2]), ("B", film()[3:5])):
            file.write(planes, metadata={"axes": "TYX", "Name": name})
    files = sorted((predict(data / "x.ome.tif", format=format) / format).iterdir())
    if format == "geojson":
        assert [file.stem for file in files] == ["x.ome - A_1", "x.ome - B"]
        features = json.loads(files[1].read_bytes())["features"]
        assert {feature["geometry"]["plane"]["t"] for feature in features} == {0, 1}
    for file in files:
        shutil.copy(file, data)
    shutil.rmtree(data / "out")
    inspection = maskwright.check(data)
    assert len(inspection.usable()) == 4 and not inspection.findings
    for sample in inspection.usable():
        labels = sample.instances.to_label_image((48, 64))
        assert np.array_equal(labels > 0, sample.read_image()[..., 0] > 0)


def film(frames=6):
    """Object 1 moves right by 3 and down by 4, and is missing from frame 2. Object 2 stays."""
    ids = np.zeros((frames, 48, 64), np.uint8)
    for t, plane in enumerate(ids):
        plane[4 * t : 4 * t + 8, 3 * t : 3 * t + 8] = (t != 2) * (1 + 2 * (t % 2))
        plane[4:12, 50:58] = 2
    return ids


def test_a_time_lapse_gets_tracks_in_every_file(stand_in, tmp_path):
    file = save(tmp_path / "in/x.tif", film(), "TYX", resolution=(2, 2), finterval=10)
    out = predict(file, track=True, format="imagej,geojson,instance-png")
    moving, still = rows(out / "tracks.csv")
    expected = {"first_frame": 0, "last_frame": 5, "frames": 5, "path_length": 25, "mean_speed": 5}
    expected |= {"displacement_um": 12.5, "mean_speed_um": 2.5, "mean_speed_um_per_s": 0.25}
    assert {name: float(moving[name]) for name in expected} == expected
    assert (still["track"], still["class"], still["path_length"]) == ("2", "even", "0")
    tracks, frames = (column(out / "objects.csv", name) for name in ("track", "frame"))
    assert tracks == [1, 2, 2, 1, 2, 2, 1, 1, 2, 2, 1]
    notes = json.loads((out / "predictions.json").read_bytes())["annotations"]
    assert [note["track_id"] for note in notes] == tracks
    assert [roi.position - 1 for roi in roifile.roiread(out / "imagej/x.zip")] == frames
    features = json.loads((out / "geojson/x.geojson").read_bytes())["features"]
    assert [feature["geometry"]["plane"]["t"] for feature in features] == frames
    labels = tifffile.imread(out / "instance-png/instances/x.tif")
    assert np.array_equal(labels, np.where(film() == 3, 1, film()))
    for written in ("imagej/x.zip", "geojson/x.geojson"):
        (folder := tmp_path / written[:3]).mkdir()
        for each in (file, out / written):
            shutil.copy(each, folder)
        assert [len(s.instances) for s in maskwright.read_dataset(folder)] == [2, 2, 1, 2, 2, 2]
    assert len(maskwright.read_dataset(out / "instance-png")) == 6
    pictures = tifffile.imread(out / "overlays/x.tif")
    corners = pictures[:, 4 * 16 + 8, 50 * 16]
    assert len(pictures) == 6 and (corners == corners[0]).all() and np.ptp(corners[0]) > 100


def test_a_video_gets_tracks(stand_in, tmp_path):
    (tmp_path / "in").mkdir()
    with av.open(tmp_path / "in/x.mkv", "w") as video:
        stream = video.add_stream("ffv1", 10, width=64, height=48, pix_fmt="bgr0")
        for plane in film() % 2:
            picture = np.uint8(plane[..., None] * [250, 0, 0])
            video.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        video.mux(stream.encode())
    [track] = rows(predict(tmp_path / "in", track=True) / "tracks.csv")
    assert (track["frames"], track["mean_speed_per_s"]) == ("5", "50")


def test_a_hyperstack_keeps_its_axes_and_its_bodies_are_followed_through_time(stand_in, tmp_path):
    stand_in("semantic-fpn", "abcd")
    volume = np.stack([film(2), film(2), film(2) * 0], 1)
    out = predict(save(tmp_path / "in/x.tif", volume, "TZYX"), track=True, format="imagej")
    assert column(out / "tracks.csv", "mean_speed") == [5, 0]
    assert column(out / "regions.csv", "slice") == [0, 0, 1, 1] * 2
    places = {(roi.t_position, roi.z_position) for roi in roifile.roiread(out / "imagej/x.zip")}
    assert places == {(1, 1), (1, 2), (2, 1), (2, 2)}
    with tifffile.TiffFile(out / "labels/x.tif") as labels:
        assert labels.series[0].axes == "TZYX"
        assert np.array_equal(labels.asarray(), 10 * (volume + 1))


@pytest.mark.parametrize("model", ["mask-rcnn", "segnet"])
def test_a_slide_that_comes_in_parts_gives_the_files_that_the_whole_image_does(
    model, stand_in, tmp_path, monkeypatch
):
    stand_in(model, "abcdef")
    ids, file = np.kron(awkward_ids(), np.ones((2, 10), np.uint8)), tmp_path / "in/x.tif"
    file.parent.mkdir()
    tifffile.imwrite(file, ids, tile=(32, 32), description="Aperio|MPP = 0.5")
    found = stand_in.objects_in(ids[..., None], stand_in.card)
    parts = [found[:2], found[2:]]
    if model == "segnet":
        parts = [(0, 0, found[:25]), (0, 25, found[25:, :333]), (333, 25, found[25:, 333:])]
    whole = maskwright.predict("m", file, out=tmp_path / "whole", format="csv,geojson")
    monkeypatch.setattr("maskwright.core.images.tiff.SLIDE_PIXELS", 100)
    monkeypatch.setattr("maskwright.inference.pipeline.answering.predict_slide", lambda *_: parts)
    monkeypatch.setattr(Predictor, "run", None)
    out = predict(file, format="csv,geojson")
    for name in (path.relative_to(whole) for path in whole.rglob("[!.]*.*")):
        if name.suffix in (".csv", ".json", ".geojson", ".png") and name.parts[0][0] != ".":
            assert (out / name).read_bytes() == (whole / name).read_bytes(), name
    assert np.ptp(np.array(Image.open(out / "overlays/x.jpg"))[20, 500]) > 10
    table = out / ("regions.csv" if model == "segnet" else "objects.csv")
    means = maskwright.measure(found, file)["mean_intensity_1"]
    assert means == pytest.approx(column(table, "mean_intensity_1"))
    if model == "segnet":
        monkeypatch.setattr("maskwright.inference.writers.standard.MAX_PIXELS", 100)
        assert np.array_equal(tifffile.imread(predict(file) / "labels/x.tif"), 10 * (found + 1))


@pytest.mark.parametrize("ids", [(0, 70_000), (-1, 2**33)])
def test_class_ids_of_any_size_are_written(ids, stand_in, tmp_path):
    stand_in("semantic-fpn", class_ids=ids)
    labels = np.eye(5, dtype=np.uint8)
    out = predict(save(tmp_path / "in/x.tif", labels))
    assert np.array_equal(tifffile.imread(out / "labels/x.tif"), np.array(ids)[labels])


@pytest.mark.skipif(sys.platform != "linux", reason="needs a link to /dev/full")
@pytest.mark.parametrize("name", ["objects.csv", "overlays/x.jpg", "predictions.json.partial"])
def test_a_full_disk_stops_the_run_and_names_the_file(name, stand_in, tmp_path, monkeypatch):
    file, mark = save(tmp_path / "in/x.tif", awkward_ids()), ResultsFolder._mark

    def mark_and_fill(self, folder):
        mark(self, folder)
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to("/dev/full")

    monkeypatch.setattr(ResultsFolder, "_mark", mark_and_fill)
    named = re.escape(str(file.parent / "out" / name.removesuffix(".partial")))
    with pytest.raises(MaskwrightError, match=f"{named} can't be written.*Make room") as caught:
        predict(file, format="csv")
    assert isinstance(caught.value, OSError) and caught.value.errno == errno.ENOSPC


@pytest.mark.skipif(sys.platform == "win32", reason="a closed pipe is another error there")
def test_a_closed_pipe_ends_quietly(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "maskwright", "check", tiny.write_coco(tmp_path), "--json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 1 and "pipe" not in done.stderr.lower()
