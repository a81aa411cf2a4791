"""Seconds a training step and peak memory: the product beside its peers, on the same model.

    python step_race.py --size 1067x800 --objects 7 [--detectron2 PYTHON] [--only NAME...]

Every runner trains Mask R-CNN R50-FPN on the same whole images, one a step. A step's time
is the gap between two lines of its metrics.jsonl, by this script's clock; memory is the
peak of the runner and all its children.
"""

import argparse
import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import psutil
from safetensors.numpy import load_file
from scenes import write_scenes

HERE = Path(__file__).resolve().parent


def product_command(scenes: Path, run: Path, longer_side: int, steps: int) -> list[str]:
    flags = (
        f"--model mask-rcnn --preset paper --backbone resnet50 --image-size {longer_side} "
        f"--batch-size 1 --augment none --val-fraction 0 --steps {steps} --device cpu"
    )
    return [
        sys.executable,
        "-m",
        "maskwright",
        "train",
        str(scenes),
        "--out",
        str(run),
        *flags.split(),
    ]


def resident_bytes(process: psutil.Process) -> int:
    """The runner's memory now with its children's own, or its highest so far if that is more."""
    with contextlib.suppress(psutil.Error, OSError):
        children = sum(child.memory_full_info().uss for child in process.children(recursive=True))
        highest = re.search(
            r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8")
        )
        return max(process.memory_info().rss + children, int(highest[1]) * 1024 if highest else 0)
    return 0


def steps_logged(run: Path) -> list[int]:
    log = run / "metrics.jsonl"
    lines = log.read_text(encoding="utf-8").split("\n")[:-1] if log.exists() else []
    return [record["step"] for record in map(json.loads, lines) if "loss" in record]


def measure(command: list[str], run: Path) -> dict[str, float]:
    peak, stamps = 0, []
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            peak = max(peak, resident_bytes(process))
            stamps += [time.monotonic()] * (len(steps_logged(run)) - len(stamps))
            time.sleep(0.2)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{output.read()[-2000:]}\nexit status {process.returncode}")
    step = statistics.median(b - a for a, b in pairwise(stamps))
    return {"step_s": round(step, 2), "peak_gb": round(peak / 1e9, 2)}


def race(
    size: str, objects: int, steps: int, runners: dict[str, str]
) -> dict[str, dict[str, float]]:
    """Train with each runner in turn, and measure its step time and peak memory.

    `runners` maps maskwright, torchvision or detectron2 to the Python that has it.
    """
    width, height = map(int, size.split("x"))
    results = {}
    with tempfile.TemporaryDirectory() as work:
        scenes = write_scenes(Path(work, "scenes"), width, height, objects)
        for name, python in runners.items():
            run = Path(work, name)
            peer = [python, str(HERE / "peer_step.py"), name, str(scenes), str(run), str(steps)]
            ours = product_command(scenes, run, max(width, height), steps)
            results[name] = measure(ours if name == "maskwright" else peer, run)
        if "maskwright" in runners:
            values = sum(
                t.size for t in load_file(Path(work, "maskwright/model.safetensors")).values()
            )
            if not 43e6 < values < 46e6:
                sys.exit(f"not the peers' model: {values:,} values, where they have 44 million")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--size", default="1067x800", help="WIDTHxHEIGHT")
    parser.add_argument("--objects", type=int, default=7)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--detectron2", metavar="PYTHON", help="an interpreter that has detectron2")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    args = parser.parse_args()
    everyone = {
        "maskwright": sys.executable,
        "torchvision": sys.executable,
        "detectron2": args.detectron2,
    }
    chosen = {n: p for n, p in everyone.items() if p and n in (args.only or everyone)}
    print(json.dumps(race(args.size, args.objects, args.steps, chosen)))
