"""Fuzz the dataset readers under a cap on memory. Only findings and clear refusals may come of it.

    python benchmarks/readers/fuzz_readers.py [--seconds 60] [--seed 0] [NAME ...]

Each reader gets that many processor seconds of damaged copies of a sound file. An exception, a
warning or a slow read is a failure, and its input is kept. The cap needs Linux.
"""

import argparse
import io
import json
import random
import re
import resource
import shutil
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
from pathlib import Path

from maskwright.core.options.read_options import ReadOptions
from maskwright.datasets.files import cache
from maskwright.datasets.reading import inspect

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.datasets import layouts, scenes, tool_cases

MEMORY_CAP = 2 << 30
SLOW_SECONDS = 5
NUMBERS = "0 -1 1 2 255 65536 1e9 -1e9 4294967296 1e39 1e308 1e999 NaN 0.5 -0.0 20000 1e-320"
WORDS = [*NUMBERS.split(), "9" * 30, "", " ", "null", "é", "\0", "../a", "//", '"', ",", "%", "<a>"]
VALUES = [None, True, "", "a", "a.png", -1, 0, 0.5, 1e308, 10**30, 20000, [], {}, [[]], [None], [1]]


def plain(format):
    return lambda data: layouts.save(format, data, scenes.scenes_of("a.png", "b.png", shape="ell"))


# What writes each dataset, and the file of it to damage.
TARGETS = {
    "cvat": (tool_cases.cvat_images_xml, "annotations.xml"),
    "label-studio": (tool_cases.label_studio_json, "*.json"),
    "supervisely": (tool_cases.supervisely_project, "a.jpg.json"),
    "qupath": (tool_cases.qupath_geojson, "slide_1.geojson"),
    "imagej": (tool_cases.imagej_roi_sets, "well_1*.zip"),
    "cellpose": (tool_cases.cellpose_seg_npy, "well_1*.npy"),
    "csv-boxes": (tool_cases.csv_boxes, "train*.csv"),
    "csv-runs": (tool_cases.csv_run_lengths, "*.csv"),
    "dota": (tool_cases.dota_corner_lines, "P0002.txt"),
    "coco-panoptic": (tool_cases.coco_panoptic, "*.json"),
    "coco": (tool_cases.coco_brush_masks_marked_crowd, "*.json"),
    "voc": (tool_cases.voc_boxes_with_an_angle, "[ac].xml"),
    "class-list": (tool_cases.voc_objects_only_in_masks, "labelmap.txt"),
    "jpeg-masks": (tool_cases.instance_masks_saved_as_jpeg, "tray_01.jpg"),
    "via": (plain("via"), "*.json"),
    "labelme": (plain("labelme"), "a.json"),
    "yolo": (plain("yolo"), "a.txt"),
    "kitti": (plain("kitti"), "a.txt"),
}


def damage_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    end = min(start + rng.choice([1, 1, 2, 4, 40]), len(data))
    extreme = rng.choice([b"\xff", b"\x7f", b"\0"]) * (end - start)
    middle = rng.choice([b"", rng.randbytes(end - start), extreme, data[start:end] * 3])
    return data[:start] if rng.random() < 0.05 else data[:start] + middle + data[end:]


def damage_word(data, rng):
    words = list(re.finditer(rb"[\w.-]+", data))
    if not words:
        return data
    word = rng.choice(words)
    new = rng.choice([rng.choice(WORDS).encode(), rng.choice(words)[0]])
    return data[: word.start()] + new + data[word.end() :]


def damage_tree(value, rng):
    """Replace or remove one value, at any depth."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(VALUES)
    value = value.copy()
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    if rng.random() < 0.08:
        del value[key]
    else:
        value[key] = damage_tree(value[key], rng)
    return value


def damaged(data, suffix, rng):
    if suffix == ".zip" and rng.random() < 0.8:
        with (
            zipfile.ZipFile(io.BytesIO(data)) as old,
            zipfile.ZipFile(out := io.BytesIO(), "w") as new,
        ):
            for name in old.namelist():
                new.writestr(name, damaged(old.read(name), ".roi", rng))
        return out.getvalue()
    if suffix.endswith("json") and rng.random() < 0.6:
        return json.dumps(damage_tree(json.loads(data), rng)).encode()
    if suffix == ".npy" and rng.random() < 0.8:  # Nearly all of it is pixels; aim at the rest.
        at = max(data.find(rng.choice([b"numpy", b"masks", b"flows"])) - 20, 0)
        return data[:at] + damage_bytes(data[at : at + 160], rng) + data[at + 160 :]
    is_text = suffix not in (".zip", ".roi", ".npy", ".jpg")
    for _ in range(rng.randint(1, 3)):
        data = (damage_word if is_text and rng.random() < 0.7 else damage_bytes)(data, rng)
    return data


def fault_in(data):
    """Read the dataset and all its masks. Returns what went wrong, if anything did."""
    started = time.process_time()
    try:
        inspection = inspect([data], ReadOptions())
        json.dumps(inspection.to_json())
        for sample in () if inspection.is_refused else inspection.dataset:
            for mask in filter(None, (sample.instances and sample.instances.masks) or ()):
                mask.bitmap()
    except Exception as error:
        places = traceback.extract_tb(error.__traceback__)
        place = [frame for frame in places if "maskwright" in frame.filename][-1:] or places
        return f"{type(error).__name__} at {Path(place[-1].filename).name}:{place[-1].lineno}"
    return "slow" if time.process_time() - started > SLOW_SECONDS else None


def fuzz(name, seconds, rng, work):
    write, pattern = TARGETS[name]
    write(data := work / name / "data")
    originals = {file: file.read_bytes() for file in sorted(data.rglob(pattern))}
    faults, count, started = set(), 0, time.process_time()
    while time.process_time() - started < seconds:
        file = rng.choice(list(originals))
        file.write_bytes(damaged(originals[file], file.suffix, rng))
        count += 1
        if (fault := fault_in(data)) and fault not in faults:
            faults.add(fault)
            print(f"  {fault}: {shutil.copytree(data, work / f'{name}-{count}')}")
        file.write_bytes(originals[file])
    spent = time.process_time() - started
    print(f"{name}: {count:,} files in {spent:.0f} s, {len(faults)} failures", flush=True)
    return len(faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    work, rng = Path(tempfile.mkdtemp(prefix="fuzz-readers-")), random.Random(arguments.seed)
    cache.user_cache_path = lambda _: work / "cache"
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    warnings.simplefilter("error", RuntimeWarning)
    if sum(fuzz(name, arguments.seconds, rng, work) for name in arguments.names):
        sys.exit(1)
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
