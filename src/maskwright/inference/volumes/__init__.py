"""Joining the outlines of a volume's slices into bodies, and measuring those."""
