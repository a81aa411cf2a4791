"""Seconds to predict one image with Mask R-CNN R50-FPN: maskwright beside torchvision.

    python benchmarks/prediction/predict_race.py [--size 1067x800] [--rounds 5]

Both go from decoded pixels to masks in the image's own pixels, with 1,000 proposals and 100
detections. They take turns in one process, after a round to warm up.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import maskwright

sys.path.insert(0, str(Path(__file__).parents[1] / "yardstick"))
from peer_step import torchvision_peer
from scenes import write_scenes
from step_race import product_command

DETECTIONS, TARGET = 100, 1.7


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="1067x800", help="WIDTHxHEIGHT")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    width, height = map(int, args.size.split("x"))
    with tempfile.TemporaryDirectory() as work:
        scenes, run = write_scenes(Path(work, "scenes"), width, height, 7), Path(work, "run")
        command = product_command(scenes, run, max(width, height), steps=4)
        subprocess.run(command, check=True, capture_output=True)
        ours, pixels = maskwright.load(run, device="cpu"), np.array(Image.open(scenes / "1.jpg"))
    peer = torchvision_peer(width, height)[0].eval()
    peer.roi_heads.score_thresh = 0.0

    @torch.inference_mode()
    def by_torchvision() -> int:
        return len(peer([torch.from_numpy(pixels).permute(2, 0, 1) / 255])[0]["masks"])

    runners = {"maskwright": lambda: len(ours.predict(pixels, 0.0)), "torchvision": by_torchvision}
    times = {name: [] for name in runners}
    for _ in range(1 + args.rounds):
        for name, predict in runners.items():
            began, found = time.perf_counter(), predict()
            times[name].append(time.perf_counter() - began)
            if found != DETECTIONS:
                sys.exit(f"not the same work: {name} made {found} detections")
    seconds = {name: round(statistics.median(taken[1:]), 2) for name, taken in times.items()}
    ratio = seconds["torchvision"] / seconds["maskwright"]
    print(json.dumps({"predict_s": seconds, "times_as_fast": round(ratio, 2)}))
    return int(ratio < TARGET)


if __name__ == "__main__":
    sys.exit(main())
