"""Measuring objects and label-map regions: shape, intensity and real units."""
