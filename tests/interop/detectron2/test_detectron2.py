"""Imported detectron2 models against what detectron2 itself detected with the same weights."""

import pickle
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import yaml
from oracles import detections
from oracles.detectron2_cases import CASES, expected, image, seeded_state

import maskwright
from maskwright import MaskwrightError
from maskwright.interop import importing
from maskwright.interop.detectron2.config import read_config
from maskwright.models.files.outside_weights import read_tensors
from maskwright.models.model_file import load_card


def write_config(file, changes):
    nested = {}
    for key, value in changes.items():
        *sections, last = key.split(".")
        section = nested
        for name in sections:
            section = section.setdefault(name, {})
        section[last] = value
    file.write_text(yaml.safe_dump(nested), encoding="utf-8")
    return file


def import_case(case, folder, **options):
    torch.save({"model": seeded_state(case), "iteration": 9}, folder / "model_final.pth")
    config = write_config(folder / "config.yaml", CASES[case])
    out = folder / "model.safetensors"
    return maskwright.import_weights(folder / "model_final.pth", out=out, config=config, **options)


@pytest.mark.parametrize("case", CASES)
def test_every_detection_is_found_again(case, tmp_path, caplog):
    model = maskwright.load(import_case(case, tmp_path))
    found = detections.of_model(model, image())
    detections.assert_found_again(found, expected(case), box=0.01, score=1e-3)
    assert detections.worst_errors(found, expected(case))[2] < 0.002
    assert "MODEL.RPN.NMS_THRESH" in caplog.text  # as an assumption
    assert "--lift-limits" in caplog.text


def test_with_lifted_limits_a_crowded_image_has_more_objects(tmp_path):
    file = import_case("unusual", tmp_path, lift_limits=True, classes=["a", "b", "c"])
    assert (load_card(file).classes, load_card(file).min_score) == (["a", "b", "c"], 0.1)
    assert len(maskwright.load(file).predict(image(), 0.5)) > len(expected("unusual")[0])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_zoo_pickle_gives_its_arrays(protocol, tmp_path):
    tensors = {"a.weight": torch.randn(2, 3, 4), "b": torch.randn(3, 5).T, "c": torch.ones(())}
    arrays = OrderedDict((name, tensor.numpy()) for name, tensor in tensors.items())
    stored = {"model": arrays | {"big": arrays["b"].astype(">f8")}, "__author__": "someone"}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(stored, protocol))
    wanted = {f"model.{name}": t for name, t in (tensors | {"big": tensors["b"]}).items()}
    torch.testing.assert_close(read_tensors(tmp_path / "a.pkl"), wanted, rtol=0, atol=0)


def test_no_code_in_a_pickle_is_run(tmp_path):
    class Toucher:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"model": Toucher()}))
    with pytest.raises(MaskwrightError, match=r"a\.pkl holds a Python object"):
        read_tensors(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


def test_a_zoo_config_inherits_from_its_base(tmp_path):
    base = (
        "MODEL:\n  RPN: {NMS_THRESH: 0.6, BBOX_REG_WEIGHTS: '(1., 2., 3., 4.)'}\n  MASK_ON: False"
    )
    (tmp_path / "base.yaml").write_text(base, encoding="utf-8")
    own = '_BASE_: "base.yaml"\nMODEL:\n  MASK_ON: True'
    (tmp_path / "own.yaml").write_text(own, encoding="utf-8")
    settings = read_config(tmp_path / "own.yaml")
    assert settings.get("MODEL.MASK_ON", False, bool) is True
    assert settings.get("MODEL.RPN.BBOX_REG_WEIGHTS", [], list[float]) == [1, 2, 3, 4]
    (tmp_path / "base.yaml").unlink()
    with pytest.raises(MaskwrightError, match=r"base\.yaml can't be read.*cfg\.dump"):
        read_config(tmp_path / "own.yaml")


@pytest.fixture(scope="module")
def state():
    return seeded_state("unusual")


@pytest.mark.parametrize(
    ("tensors", "changes", "message"),
    [
        ({"roi_heads.keypoint_head.conv_fcn1.weight": torch.ones(1)}, {}, "no roi_heads.keypoint"),
        ({"roi_heads.box_predictor.0.cls_score.weight": 1}, {}, "Cascade R-CNN"),
        ({"roi_heads.res5.0.conv1.weight": 1}, {}, "C4 model"),
        ({"sem_seg_head.predictor.weight": 1}, {}, "panoptic"),
        ({"head.cls_subnet.0.weight": 1}, {}, "RetinaNet"),
        ({"blobs.conv1_w": 1}, {}, "first Detectron"),
        ({"backbone.fpn_lateral2.norm.running_var": None}, {}, "group or layer norm"),
        ({"backbone.fpn_lateral2.weight": None}, {}, "without FPN"),
        ({"roi_heads.box_head.fc1.bias": None}, {}, "has no roi_heads.box_head.fc1.bias"),
        ({}, {"MODEL.ANCHOR_GENERATOR.NAME": "RotatedAnchorGenerator"}, "RotatedAnchorGenerator"),
        ({}, {"MODEL.FPN.FUSE_TYPE": "avg"}, "FUSE_TYPE 'avg', and only 'sum'"),
        ({}, {"MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIPool"}, "POOLER_TYPE 'ROIPool'"),
        ({}, {"MODEL.ROI_HEADS.NUM_CLASSES": 80}, "not the config of these weights.*80, not 3"),
        ({}, {"MODEL.ANCHOR_GENERATOR.SIZES": [[32]]}, "must give 6 anchors"),
        ({}, {"INPUT.MIN_SIZE_TEST": "big"}, "gives INPUT.MIN_SIZE_TEST as 'big'"),
    ],
)
def test_the_rest_is_refused_by_name(tensors, changes, message, state, tmp_path, monkeypatch):
    changed = {name: tensor for name, tensor in (state | tensors).items() if tensor is not None}
    monkeypatch.setattr(importing, "read_tensors", lambda _: changed)
    config = write_config(tmp_path / "config.yaml", CASES["unusual"] | changes)
    with pytest.raises(MaskwrightError, match=message):
        maskwright.import_weights("x.pth", out=tmp_path / "x.safetensors", config=config)
