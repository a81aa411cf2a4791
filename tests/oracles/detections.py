"""Comparing an imported model's detections, and its ONNX graph's, with the original's.

Detections are four arrays: (N, 4) boxes, scores, class ids, and (N, H, W) masks or None.
"""

import re
from pathlib import Path

import numpy as np

MANUAL = Path(__file__).parents[2] / "docs" / "export.md"


def of_model(model, image, min_score=None):
    found = model.predict(image, min_score)
    masks = found.masks and [mask.to_array() for mask in found.masks]
    return found.boxes, found.scores, found.labels + 1, masks


def of_graph(session, image, min_score):
    """From an ONNX Runtime session, with masks pasted by the manual's own function."""
    names = {"np": np}
    exec(re.search(r"^def paste\(.*?\n\n", MANUAL.read_text("utf-8"), re.M | re.S)[0], names)
    boxes, scores, labels, _, *masks = session.run(None, {"image": image})
    rows = np.flatnonzero(scores >= min_score)
    masks = masks and [names["paste"](masks[0][n], boxes[n], *image.shape[:2]) for n in rows]
    return boxes[rows], scores[rows], labels[rows] + 1, masks


def worst_errors(found, expected):
    """Over the expected objects: in a box's coordinates, in a score, and 1 - mask IoU."""
    assert len(found[0]) == len(expected[0]) > 0
    errors = []
    for row, (box, score, class_id) in enumerate(zip(*expected[:3], strict=True)):
        gaps = abs(found[0] - box).max(1) + 1000 * (found[2] != class_id)
        ours, unlike = (gaps + abs(found[1] - score)).argmin(), 0
        if expected[3] is not None:
            a, b = found[3][ours], expected[3][row]
            unlike = (a ^ b).sum() / max((a | b).sum(), 1)
        errors.append((gaps[ours], abs(found[1][ours] - score), unlike))
    return np.max(errors, 0)


def assert_found_again(found, expected, box=1, score=0.01):
    errors = worst_errors(found, expected)
    assert (errors <= [box, score, 0.05]).all(), errors
