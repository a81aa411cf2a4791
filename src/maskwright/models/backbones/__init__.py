"""Backbones, their pretrained weights, and the feature pyramid network (FPN)."""
