"""Check the whole NVIDIA GPU path, within eight minutes, and write one JSON file.

    python benchmarks/gpu/check.py [--out FILE] [--rehearse]

It runs this checkout's source with the Python that runs it, and needs no network and no data.
Each stage has a process of its own, so that one failure hides no other.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[2]
# The second by which each group must end. Stages of a group share the GPU; timed ones run alone.
SCHEDULE = {
    230: ("doctor", "kernels", "models", "demo", "scenes"),
    280: ("out_of_memory",),
    340: ("torchvision",),
    390: ("maskwright",),
    430: ("maskwright_triton",),
    470: ("maskwright_graphs",),
}
TARGET_SPEED_UP = 2
Record = dict[str, Any]


def environment(work: Path, rehearse: bool) -> dict[str, str]:
    """Return the environment variables that run this checkout's source without an install.

    Model files name the version, so this also writes the package's metadata under `work`.
    """
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    metadata = work / "site" / f"maskwright-{version}.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(f"Metadata-Version: 2.1\nName: maskwright\nVersion: {version}\n", "utf-8")
    folders = ROOT / "src", ROOT / "benchmarks" / "yardstick", work / "site"
    paths = [*map(str, folders), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONUTF8": "1",
        "HF_HUB_OFFLINE": "1",
        "MASKWRIGHT_TRITON": "0",
        "TRITON_INTERPRET": str(int(rehearse)),
    }


def run_stage(
    name: str, *, work: Path, variables: dict[str, str], rehearse: bool, limit: float | None
) -> Record:
    """Run a stage in its own process; return its findings, and its last output if it failed."""
    began, found, log = time.monotonic(), work / f"{name}.json", work / f"{name}.log"
    script = Path(__file__).with_name("stages.py")
    command = [sys.executable, script, name, work, "rehearsal" if rehearse else "gpu"]
    with log.open("wb") as output:
        process = psutil.Popen(command, env=variables, stdout=output, stderr=subprocess.STDOUT)
    try:
        status = process.wait(limit)
        error = f"exit status {status}" if status else None
    except psutil.TimeoutExpired:
        error = "out of time"
        for each in (*process.children(recursive=True), process):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
    record: Record = {"ok": not error, "seconds": round(time.monotonic() - began, 1)}
    if found.exists():
        record |= json.loads(found.read_text("utf-8"))
    if error:
        record |= {"error": error, "output": log.read_text("utf-8", "replace").splitlines()[-80:]}
    print(f"{name}: {error or 'passed'}, {record['seconds']} s", flush=True)
    return record


def speed_ups(stages: dict[str, Record]) -> dict[str, dict[str, float]]:
    """Torchvision's step time over ours, for each batch size that both finished."""
    peer = stages["torchvision"]
    return {
        runner: {
            batch: round(peer[batch]["step_seconds"] / ours["step_seconds"], 2)
            for batch, ours in stages[runner].items()
            if batch.startswith("batch_") and batch in peer
        }
        for runner in ("maskwright", "maskwright_triton", "maskwright_graphs")
    }


def gpu_check(rehearse: bool) -> Record:
    began, stages = time.monotonic(), {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        work = Path(folder)
        variables = environment(work, rehearse)
        run = partial(run_stage, work=work, variables=variables, rehearse=rehearse)
        for deadline, names in SCHEDULE.items():
            limit = None if rehearse else max(began + deadline - time.monotonic(), 0)
            with ThreadPoolExecutor(1 if rehearse else len(names)) as pool:
                stages |= zip(names, pool.map(partial(run, limit=limit), names), strict=True)
    ratios = speed_ups(stages)
    slowest = min(ratios["maskwright"].values(), default=0)
    return {
        "ok": all(stage["ok"] for stage in stages.values()),
        "rehearsal": rehearse,
        "seconds": round(time.monotonic() - began),
        "speed_up": ratios,
        "fast_enough": not rehearse and stages["maskwright"]["ok"] and slowest >= TARGET_SPEED_UP,
        "stages": stages,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "gpu-check.json")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at toy sizes")
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    result = gpu_check(args.rehearse)
    args.out.write_text(json.dumps(result, indent=2), "utf-8")
    print(f"Times as fast as torchvision: {result['speed_up']}")
    print(f"{'Passed' if result['ok'] else 'FAILED'}; the details are in {args.out}")
    sys.exit(not result["ok"])
