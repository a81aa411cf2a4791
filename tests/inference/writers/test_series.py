"""Films, volumes and groups from files to answers, around the stand-in model."""

import base64
import csv
import io
import json
import re

import numpy as np
import pytest
import tifffile
from PIL import Image
from skimage import draw
from skimage.measure import label

import maskwright
from maskwright import MaskwrightError
from maskwright.cli import main
from maskwright.inference.writers import pictures
from maskwright.inference.writers.series.three_views import chosen_bodies

PARENTS = {2: 1, 3: 1, 4: 2, 5: 2}


@pytest.fixture(autouse=True)
def small_pictures(monkeypatch, stand_in):
    monkeypatch.setattr(pictures, "_LEGIBLE_FRAME_SIDE", 1)
    stand_in(classes=["cell"])


def table(path, *names):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [[row[name] for name in names] for row in csv.DictReader(file)]


def family():
    """Cell 1 divides in frame 5, and its daughter 2 in frame 11."""
    ids = np.zeros((14, 48, 64), np.uint8)
    for t, plane in enumerate(ids):
        cells = {1: (24, 32, 10)} if t < 5 else {2: (24, 22, 7), 3: (24, 42, 7)}
        if t >= 11:
            cells = {3: (24, 42, 7), 4: (17, 22, 5), 5: (31, 22, 5)}
        for number, (y, x, radius) in cells.items():
            plane[draw.disk((y, x), radius)] = number
    return ids


def blocks():
    ids = np.zeros((6, 20, 30), np.uint8)
    ids[1:5, 2:8, 2:12], ids[2:, 10:14, 20:25] = 1, 2
    return ids


def folder_of(folder, planes, name="t{}.png", numbers=None):
    folder.mkdir(parents=True, exist_ok=True)
    for number, plane in zip(numbers or range(len(planes)), planes, strict=True):
        Image.fromarray(plane).save(folder / name.format(number))
    return folder


def stack_of(file, planes, axes, **notes):
    tifffile.imwrite(file, planes, imagej=True, resolution=(2, 2), metadata={"axes": axes} | notes)
    return file


@pytest.fixture
def predict(tmp_path):
    return lambda inputs, **options: maskwright.predict(
        "m", inputs, out=tmp_path / "out", **options
    )


LINEAGE = "track", "first_frame", "last_frame", "parent", "generation", "cycle_length"
ROWS = [
    ["1", "0", "4", "", "0", ""],
    ["2", "5", "10", "1", "1", "6"],
    ["3", "5", "13", "1", "1", ""],
    ["4", "11", "13", "2", "2", ""],
    ["5", "11", "13", "2", "2", ""],
]


def test_a_folder_of_frames_gets_its_lineage_in_every_file(predict, tmp_path):
    frames = folder_of(tmp_path / "&day 1", family())
    for _ in range(2):
        out = predict(frames, frame_interval="30min", format="ctc")
    assert table(out / "tracks.csv", *LINEAGE) == ROWS
    assert table(out / "tracks.csv", "image", "cycle_length_h")[1] == ["&day 1", "3"]
    last = table(out / "objects.csv", "image", "frame", "seconds", "track", "series")[-1]
    assert last == ["t13.png", "13", "23400.0", "5", "&day 1"]
    images = json.loads((out / "predictions.json").read_bytes())["images"]
    assert [(i["file_name"], i["frame"]) for i in images] == [(f"t{t}.png", t) for t in range(14)]
    assert table(out / "growth.csv", "first_count", "last_count", "divisions") == [["1", "3", "2"]]
    result = out / "ctc/&day 1_RES"
    assert (result / "res_track.txt").read_bytes() == (
        b"1 0 4 0\n2 5 10 1\n3 5 13 1\n4 11 13 2\n5 11 13 2\n"
    )
    assert np.array_equal([tifffile.imread(f) for f in sorted(result.glob("*.tif"))], family())
    page = (out / "measurements.html").read_text("utf-8")
    assert "Film: &amp;day 1" in page and page.count('class="branch"') == 5
    assert "from 1 to 3 in 6.5 h" in page


def test_each_class_has_its_own_growth_and_one_that_never_divides_gets_no_word_of_it(
    predict, tmp_path, stand_in, caplog
):
    caplog.set_level("INFO", "maskwright")
    frames = np.zeros((6, 40, 200), np.uint8)
    for t, plane in enumerate(frames):
        for n in range(2**t):  # odd numbers
            plane[2 + 8 * (n // 16) :, 2 + 12 * (n % 16) :][:3, :3] = 2 * n + 1
        for n in range(1, 4):
            plane[28:36, 40 * n + t :][:, :8] = 2 * n
    stand_in(classes=["bead", "cell"])
    out = predict(folder_of(tmp_path / "film", frames), track=True, group_by="folder")
    rows = table(out / "growth.csv", "class", "first_count", "last_count", "doubling_time")
    assert rows == [["bead", "3", "3", ""], ["cell", "1", "32", "1"]]
    assert table(out / "groups.csv", "last_count_bead", "doubling_time_cell") == [["3", "1"]]
    page = (out / "measurements.html").read_text("utf-8").partition("<h2>Film")[2]
    beads = page.partition("<h3>bead</h3>")[2].partition("<h2>")[0]
    assert "It doubles in 1" in page and "The count stays at 3 for 5 frames" in beads
    assert not re.search("divi|doubl|grow|family", beads)
    assert re.search(r"film, cell: .* 32 at last.* It doubles in 1 frames", caplog.text)


@pytest.mark.parametrize("form", [np.asarray, list, lambda ids: ids[..., None]])
def test_arrays_are_a_film(form, predict):
    assert table(predict(form(family()), track=True) / "tracks.csv", *LINEAGE) == ROWS


@pytest.mark.parametrize(
    ("planes", "options", "line"),
    [
        (
            family(),
            {"track": True},
            "Film a: the count is 1 at first and 3 at last, with 5 tracks and 2 divisions.",
        ),
        (0 * family(), {"track": True}, "the count is 0 at first and 0 at last, with 0 tracks."),
        (
            blocks(),
            {"volume": True, "pixel_size": "1x1x2um"},
            "Volume a: 2 bodies, of 640 um3 in all. The edge cuts 1.",
        ),
        (0 * blocks(), {"volume": True}, "Volume a: 0 bodies, of 0 voxels in all."),
    ],
)
def test_the_answer_is_printed(planes, options, line, predict, tmp_path, caplog):
    caplog.set_level("INFO", "maskwright")
    predict(folder_of(tmp_path / "a", planes, "{}.png"), style="none", **options)
    assert line in caplog.text


def test_results_in_memory_get_the_same_tracks():
    for results in (family(), [maskwright.Instances.from_label_image(ids) for ids in family()]):
        tracks = maskwright.track(results, "2um", frame_interval="1h")
        assert tracks["parent"][1:].tolist() == list(PARENTS.values())
        assert tracks["cycle_length_h"][1] == 6 and "mean_speed_um_per_s" in tracks
        assert [ids.tolist() for ids in tracks.ids[10:12]] == [[2, 3], [3, 4, 5]]
    assert not len(maskwright.track([])["track"])
    with pytest.raises(MaskwrightError, match="To track in images"):
        maskwright.track([np.zeros((9, 9, 3))])


def test_gaps_series_and_strays_are_said(predict, tmp_path, caplog):
    folder = folder_of(tmp_path / "in", family()[:4], "A1_{}.png", [1, 2, 3, 6])
    folder_of(folder, family()[5:8], "B1_{}.png")
    folder_of(folder, family()[:1], "map.png")
    (folder / "A1_2.png").write_bytes(b"cut off")
    out = predict(folder, format="ctc", group_by="[AB]1|map")
    for words in ("holds 2 series", "lacks 3 frames: number 2, 4, 5", "only as images", "A1_2.png"):
        assert words in caplog.text
    assert table(out / "tracks.csv", "image", "track", "last_frame") == [
        *(["A1_*.png", "1", "5"], ["B1_*.png", "1", "2"], ["B1_*.png", "2", "2"])
    ]
    assert (out / "ctc/A1_RES/res_track.txt").read_bytes() == b"1 0 0 0\n2 2 2 1\n3 5 5 2\n"
    assert len([*out.glob("ctc/A1_RES/*.tif")]) == 6
    groups = table(out / "groups.csv", "group", "films", "last_count", "count")
    assert groups == [["A1", "1", "1", ""], ["B1", "1", "2", ""], ["map", "0", "", "1"]]


def test_each_series_of_a_file_is_a_film_of_its_own(predict, tmp_path):
    with tifffile.TiffWriter(file := tmp_path / "x.ome.tif", ome=True) as writer:
        for _ in range(2):
            writer.write(family()[:2], metadata={"axes": "TYX"})
    assert table(predict(file, track=True) / "tracks.csv", "image", "frames") == [
        *(["x.ome.tif/series 1", "2"], ["x.ome.tif/series 2", "2"])
    ]


def test_ctrl_c_keeps_the_frames_that_were_held(predict, stand_in, tmp_path):
    def answer(pixels, card):
        if pixels.max() == 3:
            raise KeyboardInterrupt
        return stand_in.objects_in(pixels, card)

    stand_in(answer=answer)
    with pytest.raises(KeyboardInterrupt):
        predict(folder_of(tmp_path / "in", family()), track=True)
    assert table(tmp_path / "out/tracks.csv", "frames") == [["5"]]


@pytest.mark.parametrize(("min_score", "frames"), [(None, "6"), (0.5, "2")])
def test_a_faint_object_counts_on_a_track_unless_a_threshold_is_given(
    min_score, frames, predict, monkeypatch
):
    def run(_, pixels, at, **more):
        found = maskwright.Instances(
            [[2, 2, 9, 9], [30, 2, 39, 9]], scores=[pixels.max() / 10, 0.11]
        )
        return found[found.scores >= at]

    monkeypatch.setattr("maskwright.inference.predictor.Predictor.run", run)
    film = np.uint8([9, 2, 2, 9, 2, 2])[:, None, None] * (family()[0] > 0)
    out = predict(film, track=True, min_score=min_score)
    assert table(out / "tracks.csv", "frames") == [[frames]]
    assert len(json.loads((out / "predictions.json").read_bytes())["annotations"]) == int(frames)


@pytest.mark.parametrize(
    ("given", "options", "words"),
    [
        ("depth", {"track": True}, "speeds through depth. Use --volume"),
        ("z{}.png", {"track": True}, "numbered as slices.*--frame-interval"),
        ("{}.png", {"track": True, "pixel_size": "1x1x2um"}, "given a spacing"),
        ("time", {"volume": True}, "runs in time.*--track"),
        ("t{}.png", {"volume": True}, "numbered in time"),
        ("t{}.png", {"volume": True, "track": True}, "Leave out --volume"),
        ("one.png", {"track": True}, "--track needs a film"),
        ("t{}.png", {"frame_interval": "30"}, "with its unit"),
        ("uneven", {"volume": True}, "must have one size"),
    ],
)
def test_what_cannot_be_answered_is_refused_before_any_work(
    given, options, words, predict, tmp_path
):
    if given in ("depth", "time"):
        axes = "ZYX" if given == "depth" else "TYX"
        path = stack_of(tmp_path / "x.tif", blocks(), axes, unit="um", spacing=2)
    else:
        planes = [blocks()[1], blocks()[1, 1:]] if given == "uneven" else blocks()
        path = folder_of(tmp_path / "in", planes, given.replace("uneven", "{}.png"))
    with pytest.raises(MaskwrightError, match=words):
        predict(path, **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("model", ["mask-rcnn", "faster-rcnn", "segnet"])
def test_a_stack_gets_its_bodies_and_a_label_stack_with_its_scale(
    model, predict, stand_in, tmp_path
):
    stand_in(model, ("background", "a", "b"))
    file = stack_of(tmp_path / "x.tif", blocks(), "ZYX", unit="um", spacing=2)
    names = "body", "class", "volume", "volume_um3", "extent_z_um", "touches_edge"
    out = predict(file, volume=True)
    assert table(out / "volumes.csv", *names, "mean_intensity_1", "centroid_z") == [
        ["1", "a", "240", "120", "8", "0", "1", "3"],
        ["2", "b", "80", "40", "8", "1", "2", "4"],
    ]
    with tifffile.TiffFile(out / "bodies/x.tif") as labels:
        assert np.array_equal(labels.asarray(), blocks())
        notes = labels.imagej_metadata
        assert (notes["slices"], notes["spacing"], notes["unit"]) == (6, 2, "um")
        assert labels.pages[0].get_resolution() == (2, 2)
    assert (out / "measurements.html").read_text("utf-8").count('alt="Body') == 6


def test_whole_bodies_are_left_out_and_a_later_run_leaves_no_stack(predict, tmp_path):
    file, out = stack_of(tmp_path / "x.tif", blocks(), "ZYX"), tmp_path / "out"
    for choice in ({"exclude_edges": True}, {"min_area": 21}):
        assert table(predict(file, volume=True, **choice) / "volumes.csv", "volume") == [["240"]]
    assert tifffile.imread(out / "bodies/x.tif").max() == 1
    assert not (predict(file) / "bodies").exists()


def test_a_body_is_an_outlier_among_its_own_class():
    volumes = np.array([*range(100, 108), 1000, *range(1000, 1010)])
    reasons, count = chosen_bodies(volumes, np.repeat(["a", "b"], [9, 10]), np.zeros(19, bool))
    assert count == 1
    assert reasons == {8: "a, unusually large", 18: "b, the largest", 0: "a, the smallest"}


def test_bodies_are_shown_in_the_channel_that_the_model_read(predict, tmp_path):
    channels = np.zeros((3, 4, 20, 30), np.uint8)
    channels[:, 3] = 200 * (blocks()[:3] == 1)
    out = predict(stack_of(tmp_path / "x.tif", channels, "ZCYX"), volume=True, channels=[3])
    page = (out / "measurements.html").read_text("utf-8")
    view = base64.b64decode(re.search(r'base64,([^"]+)" alt="Body 1 in XY', page)[1])
    picture = np.array(Image.open(io.BytesIO(view)))
    assert picture[len(picture) // 3, picture.shape[1] // 3].min() > 120  # within the body


def test_a_label_maps_classes_are_bodies_of_their_own(predict, stand_in, tmp_path):
    stand_in("segnet", ("background", "cytoplasm", "organelle"))
    classes = np.zeros((7, 20, 30), np.uint8)
    classes[:, 1:19, 1:29] = 1
    classes[1:6, 4:10, 4:10] = classes[2:4, 12:16, 20:25] = 2
    seen = classes.copy()
    seen[3, 4:10, 4:10] = 1  # The model misses a slice.
    out = predict(
        slices := folder_of(tmp_path / "in", seen, "{}.png"), volume=True, group_by="folder"
    )
    by_class = "bodies", "bodies_organelle", "total_volume_organelle"
    assert table(out / "groups.csv", *by_class) == [["3", "2", "220"]]
    assert "organelle: 2 bodies, of 220 voxels" in (out / "measurements.html").read_text("utf-8")
    assert table(out / "volumes.csv", "class", "volume") == [
        *(["cytoplasm", "3308"], ["organelle", "180"], ["organelle", "40"])
    ]
    assert np.array_equal(tifffile.imread(out / "bodies/in.tif"), label(classes, connectivity=1))
    truth = folder_of(tmp_path / "truth", classes, "{}.png")
    scores = maskwright.evaluate("m", slices, volume=True, masks=truth).overall
    assert (scores["true_bodies"], scores["body_f1"]) == (3, 100)


def test_a_folder_of_slices_takes_its_scale_from_the_flag(tmp_path):
    folder = folder_of(tmp_path / "in", blocks()[[0, 1, 2, 4, 5]], "{}.png", [8, 9, 10, 12, 13])
    for _ in range(2):  # The results lie among the inputs the second time.
        words = [str(folder), f"--out={folder / 'out'}", "--volume", "--pixel-size=10x10x50nm"]
        assert main(["predict", "m", *words]) == 0
        found = table(folder / "out/volumes.csv", "image", "volume_um3", "filled_slices")
        assert found == [["in", "0.0012", "1"], ["in", "0.0004", "1"]]


def test_a_volume_with_nothing_in_it(predict):
    out = predict(0 * blocks(), volume=True)
    assert not table(out / "volumes.csv") and "0 bodies" in (out / "measurements.html").read_text(
        "utf-8"
    )
    assert not table(predict(0 * blocks(), track=True) / "tracks.csv")


@pytest.mark.parametrize("form", ["hyperstack", "depth first", "stacks", "array"])
def test_with_time_and_depth_bodies_are_tracked(form, predict, tmp_path):
    ids = np.stack([np.roll(blocks(), 2 * t, 2) for t in range(3)])
    given = file = tmp_path / "x.tif"
    if form == "stacks":
        given = tmp_path / "in"
        given.mkdir()
        for t, one in enumerate(ids):
            stack_of(given / f"t{t}.tif", one, "ZYX")
    elif form == "depth first":
        tifffile.imwrite(file, ids.swapaxes(0, 1), ome=True, metadata={"axes": "ZTYX"})
    else:
        given = ids if form == "array" else stack_of(file, ids, "TZYX")
    out = predict(given, volume=True, pixel_size="2x2x3um", format="ctc")
    assert table(out / "tracks.csv", "frames", "mean_speed_um") == [["3", "4"]] * 2
    found = table(out / "volumes.csv", "time_point", "track", "volume")
    assert found == [[str(t), *own] for t in range(3) for own in (["1", "240"], ["2", "80"])]
    assert np.array_equal(tifffile.imread(*out.glob("bodies/*")), ids)
    assert np.array_equal(tifffile.imread(*out.glob("ctc/*/mask002.tif")), ids[2])


def test_folders_are_compared_by_their_images(predict, tmp_path):
    folder_of(tmp_path / "in/control", blocks()[[1, 2, 2]])
    assert not (predict(tmp_path / "in", format="csv") / "groups.csv").exists()
    folder_of(tmp_path / "in/drug", blocks()[[0, 5]])
    out = predict(tmp_path / "in", format="csv")
    names = "group", "images", "count", "count_sd", "mean_area", "total_area"
    assert table(out / "groups.csv", *names) == [
        ["control", "3", "1.6666667", "0.57735027", "46.666667", "73.333333"],
        ["drug", "2", "0.5", "0.70710678", "20", "10"],
    ]
    page = (out / "measurements.html").read_text("utf-8")
    assert "<td>drug</td>" in page and "(1 of 2)" in page  # An empty image has no mean area.


def test_eval_scores_tracks(tmp_path, capsys):
    folder_of(tmp_path / "01", family(), "t{:03}.tif")
    truth = folder_of(tmp_path / "01_GT/TRA", family(), "man_track{:03}.tif")
    lines = "\ufeff1 0 4 0\r\n2 5 10 1\r\n3 5 13 1\r\n4 11 13 0\r\n5 11 13 0\r\n\r\n"
    (truth / "man_track.txt").write_bytes(lines.encode())
    scores = maskwright.evaluate("m", tmp_path, track=True).overall
    assert scores["tra"] == pytest.approx(100 - 100 * 2 / (26 * 10 + 23 * 1.5))
    assert (scores["division_precision"], scores["division_recall"]) == (50, 100)
    (truth / "man_track.txt").write_bytes(b"1,0,4,0")
    assert main(["eval", "m", str(tmp_path / "01"), "--track"]) == 1
    assert "line 1" in capsys.readouterr().err
    (truth / "man_track.txt").write_bytes(b"")
    with pytest.raises(MaskwrightError, match=r"man_track\.txt is empty"):
        maskwright.evaluate("m", tmp_path, track=True)


def test_eval_scores_bodies(tmp_path, capsys):
    slices, truth = folder_of(tmp_path / "in", blocks(), "{}.png"), (blocks() > 0) * np.uint8(255)
    truth[0, 18, 1] = 255
    masks = folder_of(tmp_path / "truth", truth, "{}.png")
    assert main(["eval", "m", str(slices), "--volume", f"--masks={masks}"]) == 0
    assert "body_f1 80.0" in capsys.readouterr().out
    (masks / "5.png").unlink()
    with pytest.raises(MaskwrightError, match="in number or in size"):
        maskwright.evaluate("m", slices, volume=True, masks=masks)
