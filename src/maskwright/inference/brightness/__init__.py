"""Measuring an image's grey levels, and choosing the exposure that makes them like training's."""
