import json

import numpy as np
import pytest
import tifffile
import tiny
from tiny_sam import tiny_sam

import maskwright
from maskwright.core.labels.masks import Bitmap, as_run_lengths
from maskwright.models import prompted


@pytest.fixture
def source(tmp_path):
    """Three images of two objects. The first object has a mask, and the last is a crowd."""
    folder = tiny.write_coco(tmp_path / "source", images=3)
    document = json.loads((folder / "annotations.json").read_text("utf-8"))
    for note in document["annotations"][1:]:
        del note["segmentation"]
    document["annotations"][-1]["iscrowd"] = 1
    (folder / "annotations.json").write_text(json.dumps(document), "utf-8")
    return folder


@pytest.fixture
def perfect_sam(monkeypatch):
    """Outlines what is brighter than the scenes' ground, and doubts each image's last box."""

    def outline(sam, pixels, boxes, passes):
        corners = boxes.astype(int).tolist()
        masks = [Bitmap(pixels.max(2) > 99).within(*box) for box in corners]
        return masks, np.r_[[0.9] * (len(boxes) - 1), 0.25]

    monkeypatch.setattr(prompted, "pretrained_sam", tiny_sam)
    monkeypatch.setattr(prompted, "masks_from_boxes", outline)


@pytest.mark.parametrize("to", ["coco", "voc", "yolo", "labelme"])
def test_every_format_gets_the_masks_and_says_that_a_model_made_them(
    source, perfect_sam, tmp_path, to
):
    maskwright.convert(source, to=to, out=tmp_path / "out", masks_from_boxes=True)
    written = maskwright.read_dataset(tmp_path / "out")
    for number in (0, 1):
        pairs = zip(
            written[number].instances.masks, tiny.scene(number).instances.masks, strict=True
        )
        for pair in pairs:
            found, true = (as_run_lengths(mask, 64, 64).to_array() for mask in pair)
            assert (found == true).all()
    note = (tmp_path / "out/MODEL_LABELLED.md").read_text("utf-8")
    assert "4 masks are model-labelled" in note and "other 1 came" in note
    assert note.count("- 0.25 ") == 3


def test_coco_marks_only_what_the_model_made(source, perfect_sam, tmp_path):
    maskwright.convert(source, to="coco", out=tmp_path / "out", masks_from_boxes=True)
    notes = json.loads((tmp_path / "out/train.json").read_text("utf-8"))["annotations"]
    given = json.loads((source / "annotations.json").read_text("utf-8"))["annotations"]
    assert [note.get("model_labelled") for note in notes] == [None, *["SAM 2.1-tiny"] * 4, None]
    assert [note["bbox"] for note in notes] == [note["bbox"] for note in given]
    assert notes[0]["segmentation"] == given[0]["segmentation"]


def test_deep_images_with_many_channels_go_through_sam(tmp_path, monkeypatch):
    monkeypatch.setattr(prompted, "pretrained_sam", tiny_sam)
    (tmp_path / "in").mkdir()
    pixels = np.random.default_rng(0).integers(0, 4000, (5, 60, 80), np.uint16)
    tifffile.imwrite(tmp_path / "in/a.tif", pixels, imagej=True, metadata={"axes": "CYX"})
    document = {
        "images": [{"id": 1, "file_name": "a.tif", "width": 80, "height": 60}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 20, 30, 25]}],
        "categories": [{"id": 1, "name": "cell"}],
    }
    (tmp_path / "in/boxes.json").write_text(json.dumps(document), "utf-8")
    maskwright.convert(tmp_path / "in", to="coco", out=tmp_path / "out", masks_from_boxes=True)
    [mask] = maskwright.read_dataset(tmp_path / "out")[0].instances.masks
    assert mask.area == mask.bitmap().within(10, 20, 40, 45).area > 0


def test_without_the_weights_nothing_is_written_unless_no_mask_is_lacking(
    source, tmp_path, monkeypatch
):
    monkeypatch.setattr("maskwright.models.prompted.weights.REPOSITORY", "nobody/absent")
    with pytest.raises(maskwright.MaskwrightError, match="can't be downloaded"):
        maskwright.convert(source, to="coco", out=tmp_path / "out", masks_from_boxes=True)
    assert not (tmp_path / "out").exists()
    whole = tiny.write_coco(tmp_path / "whole", images=2)
    maskwright.convert(whole, to="coco", out=tmp_path / "out", masks_from_boxes=True)
    assert not (tmp_path / "out/MODEL_LABELLED.md").exists()
