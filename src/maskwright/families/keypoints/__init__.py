"""Keypoint R-CNN: an R-CNN with the published keypoint head, or with a top-down one."""
