import numpy as np
from PIL import Image
from pycocotools import mask as oracle_mask
from pycocotools.coco import COCO

from maskwright.api.demo_scenes import write_scenes


def test_the_annotations_describe_the_pictures(tmp_path):
    write_scenes(tmp_path, 30, seed=1)
    coco = COCO(tmp_path / "annotations.json")
    assert len(coco.imgs) == 30
    assert {row["category_id"] for row in coco.anns.values()} == set(coco.cats) == {1, 2, 3, 4}
    for number, image in coco.imgs.items():
        annotations = coco.imgToAnns[number]
        assert 3 <= len(annotations) <= 7
        for row in annotations:
            assert row["bbox"] == oracle_mask.toBbox(row["segmentation"]).tolist()
            assert row["area"] == oracle_mask.area(row["segmentation"])
        layers = sum(coco.annToMask(row) for row in annotations)
        assert layers.max() == 1
        with Image.open(tmp_path / "images" / image["file_name"]) as picture:
            bright = np.asarray(picture).max(2) > 125
        assert (bright & (layers > 0)).sum() / (bright | (layers > 0)).sum() > 0.95


def test_the_seed_decides_the_pictures(tmp_path):
    def pictures(name, seed):
        write_scenes(tmp_path / name, 3, seed)
        return [path.read_bytes() for path in sorted((tmp_path / name / "images").iterdir())]

    first = pictures("first", seed=1)
    assert pictures("same", seed=1) == first
    assert len({*first, *pictures("other", seed=2)}) == 6
