"""Probing a dataset's images, and reading and writing its label arrays."""
