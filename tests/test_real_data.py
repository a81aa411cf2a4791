import math

import pytest
import tiny

import maskwright

pytestmark = pytest.mark.usefixtures("narrow")
SETS = {
    "balloon": "mask-rcnn",
    "bccd": "faster-rcnn",
    "camvid": "semantic-fpn",
    "coco-mini": "mask-rcnn",
    "kitti-mini": "faster-rcnn",
    "labelme-mini/bbox_detection": "faster-rcnn",
    "labelme-mini/instance_segmentation": "mask-rcnn",
    "labelme-mini/primitives": "mask-rcnn",
    "labelme-mini/tutorial": "mask-rcnn",
    "nuclei": "mask-rcnn",
    "yolo-mini/instance_segmentation": "mask-rcnn",
    "yolo-mini/object_detection": "faster-rcnn",
}


@pytest.mark.parametrize(("name", "model"), SETS.items())
def test_every_public_set_trains_a_few_steps(real_data, tmp_path, name, model):
    options = tiny.QUICK | {"image_size": 96, "ignore_label": 11 if name == "camvid" else None}
    maskwright.train(real_data / name, out=tmp_path, steps=3, val_fraction=0.02, **options)
    losses = [record["loss"] for record in tiny.metrics(tmp_path) if "loss" in record]
    assert len(losses) == 3
    assert all(map(math.isfinite, losses))
    assert f'model = "{model}"' in (tmp_path / "settings.toml").read_text(encoding="utf-8")
