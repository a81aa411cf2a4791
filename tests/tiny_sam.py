"""A SAM with random weights that encodes an image at side 64 in a few milliseconds."""

import torch

from maskwright.models.prompted import Sam, SamConfig

TINY = SamConfig(trunk_width=8, stages=[1, 1, 2, 1], global_blocks=[3], width=32)


def tiny_sam(seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Sam(TINY).eval()
