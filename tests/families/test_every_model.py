"""One suite over every model and option."""

import copy
from contextlib import nullcontext
from dataclasses import replace

import centernet
import numpy as np
import pytest
import tiny
import torch

from maskwright import ops
from maskwright.core.labels.tasks import TASKS
from maskwright.core.options.model_table import MODELS
from maskwright.inference.predictor import Predictor
from maskwright.models.batch import Batch
from maskwright.models.model_file import load_model, save_model
from maskwright.models.observation import observing
from maskwright.models.registry import build_network
from maskwright.training.data.loader import LocalBatch
from maskwright.training.engine.train_step import TrainStep

SMALL = {"backbone": "test_resnet"}
VGG = {"backbone": "vgg11"}
LOOPED = [name for name, spec in MODELS.items() if not spec.is_fitted]  # See tests/inspection.
VARIANTS = dict.fromkeys([*LOOPED, "centernet"], SMALL) | {
    "keypoint-rcnn paper": SMALL | {"preset": "paper"},
    "mask-rcnn paper": SMALL | {"preset": "paper"},
    "mask-rcnn at several sizes": SMALL | {"preset": "accurate", "image_levels": 2},
    "mask-rcnn without a pyramid": SMALL | {"neck": "none"},
    "mask-rcnn deformable v2": SMALL | {"deformable": "v2", "pooler": "deformable"},
    "mask-rcnn on an efficientnet": {"backbone": "test_efficientnet"},
    "mask-rcnn on a transformer": {"backbone": "test_vit"},
    "faster-rcnn with roi pool and ohem": SMALL | {"pooler": "pool", "ohem": True},
    "faster-rcnn classic": SMALL | {"neck": "none", "preset": "paper", "deformable": "v1"},
    "faster-rcnn on vgg": VGG | {"neck": "none", "deformable": "v1"},
    "faster-rcnn on pvanet": {"backbone": "pvanet", "neck": "none"},
    "mask-rcnn on pvanet": {"backbone": "pvanet"},
    "rfcn deformable": SMALL | {"deformable": "v2", "pooler": "deformable", "ohem": True},
    "segnet": {"backbone": "vgg11_bn"},
    "segnet-basic": {},
    "deconvnet": VGG,
}


class Case:
    def __init__(self, variant):
        model = variant.split()[0]
        self.dense = MODELS[model].task == "label_maps"
        data = tiny.dataset(size=(61, 57), label_map=self.dense, keypoints=model == "keypoint-rcnn")
        options = VARIANTS[variant] | {"model": model, "scale": 1.0, "batch_size": 2}
        with nullcontext() if variant == "mask-rcnn" else tiny.narrow():
            self.plan = tiny.plan_for(data, backbone_weights="none", augment="none", **options)
        self.card = self.plan.card
        self.network = build_network(self.card.architecture, len(data.classes))
        if stage := getattr(self.network, "roi_heads", None):  # The published count is slow.
            stage.config = replace(stage.config, regions_sampled=16)
        self.views = tiny.share_for(data, self.plan).views

    def gradients(self, views):
        self.network.train().zero_grad()
        losses = self.network.losses(Batch.of(views, tiny.CPU))
        sum(losses.values()).backward()
        assert all(loss.isfinite() for loss in losses.values())
        return {name: parameter.grad for name, parameter in self.network.named_parameters()}


@pytest.fixture(scope="module", params=VARIANTS)
def case(request):
    with centernet.registered():
        yield Case(request.param)


def test_every_parameter_gets_a_finite_gradient(case):
    gradients = case.gradients(case.views)
    assert [n for n, g in gradients.items() if g is None or not g.isfinite().all()] == []
    assert next(iter(gradients.values())).any()


def test_an_image_with_nothing_in_it_trains(case):
    view = case.views[0]
    if case.dense:
        empty = replace(view, label_map=np.full_like(view.label_map, -1))
    else:
        masks = None if view.mini_masks is None else view.mini_masks[:0]
        empty = replace(
            view, instances=view.instances[:0], mask_boxes=view.mask_boxes[:0], mini_masks=masks
        )
    gradients = case.gradients([empty])
    assert [n for n, g in gradients.items() if g is None or not g.isfinite().all()] == []


def test_saved_and_loaded_it_predicts_the_same(case, tmp_path):
    save_model(tmp_path / "model.safetensors", case.card, case.network)
    card, network = load_model(tmp_path)
    assert card == case.card
    image = tiny.scene(9, size=(75, 33)).image
    before = Predictor(case.card, case.network, tiny.CPU).run(image, 0.0)
    after = Predictor(card, network, tiny.CPU).run(image, 0.0)
    if case.dense:
        assert before.shape == (33, 75)
        assert np.array_equal(before, after)
        return
    assert len(before) > 0
    for column in ("boxes", "scores", "labels", "keypoints"):
        assert np.array_equal(getattr(before, column), getattr(after, column))
    assert (before.masks is not None) == TASKS[card.task].has_masks
    for first, second in zip(before.masks or [], after.masks or [], strict=True):
        assert np.array_equal(first.bitmap().pixels, second.bitmap().pixels)


def test_a_pass_reports_what_the_predictor_chooses_a_scale_by(case):
    with torch.no_grad(), observing() as seen:
        case.network.eval().predict(Batch.of(case.views[:1], tiny.CPU), 1.0)
    assert seen.maps and (case.dense or seen.guesses is not None)


def test_every_live_batch_norm_is_run_to_measure_its_statistics(case):
    """Any other would never get its statistics, and would predict nonsense."""
    unused = {part for part in case.network.modules() if isinstance(part, torch.nn.BatchNorm2d)}
    hook = torch.nn.modules.module.register_module_forward_pre_hook
    with torch.no_grad(), hook(lambda part, _: unused.discard(part)):
        case.network.eval().run_batch_norms(Batch.of(case.views[:1], tiny.CPU))
    assert not unused


def test_no_tensor_is_made_on_the_default_device(case):
    with torch.device("meta"):
        gradients = case.gradients(case.views[:1])
    assert all(gradient.device == tiny.CPU for gradient in gradients.values())


def test_each_image_has_the_loss_that_it_would_have_alone(case):
    first, second = case.views
    if not case.dense:  # so that the two are padded unlike each other
        masks = None if second.mini_masks is None else second.mini_masks[:1]
        second = replace(
            second,
            instances=second.instances[:1],
            mask_boxes=second.mask_boxes[:1],
            mini_masks=masks,
        )
    with torch.no_grad():
        both, *each = (
            case.network.eval().losses(Batch.of(views, tiny.CPU))
            for views in ([first, second], [first], [second])
        )
    torch.testing.assert_close(
        both, {n: each[0][n] + each[1][n] for n in both}, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("way", ["bfloat16", "reference operators"])
def test_a_step_is_taken_with(case, way):
    precision = torch.bfloat16 if way == "bfloat16" else None
    train_step = TrainStep(copy.deepcopy(case.network), case.plan.recipe, tiny.CPU, precision)
    share = LocalBatch(case.views[:1], Batch.of(case.views[:1], tiny.CPU), [])
    with ops.reference_only() if way != "bfloat16" else nullcontext():
        losses = train_step.gradients(share, 1)
    assert all(p.grad.isfinite().all() for p in train_step.trainable.values())
    with torch.no_grad():
        plain = train_step.network.losses(share.batch)
    # Later losses may depend on the network's own choices, which another precision changes.
    steady = next(iter(plain))
    assert losses[steady] == pytest.approx(plain[steady].item() / 2, rel=0.05)
    train_step.update(1e-3, train_step.gradient_norm(), 1)
    weights, before = (next(n.parameters()) for n in (train_step.network, case.network))
    assert weights.dtype == torch.float32 and not torch.equal(weights, before)
