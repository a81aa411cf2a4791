"""Semantic segmentation: the models that predict label maps."""
