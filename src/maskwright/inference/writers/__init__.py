"""The files that `predict` writes, an image or a frame at a time."""
