"""Migrating models and checkpoints of format 1 as they are read."""

import re
from typing import Any

from torch import Tensor

Facts = dict[str, Any]

_TENSORS = {"proposer": "rpn", "box_stage": "roi_heads", "average": "ema"}
_TENSORS |= {"context": "dinov2", "context_head": "dinov2_head"}
"""A network's own modules, and the roles before the slash in a checkpoint."""
_KEYS = {
    **{"tally": "state", "pieces": "batching", "setbacks": "rollbacks"},
    **{"proposer": "rpn", "context": "dinov2", "mirrored": "hflip"},
    **{"second_look": "iterative_refinement", "fading": "soft_nms", "room_grows": "limits_grow"},
    **{"rate": "lr", "mirror": "hflip", "turn": "vflip", "vary": "jitter"},
    **{"backbone_rate_share": "backbone_lr_share", "orthogonal_rate_share": "muon_lr_share"},
    **{"orthogonal_backbone": "muon_backbone"},
}
_OPTIONS = ("settings", "asked", "reading")
"""These hold the user's own words, and no key in them has changed."""
_CONVENTIONS = {
    "backbone": "stride_in_1x1 same_pooling",
    "rpn": "anchor_offset anchor_stride whole_anchors inset_anchors anchors_span_canvas "
    "across_levels",
    "box_head": "aligned sampling_ratio crop_and_resize maps_span_canvas best_class_only",
    "mask_head": "snapped unrounded",
}
"""The fields that held other toolkits' conventions, by part."""


def from_format_1(tensors: dict[str, Tensor], facts: Facts) -> tuple[dict[str, Tensor], Facts]:
    """Convert the tensors and facts of a model or checkpoint from format 1 to format 2."""
    facts = _renamed(facts)
    if plan := facts.get("plan"):
        plan["recipe"]["transpose"] = plan["recipe"]["vflip"]
    _migrate_card(plan["card"] if plan else facts)
    return {
        re.sub(r"(?:^|(?<=/))\w+", lambda word: _TENSORS.get(word[0], word[0]), name): tensor
        for name, tensor in tensors.items()
    }, facts


def _renamed(value: Any) -> Any:
    """Rename the keys of nested facts, leaving the user's own options as they are."""
    if not isinstance(value, dict):
        return value
    return {_KEYS.get(k, k): part if k in _OPTIONS else _renamed(part) for k, part in value.items()}


def _migrate_card(card: Facts) -> None:
    """Move a card's fields to their places in format 2, in place."""
    shape = card["architecture"] = {k: v for k, v in card["architecture"].items() if v is not None}
    if decoder := shape.pop("decoder", None):
        shape["decoder_width"] = decoder["width"]
    if "dinov2" in shape:
        shape["views"] = shape["dinov2"].pop("views")
    flags = {
        name: shape[part].pop(name)
        for part, names in _CONVENTIONS.items()
        for name in names.split()
        if name in shape.get(part, {})
    }
    steps = card["preprocessing"]
    card["reads_slides_whole"] = steps.get("typical_side") is None
    steps.pop("antialias", None)
    is_imported = steps.pop("toolkit", None) or steps.get("shorter_side")
    if not is_imported:
        steps.pop("shorter_side", None)
    if toolkit := _toolkit(shape, flags):
        shape["toolkit"] = toolkit | {"is_fine_tuned": not is_imported}


def _toolkit(shape: Facts, flags: Facts) -> Facts | None:
    """Work out from format 1's flags which toolkit a model was imported from, and its settings."""
    if flags.get("whole_anchors"):
        return {"name": "torchvision", "sampling_ratio": flags["sampling_ratio"]}
    if flags.get("inset_anchors"):
        # Fine-tuning took the stride off the anchors, and moved them by it.
        stride = flags["anchor_stride"] - round(flags["anchor_offset"])
        side = shape.pop("letterbox", {})
        return {"name": "matterport", "anchor_stride": stride, **side}
    if shape.get("rpn", {}).get("width"):
        names = "stride_in_1x1", "anchor_offset", "aligned", "sampling_ratio"
        return {"name": "detectron2"} | {name: flags[name] for name in names}
    return None
