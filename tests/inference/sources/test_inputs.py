import numpy as np
import pytest
import tiny
from PIL import Image

import maskwright
from maskwright import MaskwrightError
from maskwright.inference.sources.inputs import find_inputs


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_equal_names_do_not_collide(tmp_path):
    touch(tmp_path, "in/a/x.png", "in/b/x.png", "in/b/x.JPG", "in/b/notes.txt", "in/._x.png")
    found = find_inputs([tmp_path / "in"], tmp_path / "out")
    outputs = [source.output(tmp_path / "out", ".png") for source in found]
    names = [path.relative_to(tmp_path / "out").as_posix() for path in outputs]
    assert names == ["a/x.png", "b/x.JPG.png", "b/x.png.png"]


def test_earlier_results_are_not_taken_for_input_nor_inputs_overwritten(tmp_path):
    touch(tmp_path, "x.png", "out/overlays/x.jpg")
    assert [s.name.name for s in find_inputs([tmp_path], tmp_path / "out")] == ["x.png"]
    with pytest.raises(MaskwrightError, match="written over"):
        find_inputs([tmp_path / "out/overlays"], tmp_path / "out")


def save(folder, pixels, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)


def names_in(*paths):
    return [source.name.as_posix() for source in find_inputs(paths, paths[0] / "new")]


PHOTO = tiny.scene(0).image
MASK = 255 * np.uint8(PHOTO.max(2) > 100)


@pytest.mark.parametrize("model", ["mask-rcnn", "segnet"])
def test_the_results_of_any_out_are_left_out(model, stand_in, tmp_path, caplog):
    stand_in(model)
    save(tmp_path, PHOTO, "a.png", "day2/b.png")
    options = {"format": "coco,labelme"}
    if model == "segnet":
        options = {"format": "label-maps", "uncertainty": True}
    for out in ("first", "day2/deep/second", "day2"):
        maskwright.predict("model", tmp_path / "a.png", out=tmp_path / out, **options)
    with caplog.at_level("INFO"):
        assert names_in(tmp_path) == ["a.png", "day2/b.png"]
    assert "Left out as earlier results" in caplog.text
    assert names_in(tmp_path / "first/overlays") == ["a.jpg"]


def test_results_that_were_copied_without_their_hidden_files_are_left_out(tmp_path):
    save(tmp_path, PHOTO, "a.png", "copy/overlays/b.jpg", "copy/coco/images/b.png")
    touch(tmp_path, "copy/predictions.json")
    assert names_in(tmp_path) == ["a.png"]


@pytest.mark.parametrize(
    "mask",
    [
        "masks/a.png",
        "masks/a.jpg",
        "labels/train/another_name.png",
        "SegmentationClass/a.png",
        "01_GT/man_seg000.tif",
        "nuclei_masks/a.png",
        "nuclei/a.png",
        "images/a_mask.png",
        "images/a_cp_masks.png",
        "images/a_cells_gt.png",
    ],
)
def test_a_dataset_s_masks_are_left_out(mask, tmp_path, caplog):
    save(tmp_path, PHOTO, "images/a.png")
    save(tmp_path, np.kron(MASK, np.ones((8, 8), np.uint8)), mask)
    with caplog.at_level("INFO"):
        assert names_in(tmp_path) == ["a.png"]
    assert f"masks or labels: 1 file in {(tmp_path / mask).parent}" in caplog.text
    assert len(names_in(tmp_path / "images/a.png", tmp_path / mask)) == 2


def test_blank_slices_do_not_hide_a_folder_of_masks_with_no_telling_name(tmp_path):
    mask = np.kron(MASK, np.ones((8, 8), np.uint8))
    for z, pair in enumerate([(PHOTO, 0 * mask), (0 * PHOTO, mask), (PHOTO, mask)]):
        for folder, pixels in zip(("raw", "mitochondria"), pair, strict=True):
            save(tmp_path, pixels, f"{folder}/{z}.png")
    assert [found.path.parent.name for found in find_inputs([tmp_path], tmp_path / "out")] == [
        "raw"
    ] * 3


def test_a_folder_of_masks_that_is_given_by_name_is_predicted_on(tmp_path):
    save(tmp_path, PHOTO, "images/a.png")
    save(tmp_path, MASK, "masks/a.png")
    assert names_in(tmp_path / "images", tmp_path / "masks") == ["images/a.png", "masks/a.png"]


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("labels/a.png", PHOTO),
        ("masks/a.jpg", PHOTO),
        ("face_masks/a.png", PHOTO),
        ("bottles/a_label.png", PHOTO),
        ("barcode_labels/b.png", MASK),
        ("day2/a.png", 0 * PHOTO),
        ("binned/a.png", PHOTO.repeat(2, 0).repeat(2, 1)),
        ("overlay_welds/b.png", PHOTO),
    ],
)
def test_photos_that_are_only_named_like_masks_are_predicted_on(name, pixels, tmp_path):
    save(tmp_path, PHOTO, "bottles/a.png")
    save(tmp_path, pixels, name)
    assert name.removeprefix("bottles/") in names_in(tmp_path)
