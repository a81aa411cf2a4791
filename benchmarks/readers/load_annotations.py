"""Load annotations the size of COCO train2017, and a tenth of that, beside pycocotools.

    python benchmarks/readers/load_annotations.py [FOLDER]

Every figure comes from a fresh process. The datasets are made in FOLDER and reused, or in a
temporary folder. Exits 1 if a target is missed.
"""

import gc
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

IMAGES, POLYGONS = 118_000, 860_000
MEAN_CORNERS = 27  # It makes the file as large as train2017's, 450 MB.


def make(folder: Path, images: int, polygons: int) -> None:
    (folder / "images").mkdir(parents=True)
    picture = io.BytesIO()
    Image.new("1", (640, 480)).save(picture, "PNG")
    records = []
    for number in range(images):
        name = f"{number:012}.png"
        (folder / "images" / name).write_bytes(picture.getvalue() + name.encode())
        url = f"http://images.example.org/train2017/{name}"
        records.append(
            {"license": 1, "file_name": name, "coco_url": url, "height": 480, "width": 640}
            | {"date_captured": "2013-11-14 11:18:45", "flickr_url": url, "id": number}
        )
    categories = [{"id": number, "name": f"class {number}"} for number in range(1, 81)]
    chance = np.random.default_rng(0)
    with (folder / "instances.json").open("w", encoding="ascii") as file:
        file.write(json.dumps({"images": records, "categories": categories})[:-1])
        for number in range(polygons):
            angles = np.linspace(0, 2 * np.pi, chance.integers(4, 2 * MEAN_CORNERS - 3), False)
            x, y, radius = chance.uniform((100, 100, 4), (540, 380, 100))
            ring = (np.column_stack([np.cos(angles), np.sin(angles)]) * radius + (x, y)).round(2)
            note = {
                "segmentation": [ring.ravel().tolist()],
                "area": np.pi * radius**2,
                "iscrowd": 0,
                "image_id": int(chance.integers(images)),
                "bbox": np.append(ring.min(0), np.ptp(ring, axis=0)).round(2).tolist(),
                "category_id": int(chance.integers(1, 81)),
                "id": number,
            }
            start = "," if number else ',"annotations":['
            file.write(start + json.dumps(note, separators=(",", ":")))
        file.write("]}")


def measure_here(loader: str, folder: Path) -> None:
    from pycocotools.coco import COCO

    from maskwright.core.options.read_options import ReadOptions
    from maskwright.datasets import read_checked
    from maskwright.datasets.files import cache

    cache.user_cache_path = lambda _: Path(os.environ["BENCHMARK_CACHE"])
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    if loader == "pycocotools":
        with redirect_stdout(io.StringIO()):
            loaded = COCO(folder / "instances.json")
        count = len(loaded.anns)
    else:
        # pycocotools opens no image. We look at each one's header, but decode none here.
        loaded = read_checked([folder], ReadOptions(), decode_seconds=0)
        count = len(loaded.boxes)
    seconds = time.perf_counter() - start
    gc.collect()
    print(seconds, (psutil.Process().memory_info().rss - before) / 1e6, count, flush=True)
    os._exit(0)  # Freeing millions of objects takes seconds.


def measure(loader: str, folder: Path, cache: str) -> tuple[float, float]:
    command = [sys.executable, __file__, "--measure", loader, str(folder)]
    output = subprocess.check_output(command, env=os.environ | {"BENCHMARK_CACHE": cache})
    seconds, megabytes, count = map(float, output.split())
    print(f"{count:>9,.0f} polygons  {loader:<24} {seconds:6.2f} s  {megabytes:6.0f} MB held")
    return seconds, megabytes


def main(work: Path) -> bool:
    results = {}
    for part in (10, 1):
        if not (folder := work / f"one-in-{part}").exists():
            make(folder, IMAGES // part, POLYGONS // part)
        with tempfile.TemporaryDirectory() as cache:
            for loader in ("pycocotools", "maskwright, first time", "maskwright"):
                results[loader, part] = measure(loader, folder, cache)
    first_time = results["maskwright, first time", 1][0] / results["pycocotools", 1][0]
    against_peer = np.divide(results["maskwright", 1], results["pycocotools", 1])
    growth = np.divide(results["maskwright", 1], results["maskwright", 10])
    print("Against pycocotools: {:.2f}x the time, {:.2f}x the memory".format(*against_peer))
    print(f"The first time, which opens every image too: {first_time:.2f}x the time")
    print("Ten times the data: {:.1f}x the time, {:.1f}x the memory".format(*growth))
    return bool((against_peer <= 1).all() and (growth <= 13).all())


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_here(sys.argv[2], Path(sys.argv[3]))
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch)))
