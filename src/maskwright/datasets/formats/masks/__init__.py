"""Formats whose labels are images: instance masks and label maps."""
