"""Pin a labelling project, made through the server of the maskwright that is on the path.

    PYTHONPATH=RELEASE/src:tests python tests/stored/make_project.py tests/stored/project-N

It has imported and hand-made objects, accepted and rejected proposals, finished rectangles,
keypoints, a given model and a round. `seen.json` is what that server said of it. Never rewrite one.
"""

import json
import shutil
import sys
from pathlib import Path

import tiny
from labelling.driving import running, square, until
from PIL import Image

import maskwright

WHOLE = {"id": "all", "box": [0, 0, 64, 64]}


def main(folder: Path) -> None:
    images, project = tiny.write_coco(folder / "images", 4, keypoints=True), folder / "project"
    (images / "day 2").mkdir()
    for seed in (4, 5, 6):
        Image.fromarray(tiny.scene(seed).image).save(images / "day 2" / f"{seed}.png")
    with tiny.narrow():
        model = maskwright.train(images, out=folder / "run", steps=100, **tiny.QUICK)
    with running(images, project, model=model) as server:
        paths = {each["name"]: f"images/{each['key']}" for each in server.ask("images")}
        number = server.ask("status")["classes"][0]["id"]
        drawn = square("hand", 50, 2, number=number)
        drawn["points"] = [{"id": 1, "at": [51.5, 3.25]}, {"id": 3, "at": [56, 8], "hidden": True}]
        points = [{"id": 3, "name": "heel"}, {"id": 1, "name": "top"}, {"id": 2, "name": "bend"}]
        server.ask("keypoints", {"points": points, "edges": [[1, 2], [2, 0]]}, "PUT")
        server.ask(f"{paths['1.png']}/changes", {"add": {"objects": [drawn]}, "remove": ["i1"]})
        part = {"objects": [drawn], "regions": [{"id": "part", "box": [32, 0, 64, 32]}]}
        server.ask(f"{paths['day 2/4.png']}/changes", {"add": part})
        for name, regions in [("day 2/5.png", [WHOLE]), ("day 2/6.png", [])]:
            first, second, *_ = until(lambda n=name: server.ask(f"{paths[n]}/proposals"))["objects"]
            add = {
                "objects": [first | {"id": "accepted"}],
                "rejected": [{"id": "rejected", "box": second["box"]}],
                "regions": regions,
            }
            server.ask(f"{paths[name]}/changes", {"add": add})
        (project / "train.toml").write_text('steps = 2\ndevice = "cpu"\n', encoding="utf-8")
        server.ask("train", {})
        assert not until(lambda: server.ask("status")["outcome"], 600)["failed"]
        status = server.ask("status")
        seen = {
            name: status[name] for name in ("task", "classes", "skeleton", "class_counts", "rounds")
        }
        seen["labels"] = {name: server.ask(f"{path}/labels") for name, path in paths.items()}
    (folder / "seen.json").write_text(json.dumps(seen) + "\n", encoding="utf-8")
    for scratch in (model, project / "cache"):
        shutil.rmtree(scratch, ignore_errors=True)
    # A given model is only history once a round is in use, and the repository stays small.
    if status["model"]["number"] == 2:
        (project / "rounds" / "1" / "model.safetensors").unlink()
    for file in [project / ".lock", *project.glob("rounds/*/*")]:
        if file.name not in ("round.json", "model.safetensors"):
            file.unlink(missing_ok=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
