"""How often a step would make the host wait for a GPU, counted on PyTorch's `meta` device.

Its tensors have no values, so every question about them shows; here it is counted, and given a
plausible answer. Mixing them with the host's tensors is an error, as it is on a GPU.
"""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import tiny
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from maskwright.core.labels.instances import Instances, Kind
from maskwright.models.batch import Batch
from maskwright.models.registry import build_network
from maskwright.ops import backends

GPU = torch.device("meta")
aten = torch.ops.aten


class Questions(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits, self.launches = Counter(), 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        first = arguments[0] if arguments else None
        if torch.is_tensor(first) and first.is_meta:
            self.launches += not function.is_view
            if function is aten.nonzero.default:
                self.waits["nonzero"] += 1
                return first.new_empty((5, first.ndim), dtype=torch.long)
            if function is torch.ops.torchvision.nms.default:
                self.waits["nms"] += 1
                return first.new_empty(len(first) // 2, dtype=torch.long)
        return function(*arguments, **(keywords or {}))  # any other question raises


class NoBlockingUploads(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        made_from_values = function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)
        assert not (made_from_values and result.is_meta)
        return result


def step_on_a_gpu(images, label_map=False, static=False, **options):
    data = tiny.dataset(label_map=label_map, count=4)
    plan = tiny.plan_for(data, **tiny.QUICK | options, batch_size=images)
    views = tiny.share_for(data, plan).views
    if not label_map:
        kinds = np.resize([Kind.NORMAL, Kind.CROWD, Kind.DIFFICULT], len(views[0].instances))
        own = Instances(views[0].instances.boxes, views[0].instances.labels, kinds=kinds)
        views[0] = replace(views[0], instances=own)
    network = build_network(plan.card.architecture, len(data.classes)).to(GPU)
    batch = Batch.of(views, GPU)
    batch = batch.static({}) if static else batch
    with Questions() as questions, NoBlockingUploads():
        sum(network.losses(batch).values()).backward()
    return questions


@contextmanager
def as_on_a_gpu(triton=False):
    """Send the `meta` device down a GPU's routes. A Triton kernel counts as one launch."""
    with pytest.MonkeyPatch.context() as patch:
        for operator, kernels in backends.KERNELS.items():
            on_gpu = {"meta": kernels["cuda"]} if "cuda" in kernels else {}
            patch.setitem(backends.KERNELS, operator, kernels | on_gpu)
        patch.setattr(torch, "Generator", lambda device, make=torch.Generator: make())
        if triton:
            patch.setattr(
                backends, "TRITON_KERNELS", dict.fromkeys(backends.TRITON_KERNELS, "meta")
            )
            patch.setattr(backends, "objection_to_triton", lambda device: "")
            patch.setattr("triton.JITFunction.run", lambda _, first, *a, **k: first.clone())
        yield


@pytest.mark.parametrize(
    ("options", "waits"),
    [
        ({"model": "mask-rcnn"}, {"nms": 2, "nonzero": 1}),
        ({"model": "faster-rcnn"}, {"nms": 2}),
        ({"model": "faster-rcnn", "ohem": True}, {"nms": 4}),
        ({"label_map": True}, {}),
    ],
)
def test_a_step_waits_only_for_suppression_and_the_number_of_masks(options, waits):
    with as_on_a_gpu():
        assert step_on_a_gpu(2, **options).waits == waits


def test_another_image_adds_few_launches():
    with as_on_a_gpu():
        two, four = (step_on_a_gpu(images).launches for images in (2, 4))
    assert (four - two) / 2 <= 25


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
@pytest.mark.parametrize("options", [{}, {"label_map": True}], ids=str)
def test_a_static_step_never_waits_and_launches_as_much_for_any_batch(options):
    with as_on_a_gpu(triton=True):
        two, four = (step_on_a_gpu(images, static=True, **options) for images in (2, 4))
    assert not two.waits and two.launches == four.launches
