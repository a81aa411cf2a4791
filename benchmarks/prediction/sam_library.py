"""Processor seconds of our SAM 2.1-tiny beside the `transformers` library's, with the same weights.

    OMP_NUM_THREADS=1 python benchmarks/prediction/sam_library.py IMAGE [--boxes 50] [--rounds 2]

Both encode the image once at 1024 pixels, and then outline small random boxes. They take turns,
and each time is the best of the rounds. The library runs in float32 and under bfloat16 autocast,
and its resizing of images and masks is not counted.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from maskwright.core.preprocessing import Preprocessing
from maskwright.models.prompted import masks_from_boxes, pretrained_sam
from maskwright.models.prompted.weights import sam_file

SIDE = 1024


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def import_library():
    from transformers import Sam2Config, Sam2Model

    return Sam2Config, Sam2Model


@torch.no_grad()
def run_library(model, pixels, boxes, in_bfloat16):
    with torch.autocast("cpu", enabled=in_bfloat16):
        embeddings = model.get_image_embeddings(pixels)
        for some in torch.from_numpy(boxes).split(8):
            model(image_embeddings=embeddings, input_boxes=some[None], multimask_output=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--boxes", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    print(f"Importing the library, after torch and timm: {seconds(import_library):.2f} s")

    config, model = import_library()
    ours, theirs = pretrained_sam(), model(config()).eval()
    # The published file also holds the parts for video.
    assert not theirs.load_state_dict(load_file(sam_file()), strict=False).missing_keys
    image = np.array(Image.open(arguments.image).convert("RGB").resize((SIDE, SIDE)))
    pixels = torch.from_numpy(Preprocessing().network_input(image, (SIDE, SIDE)))
    pixels = pixels.permute(2, 0, 1)[None].contiguous()
    corners = np.random.default_rng(0).uniform(0, SIDE - 64, (arguments.boxes, 2))
    all_boxes = np.hstack([corners, corners + 64]).astype(np.float32)
    for boxes in (all_boxes[:1], all_boxes):
        calls = {
            "ours": partial(masks_from_boxes, ours, image, boxes, passes=1),
            "library, bfloat16": partial(run_library, theirs, pixels, boxes, True),
            "library, float32": partial(run_library, theirs, pixels, boxes, False),
        }
        rounds = [[seconds(call) for call in calls.values()] for _ in range(arguments.rounds)]
        for name, best in zip(calls, np.min(rounds, 0), strict=True):
            print(f"{len(boxes):>4} boxes  {name:<18} {best:.2f} s", flush=True)


if __name__ == "__main__":
    main()
