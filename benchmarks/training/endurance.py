"""Long or violent runs, through the command line alone.

python benchmarks/training/endurance.py memory    peak memory at 1920x1080, by crowding and by limit
python benchmarks/training/endurance.py kills     twenty SIGKILLs, against an unbroken run
python benchmarks/training/endurance.py creep     memory over 2,000 small steps
python benchmarks/training/endurance.py squeeze   another process takes the machine's memory mid-run
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "yardstick"))
from scenes import write_scenes
from step_race import measure, product_command, steps_logged

SMALL = "--backbone test_resnet --backbone-weights none --image-size 96 --device cpu"
HOG = "import sys, numpy; hoard = numpy.ones(int(sys.argv[1]), 'uint8'); sys.stdin.read()"


def train(scenes: Path, run: Path, flags: str) -> list[str]:
    return [
        sys.executable,
        "-m",
        "maskwright",
        "train",
        str(scenes),
        f"--out={run}",
        *flags.split(),
    ]


def wait_until(condition, process: subprocess.Popen) -> None:
    while not condition() and process.poll() is None:
        time.sleep(0.001)


def memory(work: Path) -> None:
    for objects, flags in ((10, []), (1000, []), (1000, ["--memory-limit=3GB"])):
        scenes = write_scenes(work / f"scenes{objects}", 1920, 1080, objects)
        run = work / f"run{objects}{len(flags)}"
        print(
            objects, "objects", *flags, measure(product_command(scenes, run, 1920, 3) + flags, run)
        )
    refused = [*product_command(scenes, work / "refused", 1920, 3), "--memory-limit=500MB"]
    print(subprocess.run(refused, capture_output=True, text=True).stderr.splitlines()[-1])


def kills(work: Path) -> None:
    scenes = write_scenes(work / "scenes", 128, 96, 3, images=12)
    flags, broken = f"{SMALL} --steps 120 --checkpoint-steps 2 --resume", work / "broken"
    subprocess.run(train(scenes, work / "unbroken", flags), capture_output=True, check=True)
    rng, in_saves = random.Random(0), 0
    for kill in range(20):
        with subprocess.Popen(train(scenes, broken, flags), stderr=subprocess.DEVNULL) as process:
            wait_until(lambda kill=kill: len(steps_logged(broken)) > 5 * kill, process)
            if kill % 2:
                wait_until(lambda: any(broken.glob("*.safetensors.partial")), process)
            time.sleep(rng.uniform(0, 0.005 if kill % 2 else 0.2))
            process.kill()
        in_saves += any(broken.glob("*.partial")) or any(broken.glob("*.new.*"))
    subprocess.run(train(scenes, broken, flags), capture_output=True, check=True)
    models = [(work / run / "model.safetensors").read_bytes() for run in ("broken", "unbroken")]
    same, once = models[0] == models[1], steps_logged(broken) == list(range(1, 121))
    print(f"20 kills, {in_saves} during a save. Same model: {same}. Each step once: {once}.")
    sys.exit(not (same and once))


def creep(work: Path) -> None:
    scenes = write_scenes(work / "scenes", 128, 96, 3, images=40)
    subprocess.run(train(scenes, work / "run", f"{SMALL} --steps 2000"), check=True)
    lines = (work / "run/metrics.jsonl").read_text(encoding="utf-8").splitlines()
    used = [record["memory_mb"] for record in map(json.loads, lines) if "loss" in record]
    print("MB by 200 steps:", [statistics.median(used[n : n + 200]) for n in range(0, 2000, 200)])


def squeeze(work: Path) -> None:
    scenes, run = write_scenes(work / "scenes", 1024, 768, 5), work / "run"
    flags = "--backbone-weights none --image-size 1024 --batch-size 4 --steps 5 --val-fraction 0"
    with subprocess.Popen(train(scenes, run, flags)) as process:
        wait_until(lambda: steps_logged(run), process)
        # Between two steps, so that the step under way doesn't have its memory pulled from it.
        trainer = psutil.Process(process.pid)
        trainer.suspend()
        taken = psutil.virtual_memory().available - 1_500_000_000
        with subprocess.Popen(
            [sys.executable, "-c", HOG, str(taken)], stdin=subprocess.PIPE
        ) as hog:
            wait_until(lambda: psutil.Process(hog.pid).memory_info().rss > taken, hog)
            trainer.resume()
            process.wait()
    print(f"Exit status {process.returncode} after steps {steps_logged(run)}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"memory": memory, "kills": kills, "creep": creep, "squeeze": squeeze}[sys.argv[1]](
            Path(folder)
        )
