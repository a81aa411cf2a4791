"""An imported Keypoint R-CNN against torchvision itself, and through ONNX."""

import numpy as np
import onnxruntime
import pytest
import tiny
import torch
import torchvision
from oracles.detectron2_cases import seeded_state
from torchvision.models.detection import KeypointRCNN, faster_rcnn, keypoint_rcnn
from torchvision.models.detection.backbone_utils import BackboneWithFPN

import maskwright
from maskwright.core.labels.keypoints import COCO_PERSON
from maskwright.interop.torchvision import coco
from maskwright.models.model_file import load_card, load_model

SIZES = {"min_size": 111, "max_size": 173}
IMAGE = tiny.scene(7, size=(173, 111), count=5).image
NAMES = ["nose", "left_ear", "right_ear", "tail"]


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    levels = {f"layer{n + 1}": str(n) for n in range(4)}
    model = KeypointRCNN(
        BackboneWithFPN(torchvision.models.resnet18(), levels, [64, 128, 256, 512], 8),
        box_head=faster_rcnn.TwoMLPHead(8 * 49, 16),
        box_predictor=faster_rcnn.FastRCNNPredictor(16, 2),
        keypoint_head=keypoint_rcnn.KeypointRCNNHeads(8, [12] * 3),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(12, 4),
        **SIZES,
    )
    torch.nn.init.normal_(model.roi_heads.keypoint_predictor.kps_score_lowres.bias)
    return model.eval()


def test_it_finds_its_points_again_also_through_onnx(original, tmp_path):
    torch.save(original.state_dict(), tmp_path / "tv.pth")
    with pytest.raises(maskwright.MaskwrightError, match=r"gives 3 different names, but .* has 4"):
        maskwright.import_weights(
            tmp_path / "tv.pth", out=tmp_path / "m.safetensors", keypoints=NAMES[:3]
        )
    file = maskwright.import_weights(
        tmp_path / "tv.pth", out=tmp_path / "m.safetensors", keypoints=NAMES, **SIZES
    )
    with torch.no_grad():
        [theirs] = original([torch.from_numpy(IMAGE).permute(2, 0, 1) / 255])
    ours = maskwright.load(file).predict(IMAGE, 0.05)
    assert ours.skeleton.flipped == (0, 2, 1, 3)
    session = onnxruntime.InferenceSession(maskwright.export(file, out=tmp_path / "m.onnx"))
    exported = session.run(["boxes", "keypoints"], {"image": IMAGE})
    assert len(theirs["boxes"]) >= 20
    for boxes, points in ((ours.boxes, ours.keypoints), exported):
        gaps = abs(theirs["boxes"].numpy()[:, None] - boxes).max(2)
        assert gaps.min(1).max() < 0.05
        errors = np.hypot(*(points[gaps.argmin(1)] - theirs["keypoints"].numpy())[..., :2].T)
        assert errors.max() < 1


def test_init_coco_knows_the_points_of_a_person_by_name(original, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    monkeypatch.setattr(coco, "user_cache_path", lambda _: tmp_path)
    person = keypoint_rcnn.KeypointRCNNPredictor(12, 17)
    state = original.state_dict() | person.state_dict(prefix="roi_heads.keypoint_predictor.")
    (tmp_path / "checkpoints").mkdir()
    torch.save(state, tmp_path / "checkpoints/keypointrcnn_resnet50_fpn_coco-fc266e95.pth")
    card = load_card(coco.coco_model("keypoint-rcnn"))
    assert (card.classes, card.skeleton) == (["person"], COCO_PERSON)


def test_detectron2s_head_has_the_same_layers_under_other_names(original, tmp_path):
    head = torch.nn.Conv2d(16, 12, 3, padding=1)
    upsampling = keypoint_rcnn.KeypointRCNNPredictor(12, 17)
    state = seeded_state("unusual") | head.state_dict(prefix="roi_heads.keypoint_head.conv_fcn1.")
    state |= upsampling.kps_score_lowres.state_dict(prefix="roi_heads.keypoint_head.score_lowres.")
    torch.save({"model": state}, tmp_path / "d2.pth")
    (tmp_path / "c.yaml").write_text("MODEL: {ANCHOR_GENERATOR: {SIZES: [[20, 50]]}}", "utf-8")
    out = tmp_path / "m.safetensors"
    maskwright.import_weights(tmp_path / "d2.pth", out=out, config=tmp_path / "c.yaml")
    card, network = load_model(out)
    assert (card.task, card.skeleton) == ("keypoints", COCO_PERSON)
    maps, rois = [torch.randn(1, 16, 16, 16)] * 4, torch.tensor([[0, 3.0, 5, 40, 50]])
    pooled = torchvision.ops.roi_align(maps[0], rois, 14, 1 / 4, 0, aligned=True)
    theirs = upsampling(head(pooled).relu()) - upsampling.kps_score_lowres.bias[:, None, None]
    torch.testing.assert_close(network.keypoint_head(maps, rois), theirs, atol=1e-4, rtol=0)
