"""Cutting a large image into tiles, and merging their predictions."""
