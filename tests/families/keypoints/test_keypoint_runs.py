"""Planning a Keypoint R-CNN, and its runs: resumed, fine-tuned, scored and exported."""

import json
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxruntime
import posed
import pytest
import tiny
import torch
from stored.measures import STORED

import maskwright
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.options.train_options import TrainOptions
from maskwright.families.keypoints.erasing import with_objects_erased
from maskwright.inference.predictor import Predictor
from maskwright.models.model_file import load_model, save_model
from maskwright.models.registry import build_network
from maskwright.planning.plan import Hardware
from maskwright.planning.planner import make_plan
from maskwright.planning.statistics.profile import profile_of
from maskwright.training.run.finetuning import warn_of_unlearnt_keypoints
from maskwright.training.run.verdict import _point_errors

pytestmark = pytest.mark.usefixtures("narrow")
SMALL = {"backbone": "test_resnet", "backbone_weights": "none"}
BRIEF = SMALL | {"image_size": 64, "device": "cpu", "val_fraction": 0, "detections": 5}


@pytest.mark.parametrize(
    ("skeleton", "degrees", "rotation", "mirrors"),
    [
        (posed.SIDED, 180, 180, True),
        (posed.SIDED, 20, 25, True),
        (posed.UNSIDED, 180, 180, False),
        (
            replace(posed.UNSIDED, flipped=(0, 1, 2)),
            180,
            180,
            False,
        ),  # wrongly said to have no sides
    ],
)
def test_the_poses_decide_rotation_and_mirroring(skeleton, degrees, rotation, mirrors):
    data = posed.dataset(12, skeleton, degrees=degrees, masks=False)
    plan = tiny.plan_for(data, preset="accurate", **SMALL)
    head = plan.card.architecture.top_down
    assert (plan.card.task, plan.card.skeleton) == ("keypoints", skeleton)
    assert (head.max_rotation, plan.recipe.transpose) == (rotation, rotation == 180)
    assert (plan.recipe.hflip, head.flipped) == (mirrors, [0, 2, 1] * mirrors)
    assert not plan.card.architecture.quick().top_down.flipped


def test_a_plans_own_settings_give_the_same_plan():
    data = posed.dataset(cells=(8, 8), masks=False)
    plan = tiny.plan_for(data, **SMALL)
    assert plan.card.architecture.top_down.detector_shrink > 1
    again = tiny.plan_for(data, **plan.settings.given())
    assert again.card.preprocessing == plan.card.preprocessing


def test_masks_are_learnt_beside_the_points_unless_another_model_is_asked_for():
    data = posed.dataset()
    assert tiny.plan_for(data, **SMALL).card.task == data.task == "masks_and_keypoints"
    plain = tiny.plan_for(data, model="mask-rcnn", **SMALL)
    assert plain.card.skeleton is None and tiny.batch_for(data, plain).truth.keypoints is None


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return maskwright.train(posed.dataset(), out=tmp_path_factory.mktemp("run"), steps=4, **BRIEF)


def test_a_stopped_run_resumes_exactly_and_only_on_the_same_points(run, tmp_path):
    data, stop = posed.dataset(), threading.Event()
    with tiny.after_step(2, stop.set), pytest.raises(maskwright.MaskwrightError, match="Stopped"):
        maskwright.train(data, out=tmp_path, steps=4, cancel=stop, **BRIEF)
    moved = replace(data, keypoints=data.keypoints + np.float32([2, 0, 0]))
    with pytest.raises(maskwright.MaskwrightError):
        maskwright.train(moved, out=tmp_path, resume=True)
    maskwright.train(data, out=tmp_path, resume=True)
    weights = (load_model(folder)[1].state_dict() for folder in (run, tmp_path))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_fine_tuning_keeps_each_points_outputs_by_name(run, tmp_path):
    data = posed.dataset(masks=False).with_skeleton(Skeleton(("right_paw", "tail", "nose", "ear")))
    maskwright.train(data, out=tmp_path, init=run, steps=1, lr=1e-9, val_fraction=0, image_size=64)
    (card, new), (_, old) = load_model(tmp_path), load_model(run)
    assert (card.task, card.skeleton) == ("keypoints", data.skeleton)
    for ours, theirs in zip(new.keypoint_layers(), old.keypoint_layers(), strict=True):
        torch.testing.assert_close(ours.weight[[0, 2]], theirs.weight[[2, 0]])


def test_a_mask_rcnn_gains_a_head_that_starts_from_its_backbone(tmp_path):
    data, brief = posed.dataset(), {"steps": 1, "lr": 1e-9, "val_fraction": 0, "image_size": 64}
    plain = tiny.plan_for(data, model="mask-rcnn", **SMALL).card
    old = build_network(plain.architecture, 1, seed=1)
    save_model(tmp_path / "plain.safetensors", plain, old)
    run = maskwright.train(data, out=tmp_path / "run", init=tmp_path / "plain.safetensors", **brief)
    card, new = load_model(run)
    assert (card.task, card.skeleton) == ("masks_and_keypoints", data.skeleton)
    for ours, theirs in (
        *((backbone, old.backbone) for backbone in new.backbones()),
        (new.mask_head, old.mask_head),
    ):
        torch.testing.assert_close([*ours.parameters()], [*theirs.parameters()])


@pytest.mark.parametrize(
    ("source", "masks", "options", "task", "head"),
    [
        ({"model": "mask-rcnn"}, False, {}, "keypoints", "top_down"),
        ({"model": "faster-rcnn"}, True, {"model": "keypoint-rcnn"}, "keypoints", "top_down"),
        (
            {"model": "mask-rcnn", "preset": "paper"},
            True,
            {},
            "masks_and_keypoints",
            "keypoint_head",
        ),
        ({"model": "mask-rcnn"}, True, {"model": "mask-rcnn"}, "masks", None),
        ({"model": "rfcn"}, True, {}, "boxes", None),
    ],
)
def test_init_drops_the_keypoints_only_if_asked_to_or_with_a_warning(
    source, masks, options, task, head, caplog
):
    source, data = (
        tiny.plan_for(posed.dataset(), **source, **SMALL).card,
        posed.dataset(masks=masks),
    )
    given = TrainOptions.of({"init": "old", **options})
    card = make_plan(profile_of(data), Hardware(False, 1), given, source)[0].card
    assert card.task == task and (not head or getattr(card.architecture, head).keypoints == 3)
    warn_of_unlearnt_keypoints(card, data, given)
    assert ("keypoints are not learnt" in caplog.text) == (source.architecture.model == "rfcn")


def test_the_last_line_gives_the_error_in_pixels():
    def line(findings):
        return _point_errors(SimpleNamespace(reporter=SimpleNamespace(kept={"findings": findings})))

    told = line({"scores": {"point_errors": {"median": 3.94, "p90": 10.4}}})
    assert "within 3.9 pixels" in told and "within 10.4" in told
    assert not line(None) + line({"scores": {}}) + line({"scores": {"point_errors": {"missed": 9}}})


def test_eval_matches_points_by_name(run):
    other = posed.dataset(1).with_skeleton(Skeleton(("right_paw", "nose")))
    scores = maskwright.evaluate(run, other, split="all")
    assert scores.headline == "keypoint_ap" and "mask_ap" in scores.overall
    assert list(scores.errors_by_point) == ["nose", "right_paw"]
    with pytest.raises(maskwright.MaskwrightError, match="no name in common"):
        maskwright.evaluate(run, posed.dataset(1, Skeleton(("a", "b", "c"))), split="all")


def test_onnx_gives_the_models_points(run, tmp_path):
    card = load_model(run)[0]
    assert card.architecture.shrink > 1
    session = onnxruntime.InferenceSession(maskwright.export(run, out=tmp_path / "m.onnx"))
    image = posed.creatures(9).image
    count, points = session.run(["count", "keypoints"], {"image": image})
    ours = maskwright.load(run).predict(image, 0.05, scale=1)
    assert count and ours.skeleton == card.skeleton and points.shape[1:] == (3, 3)
    assert not points[count:].any() and abs(points - ours.keypoints[0]).max((1, 2)).min() < 1
    assert json.loads(session.get_modelmeta().custom_metadata_map["keypoints"])[0] == "nose"


@pytest.mark.parametrize(("presence", "bare"), [(9, []), (-9, []), (-9, [0])])
def test_a_stored_model_finds_nothing_where_it_sees_no_point(presence, bare):
    card, network = load_model(STORED / "format-2/keypoint-rcnn/model.safetensors")
    head = network.top_down
    head.config = replace(head.config, classes_without_points=bare and [*range(len(card.classes))])
    torch.nn.init.zeros_(head.presence.weight)
    torch.nn.init.constant_(head.presence.bias, presence)
    image = maskwright.read_dataset(STORED / "data/poses")[0].read_image()
    found = Predictor(card, network, torch.device("cpu")).run(image, 0.3)
    assert bool(len(found)) == (presence > 0 or bool(bare))


def test_only_objects_that_fill_their_images_are_painted_out_for_the_detector():
    data = posed.dataset(masks=False)
    assert not tiny.plan_for(data, **SMALL).card.architecture.top_down.erased_share
    data = posed.dataset(cells=(1, 1), masks=False)
    data.boxes[:] = [1, 1, *data.sizes[0] - 1]
    plan = tiny.plan_for(data, **SMALL)
    assert plan.card.architecture.top_down.erased_share
    batch = tiny.batch_for(data, plan)
    before, erased = batch.images.clone(), with_objects_erased(batch, 1)
    assert torch.equal(batch.images, before) and batch.truth.boxes.any()
    assert not (erased.truth.boxes.any() or erased.truth_on_host.boxes.any())
    x0, y0, x1, y1 = batch.truth.boxes[0, 0].round().long().tolist()
    old, new = (images[0, 0, y0:y1, x0:x1].flatten() for images in (before, erased.images))
    assert abs(np.corrcoef(old, new)[0, 1]) < 0.1 and new.std() < 0.25
    assert torch.equal(with_objects_erased([*batch.split(1)][-1], 1).images[0], erased.images[-1])
    views = [with_objects_erased(replace(batch, seeds=[n] * len(before)), 0.5) for n in range(12)]
    kept = [view for view in views if view.truth.boxes.any()]
    covered = [(view.images != before)[0, 0, y0:y1, x0:x1].float().mean() for view in kept]
    assert 0 < len(kept) < 12 and 0.45 < min(covered) <= max(covered) < 0.9
