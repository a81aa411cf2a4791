"""Seconds a training step, beside that of other checkouts.

    python benchmarks/training/step_pace.py SRC [SRC...] [--preset fast|paper] [--data DATA]

Each SRC is a checkout's `src` folder. Their runs take turns of a few steps, so a machine whose
speed drifts treats all alike. Without DATA, they train on drawn scenes.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "yardstick"))
from scenes import write_scenes

TURNS, WARM_TURNS = 14, 2
# The steps in a turn, and the options for the scenes.
PRESETS = {
    "fast": (10, {"image_size": 320}),
    "paper": (1, {"image_size": 1067, "batch_size": 1, "augment": "none"}),
}
RUN = """
import sys, time, maskwright
from maskwright.core import events

def take_turns(event):
    global began
    if isinstance(event, events.StepTaken) and event.step % {each} == 0:
        print((time.perf_counter() - began) / {each}, flush=True)
        input()
        began = time.perf_counter()

began = time.perf_counter()
with events.listening(take_turns):
    maskwright.train(sys.argv[1], out=sys.argv[2], device="cpu", val_fraction=0, **{options})
"""


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--preset", choices=PRESETS, default="fast")
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    each, for_scenes = PRESETS[args.preset]
    options = {"preset": args.preset, "steps": each * (TURNS + 2)}
    code = RUN.format(each=each, options=options if args.data else options | for_scenes)
    with tempfile.TemporaryDirectory() as work:
        data, runs = args.data or write_scenes(Path(work, "scenes"), 1067, 800, 7), []

        def turn(run: subprocess.Popen) -> float:
            print(file=run.stdin, flush=True)
            return float(run.stdout.readline())

        try:
            for number, source in enumerate(args.sources):
                command = [sys.executable, "-c", code, data, Path(work, str(number))]
                variables = os.environ | {"PYTHONPATH": str(source)}
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
                runs.append(subprocess.Popen(command, env=variables, **pipes))
                runs[-1].stdout.readline()
            turns = [[turn(run) for run in runs] for _ in range(TURNS)][WARM_TURNS:]
        finally:
            for run in runs:
                run.kill()
                run.wait()
    for number, source in enumerate(args.sources):
        seconds = statistics.median(row[number] for row in turns)
        ratio = statistics.median(row[0] / row[number] for row in turns)
        print(f"{source}: {seconds:.3f} s a step, {ratio:.2f} times as fast as the first")


if __name__ == "__main__":
    main()
