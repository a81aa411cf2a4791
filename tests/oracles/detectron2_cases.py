"""Seeded weights under detectron2's names, and what detectron2 itself detects with them.

    D2/bin/python tests/oracles/detectron2_cases.py FOLDER

with a Python that has detectron2 writes `detectron2.json` anew, and into FOLDER each case's
`model_final.pth` and `config.yaml` as detectron2 saves them. Its modulated deformable convolution
has no CPU kernel, so torchvision's stands in for that one operator.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

EXPECTED = Path(__file__).with_name("detectron2.json")
_SMALL = {
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 16,
    "MODEL.ROI_HEADS.NUM_CLASSES": 3,
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0.1,
    "MODEL.RPN.PRE_NMS_TOPK_TEST": 30,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 50,
    "MODEL.MASK_ON": True,
    "INPUT.MIN_SIZE_TEST": 100,
    "INPUT.MAX_SIZE_TEST": 150,
    "TEST.DETECTIONS_PER_IMAGE": 15,
}
# What each changes in detectron2's Base-RCNN-FPN.yaml.
CASES = {
    "plain": _SMALL,
    "deformable": _SMALL | {"MODEL.RESNETS.DEFORM_ON_PER_STAGE": [False, True, True, True]},
    "modulated": _SMALL
    | {
        "MODEL.RESNETS.DEFORM_ON_PER_STAGE": [False, False, True, False],
        "MODEL.RESNETS.DEFORM_MODULATED": True,
        "MODEL.RESNETS.STRIDE_IN_1X1": False,
        "MODEL.ROI_MASK_HEAD.CLS_AGNOSTIC_MASK": True,
        "MODEL.ROI_MASK_HEAD.POOLER_RESOLUTION": 10,
        "INPUT.MAX_SIZE_TEST": 400,
    },
    "unusual": _SMALL
    | {
        "MODEL.MASK_ON": False,
        "MODEL.RESNETS.DEPTH": 18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
        "MODEL.FPN.NORM": "FrozenBN",
        "MODEL.PIXEL_MEAN": [120.0, 100.0, 80.0],
        "MODEL.PIXEL_STD": [0.5, 1.0, 2.0],
        "INPUT.FORMAT": "RGB",
        "INPUT.MIN_SIZE_TEST": 0,
        "MODEL.ANCHOR_GENERATOR.SIZES": [[20, 50]],
        "MODEL.ANCHOR_GENERATOR.OFFSET": 0.5,
        "MODEL.RPN.BBOX_REG_WEIGHTS": [2.0, 1.0, 3.0, 4.0],
        "MODEL.RPN.CONV_DIMS": [16, 24],
        "MODEL.ROI_BOX_HEAD.NUM_CONV": 2,
        "MODEL.ROI_BOX_HEAD.NUM_FC": 1,
        "MODEL.ROI_BOX_HEAD.CONV_DIM": 16,
        "MODEL.ROI_BOX_HEAD.NORM": "FrozenBN",
        "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
        "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlign",
        "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 2,
        "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 5,
    },
}


def image():
    """RGB blocks, of a size that every case but the last must round."""
    blocks = np.random.RandomState(0).randint(0, 256, (11, 19, 3)).astype(np.uint8)
    return np.ascontiguousarray(blocks.repeat(11, 0).repeat(11, 1)[:113, :199])


def seeded_state(case):
    """A state dict in which activations stay near 1 all the way."""
    changes, state, rng = CASES[case], {}, np.random.RandomState(0)
    unusual = case == "unusual"

    def uniform(*shape):  # a long stretch, repeated: drawing them all would take seconds
        return torch.from_numpy(np.resize(rng.rand(10007).astype("f") - 0.5, shape))

    def layer(name, *shape, gain=1.4, norm=0.0):
        state[f"{name}.weight"] = uniform(*shape) * gain * (12 / np.prod(shape[1:])) ** 0.5
        parts = {"bias": 0.2 * uniform(shape[0])}
        if norm:
            a, b, c, d = uniform(4, shape[0])
            parts = {"weight": norm * (1 + a), "bias": b / 5, "running_mean": c / 5}
            parts = {f"norm.{n}": t for n, t in (parts | {"running_var": 1 + d}).items()}
        state.update({f"{name}.{part}": values for part, values in parts.items()})

    layer("backbone.bottom_up.stem.conv1", 64, 3, 7, 7, gain=0.02, norm=1)
    inputs, deformed = 64, changes.get("MODEL.RESNETS.DEFORM_ON_PER_STAGE", [False] * 4)
    for stage, blocks in enumerate([2] * 4 if unusual else (3, 4, 6, 3), 2):
        n = 16 << stage
        outputs = n if unusual else 4 * n
        for name in (f"backbone.bottom_up.res{stage}.{block}" for block in range(blocks)):
            layer(f"{name}.conv1", n, inputs, *[3 if unusual else 1] * 2, norm=1)
            layer(f"{name}.conv2", n, n, 3, 3, norm=0.3 if unusual else 1)
            if not unusual:
                layer(f"{name}.conv3", outputs, n, 1, 1, norm=0.3)
            if inputs != outputs:
                layer(f"{name}.shortcut", outputs, inputs, 1, 1, gain=1, norm=1)
            if deformed[stage - 2]:
                layer(f"{name}.conv2_offset", 27 if case == "modulated" else 18, n, 3, 3, gain=0.7)
            inputs = outputs
        layer(f"backbone.fpn_lateral{stage}", 16, inputs, 1, 1, gain=0.6, norm=unusual)
        layer(f"backbone.fpn_output{stage}", 16, 16, 3, 3, gain=1, norm=unusual)
    rpn, width, anchors = "proposal_generator.rpn_head", *((24, 6) if unusual else (16, 3))
    if unusual:
        layer(f"{rpn}.conv.conv0", 16, 16, 3, 3)
        layer("roi_heads.box_head.conv1", 16, 16, 3, 3, norm=1)
        layer("roi_heads.box_head.conv2", 16, 16, 3, 3, norm=1)
    layer(f"{rpn}.conv.conv1" if unusual else f"{rpn}.conv", width, 16, 3, 3)
    layer(f"{rpn}.objectness_logits", anchors, width, 1, 1)
    layer(f"{rpn}.anchor_deltas", 4 * anchors, width, 1, 1, gain=0.1)
    layer("roi_heads.box_head.fc1", 32, 16 * (25 if unusual else 49))
    layer("roi_heads.box_predictor.cls_score", 4, 32, gain=0.7)
    layer("roi_heads.box_predictor.bbox_pred", 4 if unusual else 12, 32, gain=0.5)
    if not unusual:
        layer("roi_heads.box_head.fc2", 32, 32)
        for n in range(1, 5):
            layer(f"roi_heads.mask_head.mask_fcn{n}", 16, 16, 3, 3)
        layer("roi_heads.mask_head.deconv", 16, 16, 2, 2, gain=2)
        layer("roi_heads.mask_head.predictor", 1 if case == "modulated" else 3, 16, 1, 1)
    return state


def expected(case):
    from pycocotools import mask as rle

    boxes, scores, ids, masks = json.loads(EXPECTED.read_text("utf-8"))[case]
    masks = masks and [rle.decode({"size": image().shape[:2], "counts": m}) > 0 for m in masks]
    return np.array(boxes), np.array(scores), np.array(ids), masks


def main(folder):
    from detectron2 import model_zoo
    from detectron2.checkpoint import DetectionCheckpointer
    from detectron2.config import get_cfg
    from detectron2.engine import DefaultPredictor
    from detectron2.layers import deform_conv
    from pycocotools import mask as rle
    from torchvision.ops import deform_conv2d

    deform_conv.modulated_deform_conv = lambda x, offset, mask, weight, bias, *geometry: (
        deform_conv2d(x, offset, weight, bias, *geometry[:3], mask)
    )
    lines = []
    for case, changes in CASES.items():
        config = get_cfg()
        config.merge_from_file(model_zoo.get_config_file("Base-RCNN-FPN.yaml"))
        config.merge_from_list(["MODEL.DEVICE", "cpu", *(w for kv in changes.items() for w in kv)])
        predictor, out = DefaultPredictor(config), folder / case
        predictor.model.load_state_dict(seeded_state(case))
        out.mkdir(parents=True, exist_ok=True)
        optimizer = torch.optim.SGD(predictor.model.parameters(), 0.1)
        DetectionCheckpointer(predictor.model, str(out), optimizer=optimizer).save("model_final")
        (out / "config.yaml").write_text(config.dump(), encoding="utf-8")
        found = predictor(image()[:, :, ::-1])["instances"]
        columns = found.pred_boxes.tensor, found.scores, found.pred_classes + 1
        columns = [np.round(column.numpy().astype(float), 5).tolist() for column in columns]
        masks = None
        if found.has("pred_masks"):
            planes = np.asfortranarray(found.pred_masks.permute(1, 2, 0).numpy().astype(np.uint8))
            masks = [mask["counts"].decode() for mask in rle.encode(planes)]
        lines.append(f'"{case}": {json.dumps([*columns, masks])}')
    EXPECTED.write_text("{" + ",\n".join(lines) + "}\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
