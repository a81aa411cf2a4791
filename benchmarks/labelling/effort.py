"""Test mask AP against a person's actions and the machine's time, from a folder with no labels.

python benchmarks/labelling/effort.py SPLIT_DIR [--polygons] [--seed 0] [--steps-a-minute N]

SPLIT_DIR is one set that yardstick/splits.py wrote, such as nuclei or balloon. person.py plays the
person, through the app's own routes. The person waits for all background work, so none of the
machine's time hides behind theirs. --polygons spends the same actions on polygons, and trains once.
On a busy machine, --steps-a-minute trains by steps; go by the processor's seconds then.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from person import Person
from served import served

SCORER = Path(__file__).parents[1] / "yardstick" / "score.py"
ROUNDS = [(130, 1), (260, 1), (400, 3)]
"""The actions spent before each round, and its minutes."""


def python(*words: object) -> str:
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def unlabelled_copy(split: Path, folder: Path) -> dict[str, list[dict[str, object]]]:
    """Copy the training images alone, and return each one's true masks."""
    coco = json.loads((split / "train.json").read_text(encoding="utf-8"))
    folder.mkdir()
    names = {
        each["id"]: Path(shutil.copy(each["file_name"], folder)).name for each in coco["images"]
    }
    truth = {name: [] for name in names.values()}
    for each in coco["annotations"]:
        truth[names[each["image_id"]]].append(each["segmentation"])
    return truth


def test_score(split: Path, model: str, out: Path) -> float:
    python("-m", "maskwright", "predict", model, split / "test", "--out", out, "--min-score", 0.05)
    return json.loads(python(SCORER, split, out / "predictions.json"))["mask_ap"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("split", type=Path)
    parser.add_argument("--polygons", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps-a-minute", type=int)
    parser.add_argument("--keep", type=Path, help="an empty folder for the images and the project")
    args = parser.parse_args()
    rounds = [(ROUNDS[-1][0], sum(minutes for _, minutes in ROUNDS))] if args.polygons else ROUNDS
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(args.keep or scratch)
        truth, project = unlabelled_copy(args.split, folder / "images"), folder / "project"
        began = time.monotonic()
        with served(folder / "images", project) as app:
            person = Person(app, truth, args.seed, args.polygons)
            for actions, minutes in rounds:
                person.label_until(actions - 4)
                options = f"seed = {args.seed}\n"
                if args.steps_a_minute:
                    options += f"steps = {minutes * args.steps_a_minute}\n"
                (project / "train.toml").write_text(options, encoding="utf-8")
                widens = app.ask("status")["can_widen_validation"]
                person.actions += 3 + widens  # two to choose the minutes, then T
                app.ask("train", {"minutes": minutes, "widen_validation": widens})
                status = app.at_rest(person.key)
                if status["outcome"]["failed"]:
                    sys.exit(status["outcome"]["message"])
                paused, latest = time.monotonic(), status["rounds"][-1]
                facts = {
                    "actions": person.actions,
                    "images": person.images,
                    "objects": len(person.ious),
                    "label_iou": round(statistics.mean(person.ious), 3),
                    "actions_as_polygons": person.polygon_actions,
                    "seconds": round(paused - began),
                    "processor_seconds": round(app.processor_seconds()),
                    "validation": [latest["score"], latest["previous_score"]],
                    "kept": latest["kept"],
                    "test_mask_ap": test_score(args.split, status["model_folder"], folder / "test"),
                }
                print(json.dumps(facts), flush=True)
                began += time.monotonic() - paused


if __name__ == "__main__":
    main()
