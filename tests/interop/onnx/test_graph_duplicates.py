"""The graph's rule for duplicates, in ONNX Runtime, against the one that `predict` uses."""

import io
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import tiny
import torch

from maskwright.inference.tasks.duplicates import without_duplicates
from maskwright.inference.tiling.join_objects import join_objects
from maskwright.inference.tiling.tiles import cut_into_tiles
from maskwright.interop.onnx.duplicates import best_without_duplicates
from maskwright.models.network import Detections
from maskwright.ops import exporting

SIZE = (1000, 1000)


def discs(count):
    torch.manual_seed(0)
    corners, cells = 800 * torch.rand(count, 2), (torch.arange(28) - 13.5) / 14
    boxes = torch.cat([corners, corners + 40 + 120 * torch.rand(count, 2)], 1)
    masks = (20 * (1 - torch.hypot(cells, cells[:, None]))).sigmoid().expand(count, 28, 28)
    return boxes, torch.linspace(0.99, 0.1, count), torch.randint(2, (count,)), masks.clone()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("model", "most_differences"), [("faster-rcnn", 0), ("mask-rcnn", 4)])
def test_the_graph_removes_the_duplicates_that_predict_does(model, most_differences):
    card = tiny.plan_for(tiny.dataset(), model=model, **tiny.QUICK).card
    card = replace(card, overlaps=[[1, 1, 0.7, 0.5], [0, 1, 0.5, 0.0]])

    def detections(boxes, scores, labels, masks):
        return Detections(boxes, scores, labels, masks if card.task == "masks" else None)

    class Rule(torch.nn.Module):
        def forward(self, *columns):
            return best_without_duplicates(detections(*columns), card, 1000).scores

    graph, names = io.BytesIO(), ["boxes", "scores", "labels", "masks"]
    options = {"input_names": names, "dynamic_axes": {name: [0] for name in names}}
    with exporting.recording():
        torch.onnx.export(Rule(), discs(3), graph, dynamo=False, opset_version=18, **options)
    session = onnxruntime.InferenceSession(graph.getvalue())

    def kept_by_graph(columns):
        given = dict(zip(names, columns, strict=True))
        return session.run(None, {i.name: given[i.name].numpy() for i in session.get_inputs()})[0]

    [tile] = cut_into_tiles(SIZE, SIZE, 1000, 0)
    found = join_objects([(tile, detections(*discs(200)))], SIZE)
    expected = without_duplicates(found, card, SIZE).scores
    assert 80 < len(expected) < 170
    assert len(np.setxor1d(kept_by_graph(discs(200)), expected)) <= most_differences
    assert not len(kept_by_graph(discs(0)))
