"""Predictions as datasets: read back from where they lie, and corrected by hand."""

import base64
import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image

import maskwright
from maskwright import MaskwrightError
from maskwright.core.images import read_image
from maskwright.core.labels.masks import Bitmap, as_run_lengths
from maskwright.datasets.files.predicted import DATASET_FORMATS
from maskwright.datasets.records.contours import editable_outlines
from maskwright.inference.writers import registry as table

OBJECT_FORMATS = ["coco", "voc", "yolo", "labelme", "instance-png"]
NAMES = ("007", "细胞, <b>")


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def awkward_shapes():
    ids = np.zeros((40, 60), np.uint8)
    ids[2:22, 2:22], ids[8:16, 8:16] = 1, 0  # a hole,
    ids[10:14, 10:14] = 2  # with another object in it
    ids[0:6, 30:40] = ids[30:40, 50:60] = 3  # two parts, at the image's edges
    return ids


@pytest.fixture
def photos(tmp_path):
    """The folder, and the file behind each name that the datasets should have."""
    files = {
        "train_x": "train/x.png",
        "test_x": "test/x.png",
        "face_mask.v2": "face_mask.v2.png",
        "empty": "empty.png",
        "turned": "turned.png",
        "crowded": "crowded.tif",
    }
    files = {stem: tmp_path / "in" / name for stem, name in files.items()}
    save(files["train_x"], awkward_shapes())
    save(files["test_x"], awkward_shapes()[::-1])
    save(files["face_mask.v2"], awkward_shapes()[:, ::-1])
    save(files["empty"], np.zeros((20, 30), np.uint8))
    exif = Image.Exif()
    exif[274] = 6
    save(files["turned"], awkward_shapes()[:, :55], exif=exif)
    cells = np.arange(1, 301, dtype=np.uint16).reshape(15, 20)
    tifffile.imwrite(files["crowded"], np.kron(cells, np.pad(np.ones((3, 3), np.uint16), (0, 1))))
    return tmp_path / "in", files


def by_stem(dataset):
    return {sample.name.rpartition("/")[2].rpartition(".")[0]: sample for sample in dataset}


@pytest.mark.parametrize("format", OBJECT_FORMATS)
def test_masks_read_back_pixel_for_pixel(format, photos, stand_in, tmp_path):
    stand_in(classes=NAMES)
    folder, files = photos
    out = maskwright.predict("model", folder, out=tmp_path / "out", format=format)
    dataset = maskwright.read_dataset(out)
    samples = by_stem(dataset)
    assert samples.keys() == files.keys()
    assert list(dataset.splits) == ["train"]
    for stem, sample in samples.items():
        ids = read_image(files[stem])
        assert np.array_equal(sample.read_image(), ids)
        painted = np.zeros_like(ids[..., 0])
        for label, mask in zip(sample.instances.labels, sample.instances.masks or (), strict=True):
            inside = as_run_lengths(mask, *painted.shape).to_array()
            number = np.bincount(ids[inside, 0]).argmax()
            assert dataset.classes[label] == NAMES[number % 2]
            painted[inside] = number
        # Only LabelMe's outlines are thinned, for the hand that corrects them.
        slack = 0.02 * np.count_nonzero(ids) if format == "labelme" else 0
        assert (painted != ids[..., 0]).sum() <= slack, stem
        assert len(sample.instances) == ids.max()


@pytest.mark.parametrize("format", OBJECT_FORMATS[:4])
def test_boxes_read_back(format, photos, stand_in, tmp_path):
    stand_in("faster-rcnn")
    out = maskwright.predict("model", photos[0] / "train", out=tmp_path / "out", format=format)
    dataset = maskwright.read_dataset(out / format)
    expected = [[2, 2, 22, 22], [10, 10, 14, 14], [30, 0, 60, 40]]
    assert dataset.task == "boxes"
    assert np.allclose(dataset[0].instances.boxes, expected, atol=1e-3)


def test_yolo_is_as_its_trainers_want_it(photos, stand_in, tmp_path):
    stand_in("faster-rcnn", NAMES)
    out = maskwright.predict("model", photos[0], out=tmp_path / "out", format="yolo") / "yolo"
    settings = yaml.safe_load((out / "data.yaml").read_text(encoding="utf-8"))
    assert settings["names"] == list(NAMES)
    assert (out / settings["train"] / "train_x.png").exists()
    assert settings["val"] == settings["train"]
    assert np.loadtxt(out / "labels/train_x.txt")[0] == pytest.approx([1, 0.2, 0.3, 1 / 3, 0.5])
    assert not (out / "labels/empty.txt").read_bytes()


def test_voc_corners_are_whole_numbers(photos, stand_in, tmp_path):
    boxes = [[10.4, 2.6, 20.5001, 9.2], [59.7, 5.1, 60, 5.3]]
    stand_in("faster-rcnn", answer=lambda *_: maskwright.Instances(boxes, scores=[0.9, 0.8]))
    out = maskwright.predict("model", photos[1]["train_x"], out=tmp_path / "out", format="voc")
    root = ElementTree.parse(out / "voc/Annotations/x.xml")
    corners = [[int(corner.text) for corner in box] for box in root.iter("bndbox")]
    assert corners == [[11, 4, 21, 9], [60, 6, 60, 6]]
    predicted = json.loads((out / "predictions.json").read_bytes())["annotations"]
    assert predicted[0]["bbox"][0] == pytest.approx(10.4)


def test_the_flags_offer_exactly_the_formats_in_the_tables():
    folders = {f.name for f in table.FORMATS if not f.files and not f.measured}
    assert folders == {*DATASET_FORMATS}


def test_label_maps_read_back(photos, stand_in, tmp_path):
    stand_in("semantic-fpn", NAMES)
    out = maskwright.predict("model", photos[0], out=tmp_path / "out", format="label-maps")
    dataset = maskwright.read_dataset(out)
    assert list(dataset.classes) == list(NAMES)
    assert by_stem(dataset).keys() == photos[1].keys()
    for sample in dataset:
        assert np.array_equal(sample.read_label_map(), sample.read_image()[..., 0] % 2)


def test_labelme_can_show_a_deep_image(photos, stand_in, tmp_path):
    out = maskwright.predict("model", photos[1]["crowded"], out=tmp_path / "out", format="labelme")
    document = json.loads((out / "labelme/crowded.json").read_bytes())
    shown = Image.open(io.BytesIO(base64.b64decode(document["imageData"])))
    assert (shown.mode, shown.size) == ("RGB", (document["imageWidth"], document["imageHeight"]))
    assert np.array(shown).max() == 255
    assert document["imagePath"] == "crowded.tif"


@pytest.mark.parametrize("radius", [3, 8, 30, 200])
def test_outlines_to_correct_have_few_corners_and_keep_holes(radius):
    y, x = np.mgrid[-210:210, -210:210]
    ring = (np.hypot(x - 0.3, y) < radius) & (np.hypot(x, y - 0.2) > radius / 3)
    outline = editable_outlines(Bitmap(ring).trimmed())
    filled = as_run_lengths(outline, 420, 420).to_array()
    assert (filled & ring).sum() / (filled | ring).sum() >= 0.98
    assert sum(map(len, outline.rings)) < 130


def test_several_formats_lie_side_by_side(photos, stand_in, tmp_path):
    out = maskwright.predict("model", photos[0], out=tmp_path / "out", format=OBJECT_FORMATS)
    with pytest.raises(MaskwrightError, match="coco and voc and yolo"):
        maskwright.read_dataset(out)
    for format in OBJECT_FORMATS:
        assert len(maskwright.read_dataset(out, format=format, unlabelled="empty")) == 6


def test_overlays_never_stand_in_for_the_images(photos, stand_in, tmp_path):
    out = maskwright.predict("model", photos[0] / "train", out=tmp_path / "out", style="splash")
    with pytest.raises(MaskwrightError, match="--format coco"):
        maskwright.read_dataset(out)
    (out / "x.png").write_bytes(photos[1]["train_x"].read_bytes())
    assert list(maskwright.read_dataset(out, unlabelled="empty").names) == [
        f"{out.as_posix()}/x.png"
    ]


def test_results_among_the_photos_are_read_and_are_no_input(photos, stand_in):
    folder = photos[0] / "train"
    for _ in range(2):
        maskwright.predict("model", folder, out=folder, format="labelme")
    assert list(maskwright.read_dataset(folder).names) == [f"{folder.as_posix()}/labelme/x.png"]


@pytest.mark.parametrize(
    ("format", "file"),
    [
        ("labelme", "train_x.json"),
        ("voc", "Annotations/train_x.xml"),
        ("yolo", "labels/train_x.txt"),
        ("instance-png", "instances/train_x.png"),
    ],
)
def test_corrections_outlast_another_run(format, file, photos, stand_in, tmp_path, caplog):
    files = photos[1]
    both = [files["train_x"], files["test_x"]]
    out = maskwright.predict("model", both, out=tmp_path / "out", format=format)
    corrected = (out / format / file).read_bytes() + b"\n"
    (out / format / file).write_bytes(corrected)
    for stem in ("train_x", "test_x"):
        save(files[stem], np.zeros((30, 30), np.uint8))
    for _ in range(2):
        maskwright.predict("model", both, out=out, format=format)
    assert (out / format / file).read_bytes() == corrected
    assert str(out / format / file) in caplog.text
    samples = by_stem(maskwright.read_dataset(out))
    assert (samples["train_x"].size, len(samples["train_x"].instances)) == ((60, 40), 3)
    assert (samples["test_x"].size, len(samples["test_x"].instances)) == ((30, 30), 0)


def test_what_is_not_ours_or_means_other_classes_is_refused(photos, stand_in, tmp_path):
    image = photos[1]["train_x"]
    out = maskwright.predict("model", image, out=tmp_path / "out", format="coco,yolo")
    before = (out / "predictions.json").read_bytes()
    stand_in(classes=("odd", "even"))
    (out / "counts.csv").write_text("mine", encoding="utf-8")
    (out / "voc").mkdir()
    for format, cause in [
        ("csv", "didn't write"),
        ("voc", "didn't"),
        ("coco,yolo", "other classes"),
    ]:
        with pytest.raises(MaskwrightError, match=cause):
            maskwright.predict("model", image, out=out, format=format)
    assert len(maskwright.read_dataset(out / "coco")[0].instances) == 3
    (out / "coco/annotations.json").write_text("{}", encoding="utf-8")
    with pytest.raises(MaskwrightError, match="was changed"):
        maskwright.predict("model", image, out=out, format="coco")
    assert (out / "predictions.json").read_bytes() == before


@pytest.mark.parametrize(("name", "kind"), [("scan", "TIFF"), ("x.dat", "PNG"), ("x.gif", "GIF")])
def test_a_copy_gets_a_suffix_by_which_it_is_found(name, kind, stand_in, tmp_path):
    stand_in(answer=lambda _, card: stand_in.objects_in(awkward_shapes()[..., None], card))
    save(tmp_path / name, awkward_shapes(), format=kind)
    out = maskwright.predict("model", tmp_path / name, out=tmp_path / "out", format="yolo")
    assert len(maskwright.read_dataset(out)[0].instances) == 3
