"""How much one busy process beside a run slows its steps.

    python benchmarks/training/busy_neighbour.py

On two cores, twice as slow would be fair. Exits 1 above 2.2 times.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import maskwright
from maskwright.core import events

sys.path.insert(0, str(Path(__file__).parents[1] / "yardstick"))
from scenes import write_scenes

STEPS, LIMIT = 12, 2.2
"""As many steps warm up, run alone, and run beside the neighbour."""


def main() -> int:
    times, neighbours = [], []

    def mark(event: events.Event) -> None:
        if isinstance(event, events.StepTaken):
            times.append(time.perf_counter())
            if event.step == 2 * STEPS:
                neighbours.append(subprocess.Popen([sys.executable, "-c", "while True: pass"]))

    try:
        with tempfile.TemporaryDirectory() as work, events.listening(mark):
            data = write_scenes(Path(work, "scenes"), 1067, 800, 7)
            options = {"preset": "fast", "image_size": 320, "augment": "none", "device": "cpu"}
            maskwright.train(
                data, out=Path(work, "run"), steps=3 * STEPS, val_fraction=0, **options
            )
    finally:
        for neighbour in neighbours:
            neighbour.kill()
    seconds = [after - before for before, after in pairwise(times)]
    alone, beside = (statistics.median(seconds[n * STEPS - 1 :][:STEPS]) for n in (1, 2))
    print(f"{alone:.3f} s a step alone, {beside:.3f} s beside it: {beside / alone:.2f} times")
    return int(beside / alone > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
