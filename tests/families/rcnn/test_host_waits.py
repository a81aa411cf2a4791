"""How often a step would make the host wait for a GPU, counted on PyTorch's `meta` device.

Its tensors have no values, so every question about them shows; here it is counted, and given a
plausible answer. Mixing them with the host's tensors is an error, as it is on a GPU.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from maskwright.core.instances import Instances, Kind
from maskwright.families.rcnn.sampling import Draws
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


def step_on_a_gpu(images, label_map=False, **options):
    data = tiny.dataset(label_map=label_map, count=4)
    plan = tiny.plan_for(data, **tiny.QUICK, batch_size=images, **options)
    views = tiny.share_for(data, plan).views
    if not label_map:
        kinds = np.resize([Kind.NORMAL, Kind.CROWD, Kind.DIFFICULT], len(views[0].instances))
        own = Instances(views[0].instances.boxes, views[0].instances.labels, kinds=kinds)
        views[0] = replace(views[0], instances=own)
    network = build_network(plan.card.architecture, len(data.classes)).to(GPU)
    batch = Batch.of(views, GPU)
    with Questions() as questions, NoBlockingUploads():
        sum(network.losses(batch).values()).backward()
    return questions


@pytest.fixture(autouse=True)
def cuda_back_ends(monkeypatch):
    for operator, kernels in backends.KERNELS.items():
        on_gpu = {"meta": kernels["cuda"]} if "cuda" in kernels else {}
        monkeypatch.setitem(backends.KERNELS, operator, kernels | on_gpu)
    monkeypatch.setattr(Draws, "uniform", lambda self, like, counts: torch.rand_like(like.float()))
    monkeypatch.setattr(Draws, "__init__", lambda self, batch: None)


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
    assert step_on_a_gpu(2, **options).waits == waits


def test_another_image_adds_few_launches():
    two, four = (step_on_a_gpu(images).launches for images in (2, 4))
    assert (four - two) / 2 <= 25
