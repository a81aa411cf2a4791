"""Processor time of `maskwright check` on 10,000 small images, beside another version's.

    python benchmarks/check_speed.py OTHER_SRC [--images 10000] [FORMAT ...]

OTHER_SRC is the `src` folder of the version to compare with. Each version runs with an empty
cache, and again with the cache that it left. The images are tiny, so that decoding hides nothing.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))
from tests.datasets import layouts, scenes  # noqa: E402


def seconds_to_check(source, data, cache):
    settings = os.environ | {"PYTHONPATH": str(source), "XDG_CACHE_HOME": str(cache)}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "maskwright", "check", data]
    subprocess.run(command, env=settings, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path)
    parser.add_argument("formats", nargs="*", default=["coco", "yolo", "instance-png"])
    parser.add_argument("--images", type=int, default=10_000)
    arguments = parser.parse_args()
    things = scenes.scenes_of("a.jpg", shape="ell")[0].things
    members = [scenes.Scene(f"{number:05}.jpg", things) for number in range(arguments.images)]
    ratios = []
    for format in arguments.formats:
        with tempfile.TemporaryDirectory() as work:
            layouts.save(format, data := Path(work, "data"), members)
            for run in ("first", "cached"):
                other = seconds_to_check(arguments.other, data, Path(work, "other"))
                own = seconds_to_check(ROOT / "src", data, Path(work, "own"))
                ratios.append(own / other)
                print(f"{format}, {run}: {own:.1f} s against {other:.1f} s", flush=True)
    sys.exit(max(ratios) > 1.05)


if __name__ == "__main__":
    main()
