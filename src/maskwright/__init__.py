"""Train Mask R-CNN and its relatives on your own annotated images."""
