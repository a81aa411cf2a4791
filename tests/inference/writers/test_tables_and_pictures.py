"""The CSV files, the splash, refusals, and what Ctrl-C leaves."""

import csv
import json
import signal

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import maskwright
from maskwright import Instances
from maskwright.cli import main
from maskwright.datasets.formats.challenges.voc import VocWriter
from maskwright.inference.writers.tables.csv_files import as_text


def rows(path, encoding="utf-8-sig"):
    with path.open(encoding=encoding, newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def ids(tmp_path):
    values = np.random.default_rng(0).integers(0, 4, (9, 13), np.uint8)
    values[0, 0] = values[-1, -1] = 1
    (tmp_path / "in").mkdir()
    Image.fromarray(values).save(tmp_path / "in/=细.png")
    Image.fromarray(values * 0).save(tmp_path / "in/007.png")
    return values


def decoded(code, shape):
    flat = np.zeros(shape[0] * shape[1], bool)
    pairs = np.array(code.split(), int).reshape(-1, 2)
    assert (pairs > 0).all()
    assert (pairs[1:, 0] > pairs[:-1].sum(1)).all()
    for first, length in pairs:
        flat[first - 1 : first - 1 + length] = True
    return flat.reshape(shape, order="F")


def test_kaggle_runs_count_from_1_down_columns_and_never_overlap(ids, stand_in, tmp_path):
    def overlapping(pixels, card):
        masks = [pixels[..., 0] == 1, pixels[..., 0] > 0, pixels[..., 0] == 2]
        found = Instances([[0, 0, 13, 9]] * 3, masks=masks, scores=[0.9, 0.8, 0.7])
        return found[: 3 * int(pixels.any())]

    stand_in(answer=overlapping)
    out = maskwright.predict("model", tmp_path / "in", out=tmp_path / "out", format="kaggle")
    empty, surest, second = rows(out / "kaggle.csv", "utf-8")
    assert empty == {"ImageId": "007", "EncodedPixels": ""}
    assert np.array_equal(decoded(surest["EncodedPixels"], ids.shape), ids == 1)
    assert np.array_equal(decoded(second["EncodedPixels"], ids.shape), ids > 1)


def test_the_spreadsheet_measures_objects_and_counts_zeros(ids, stand_in, tmp_path):
    stand_in(classes=("never", "1E5", "-x", "细胞"))
    assert main(["predict", "m", str(tmp_path / "in"), f"--out={tmp_path}", "--format=csv"]) == 0
    assert (tmp_path / "counts.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert rows(tmp_path / "counts.csv") == [
        {"image": "007.png", "never": "0", "'1E5": "0", "'-x": "0", "细胞": "0", "total": "0"}
        | {"highest_score": "0.00000", "warning": "blank"},
        {"image": "'=细.png", "never": "0", "'1E5": "1", "'-x": "1", "细胞": "1", "total": "3"}
        | {"highest_score": "0.90000", "warning": ""},
    ]
    objects = rows(tmp_path / "objects.csv")
    assert [row["class"] for row in objects] == ["'1E5", "'-x", "细胞"]
    for number, row in enumerate(objects, 1):
        centroid = float(row["centroid_y"]), float(row["centroid_x"])
        assert centroid == pytest.approx(
            np.add(ndimage.center_of_mass(ids == number), 0.5), abs=0.01
        )
        assert int(row["area"]) == (ids == number).sum()
    assert [objects[0][key] for key in ("score", "x0", "x1", "y1")] == ["0.90000", "0", "13", "9"]


def test_only_names_that_a_spreadsheet_would_change_are_marked():
    changed = ["=1+1", "-x", "+1", "@a", " =1", "\tx", "007", "1E5", "1-2", "3/4", "12:30", "SEPT2"]
    changed += ["MARCH1", "1.50", "50%", "true", "1234567890123456", "'x", "(5)", "2 pm"]
    kept = ["cell", "0", "10", "007.png", "2024-01-02/a.png", "e1", "may", "1a", "细胞", "x=1"]
    assert [as_text(name) for name in changed] == [f"'{name}" for name in changed]
    assert [as_text(name) for name in kept] == kept


def test_label_maps_get_areas_and_runs_by_class(ids, stand_in, tmp_path):
    stand_in("semantic-fpn", "abcde")
    out = maskwright.predict("model", tmp_path / "in", out=tmp_path / "out", format="csv,kaggle")
    areas = [int(row["area"]) for row in rows(out / "areas.csv")]
    assert areas == [ids.size, 0, 0, 0, 0, *((ids == label).sum() for label in range(5))]
    for label, row in enumerate(rows(out / "kaggle.csv")[5:]):
        assert row["ClassId"] == str(10 * (label + 1))
        assert np.array_equal(decoded(row["EncodedPixels"], ids.shape), ids == label)


@pytest.mark.parametrize(
    ("model", "format", "status"),
    [
        ("faster-rcnn", "kaggle", 1),
        ("faster-rcnn", "instance-png", 1),
        ("segnet", "labelme", 1),
        ("mask-rcnn", "label-maps", 1),
        ("mask-rcnn", "excel", 2),
    ],
)
def test_a_format_is_refused_before_any_work(
    model, format, status, ids, stand_in, tmp_path, capsys
):
    stand_in(model)
    words = ["predict", "m", str(tmp_path / "in"), f"--out={tmp_path / 'out'}"]
    assert main([*words, "--format=csv", f"--format=csv,{format}"]) == status
    assert format in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("model", ["mask-rcnn", "faster-rcnn", "segnet"])
def test_the_splash_keeps_colour_only_inside(model, stand_in, tmp_path):
    image = np.full((48, 64, 3), (20, 90, 220), np.uint8)
    image[16:32, 8:24] = (230, 40, 40)
    Image.fromarray(image).save(tmp_path / "x.png")
    stand_in(model)
    out = maskwright.predict("model", tmp_path / "x.png", out=tmp_path / "out", style="splash")
    expected = np.array(Image.fromarray(image).convert("L").convert("RGB"))
    expected[16:32, 8:24] = (230, 40, 40)
    assert np.abs(np.array(Image.open(out / "overlays/x.jpg"), int) - expected).max() <= 3


@pytest.fixture
def interruptible():
    """A shell's background jobs, and so their tests, start with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("while_writing", [False, True])
def test_ctrl_c_leaves_whole_results(while_writing, ids, stand_in, tmp_path, monkeypatch):
    out, add = tmp_path / "out", VocWriter.add

    def answer(pixels, card):
        if pixels.any():
            assert len(json.loads((out / "predictions.json").read_bytes())["images"]) == 1
            assert len(rows(out / "counts.csv")) == 1
            signal.raise_signal(signal.SIGINT)
        return stand_in.objects_in(ids[..., None], card)

    def interrupted_add(*arguments):
        signal.raise_signal(signal.SIGINT)
        add(*arguments)

    stand_in(answer=answer)
    if while_writing:
        monkeypatch.setattr(VocWriter, "add", interrupted_add)
    with pytest.raises(KeyboardInterrupt):
        maskwright.predict("model", tmp_path / "in", out=out, format="coco,voc,csv")
    assert len(json.loads((out / "predictions.json").read_bytes())["annotations"]) == 3
    assert len(rows(out / "objects.csv")) == 3
    for format in ("coco", "voc"):
        assert [len(sample.instances) for sample in maskwright.read_dataset(out / format)] == [3]
    assert (out / "overlays/007.jpg").exists()
    assert not list(out.rglob("*.partial"))
