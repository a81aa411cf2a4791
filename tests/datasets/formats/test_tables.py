"""CSV tables of boxes and of run lengths, and DOTA's lines."""

import csv

import numpy as np
import pytest
from PIL import Image

from maskwright import Kind, check, read_dataset

from .. import scenes as s
from ..layouts import found


@pytest.mark.parametrize(
    "text",
    [
        "Image;Label;X min;Y min;X max;Y max\n007.png;bolt;8,0;12;24;36\n",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\nbolt,8,12,16,24,007.png\n",
        'image_id,width,height,bbox,class\n7,64,48,"[8.0, 12.0, 16.0, 24.0]",bolt\n',
        "ImageID,LabelName,XMin,XMax,YMin,YMax\n007,bolt,0.125,0.375,0.25,0.75\n",
        "file\tclass\tcx\tcy\twidth\theight\nC:\\x\\007.png\tbolt\t16\t24\t16\t24\n",
        "images/007.png,8,12,24,36,bolt\nimages/b.png,,,,,\n",
    ],
)
def test_tables_of_boxes(text, tmp_path):
    s.write_images(tmp_path / "images", s.scenes_of("007.png", "b.png"))
    s.write_text(tmp_path / "labels.csv", text)
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, dataset.boxes.tolist()) == (("bolt",), [[8, 12, 24, 36]])
    assert len(dataset) == 1 + ("b.png" in text)


def runs(flat):
    edges = np.flatnonzero(np.diff(flat, prepend=False, append=False))
    return " ".join(f"{start + 1} {end - start}" for start, end in edges.reshape(-1, 2))


@pytest.mark.parametrize("column", ["EncodedPixels", "annotation"])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("height", [48, 64])
def test_the_order_of_runs_is_found_from_the_images(column, order, height, tmp_path):
    scene = s.Scene("a.png", [s.Thing("3", (30, 4, 60, 26), "ell")], 64, height)
    s.write_images(tmp_path / "train", [scene])
    mask = scene.things[0].mask(64, height)
    rows = f"ImageId_ClassId,{column}\na.png_1,\na.png_3,{runs(mask.ravel(order))}\n"
    s.write_text(tmp_path / "train.csv", rows)
    s.write_text(tmp_path / "sample_submission.csv", f"ImageId,{column}\nb.png,1 2\n")
    dataset = read_dataset(tmp_path)
    bitmap = dataset[0].instances.masks[0].bitmap()
    assert (dataset.classes, bitmap.box, bitmap.area) == (("3",), (30, 4, 60, 26), mask.sum())


def test_a_long_row_of_separate_regions(tmp_path):
    mask = np.zeros((600, 400), bool)
    mask[::4, :199] = mask[::4, 201:] = True
    Image.fromarray(mask).save(tmp_path / "a.png")
    text, limit = runs(mask.ravel("F")), csv.field_size_limit()
    s.write_text(tmp_path / "masks.csv", f"img,rle_mask\na.png,{text}\n")
    assert "--masks-as components" in found(check(tmp_path), "unsure_interpretation")[0]
    assert len(read_dataset(tmp_path, masks_as="components").boxes) == 300
    assert len(text) > limit == csv.field_size_limit()


def test_dota_difficulty_and_files_with_only_a_header(tmp_path):
    s.write_images(tmp_path / "images", s.scenes_of("a.png", "b.png"))
    lines = "10 2 20 12 12 20 2 10 small-vehicle 1\n30 2 40 2 40 9 30 9 ship\n"
    s.write_text(tmp_path / "labelTxt/a.txt", lines)
    s.write_text(tmp_path / "labelTxt/b.txt", "imagesource:GoogleEarth\ngsd:null\n")
    dataset = read_dataset(tmp_path)
    assert (len(dataset), dataset.kinds.tolist()) == (2, [Kind.DIFFICULT, Kind.NORMAL])
    assert dataset.mask_areas().tolist() == [160, 70]
