"""How long the page's status poll takes in a project with many finished images.

python benchmarks/labelling/status.py [--images 20000]
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from PIL import Image
from served import served

POLLS, POLLS_AN_EDIT = 200, 4


def write_dataset(folder: Path, count: int) -> None:
    folder.mkdir()
    for number in range(count):
        Image.new("RGB", (16, 16), number).save(folder / f"{number}.png")
    document = {
        "images": [{"id": n, "file_name": f"{n}.png"} for n in range(count)],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [
            {"id": n, "image_id": n, "category_id": 1, "bbox": [2, 2, 8, 8]} for n in range(count)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(document), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--images", type=int, default=20_000)
    with tempfile.TemporaryDirectory() as scratch:
        write_dataset(data := Path(scratch, "data"), parser.parse_args().images)
        with served(data, Path(scratch, "project")) as app:
            keys, times = [each["key"] for each in app.ask("images")], []
            version = app.at_rest(keys[0])["version"]
            for poll in range(POLLS):
                key = keys[poll // POLLS_AN_EDIT]
                if poll % POLLS_AN_EDIT == 0:  # as a person who mends each image and goes on
                    app.ask(f"images/{key}/changes", {"remove": ["i0"]})
                started = time.perf_counter()
                version = app.ask(f"status?since={version}&image={key}")["version"]
                times.append(1000 * (time.perf_counter() - started))
                time.sleep(0.1)
    median, slow = statistics.median(times), statistics.quantiles(times, n=10)[-1]
    print(json.dumps({"status_ms": round(median, 1), "nine_in_ten_under_ms": round(slow, 1)}))


if __name__ == "__main__":
    main()
