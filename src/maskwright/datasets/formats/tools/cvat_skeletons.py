"""CVAT's skeletons: their definitions among a task's labels, and the points of each shape."""

import html
import re
from collections import defaultdict
from xml.etree.ElementTree import Element

from maskwright.core.labels.keypoints import HIDDEN, VISIBLE, Skeleton
from maskwright.datasets.records.poses import Pose
from maskwright.datasets.records.values import class_name, is_set, number


def skeletons_in(labels: list[Element]) -> dict[str, Skeleton]:
    """Read each skeleton by its label's name. A point is a label that names it as its parent."""
    points: dict[str, dict[str, None]] = defaultdict(dict)
    for label in labels:
        if parent := label.findtext("parent"):
            points[parent][class_name(label.findtext("name", ""))] = None
    drawings = {
        each.findtext("name"): each.findtext("svg") for each in labels if each.findtext("svg")
    }
    return {
        name: Skeleton.from_names([*own], _edges(drawings.get(name) or "", [*own]))
        for name, own in points.items()
    }


def _edges(svg: str, names: list[str]) -> list[tuple[int, int]]:
    """Read the edges off a skeleton's drawing, whose lines join the nodes of its circles."""
    elements = [dict(re.findall(r'data-([-\w]+)="([^"]*)"', tag)) for tag in svg.split("<")]
    nodes = {str(at + 1): at for at in range(len(names))}
    for each in elements:
        if (name := class_name(html.unescape(each.get("label-name", "")))) in names:
            nodes[each.get("node-id", "")] = names.index(name)
    ends = ((each.get("node-from"), each.get("node-to")) for each in elements)
    return [(nodes[a], nodes[b]) for a, b in ends if a in nodes and b in nodes]


def is_outside(shape: Element) -> bool:
    """Whether a shape is not on its frame. A skeleton is not if none of its points is."""
    if shape.tag == "skeleton" and all(map(is_outside, shape.findall("points"))):
        return True
    return is_set(shape.get("outside"))


def pose_of(shape: Element, skeletons: dict[str, Skeleton]) -> Pose:
    """Read a <skeleton>. A point that is `occluded` is hidden, and one `outside` is unlabelled."""
    points = {class_name(point.attrib["label"]): point for point in shape.findall("points")}
    skeleton = skeletons.get(shape.get("label", "")) or Skeleton.from_names([*points])
    if strangers := points.keys() - {*skeleton.names}:
        raise ValueError(f"its point {min(strangers)} is not among those of its label")
    values: list[float] = []
    for point in map(points.get, skeleton.names):
        if point is None or is_outside(point):
            values += 0, 0, 0
        else:
            x, y = map(number, point.attrib["points"].split(","))
            values += x, y, HIDDEN if is_set(point.get("occluded")) else VISIBLE
    return Pose(skeleton, values)
