"""Score predictions without using any of the product's code.

    python score.py SPLIT_DIR PREDICTIONS

SPLIT_DIR is one set written by splits.py. For objects, PREDICTIONS is a COCO file with
images, categories and scored annotations, matched to the truth by image stem and class
name; the result is COCO AP with up to 1,000 detections an image. For label maps it is a
folder of class-id PNGs named as the images; the result is mean IoU.
"""

import contextlib
import io
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def average_precision(truth_file: Path, predictions_file: Path) -> dict[str, float]:
    predicted = json.loads(predictions_file.read_text(encoding="utf-8"))
    stem_of = {i["id"]: Path(i["file_name"]).stem for i in predicted["images"]}
    name_of = {c["id"]: c["name"] for c in predicted["categories"]}
    scores = {}
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(truth_file)
        image_id = {Path(i["file_name"]).stem: n for n, i in truth.imgs.items()}
        class_id = {c["name"]: n for n, c in truth.cats.items()}
        if len(class_id) == 1:
            name_of = dict.fromkeys(name_of, next(iter(class_id)))
        has_masks = "segmentation" in next(iter(truth.anns.values()))
        for label, kind, key in [("box", "bbox", "bbox"), ("mask", "segm", "segmentation")][
            : 1 + has_masks
        ]:
            results = [
                {
                    "image_id": image_id[stem_of[a["image_id"]]],
                    "category_id": class_id[name_of[a["category_id"]]],
                    "score": a["score"],
                    key: a[key],
                }
                for a in predicted["annotations"]
            ]
            if not results:
                return {"box_ap": 0.0, "box_ap50": 0.0, "mask_ap": 0.0, "mask_ap50": 0.0}
            run = COCOeval(truth, truth.loadRes(results), kind)
            run.params.maxDets, run.params.areaRng = [1000], run.params.areaRng[:1]
            run.evaluate()
            run.accumulate()
            precision = run.eval["precision"]
            for suffix, part in (("ap", precision), ("ap50", precision[0])):
                scores[f"{label}_{suffix}"] = round(100 * float(part[part >= 0].mean()), 1)
    return scores


def mean_iou(truth_dir: Path, predictions_dir: Path, classes: int = 11) -> dict[str, float]:
    """Compute the mean IoU of predicted label maps. True ids from `classes` up are void."""
    confusion = np.zeros((classes, 256))
    for file in sorted(truth_dir.glob("*.png")):
        true = np.array(Image.open(file)).astype(int)
        guess = np.array(Image.open(predictions_dir / file.name))
        np.add.at(confusion, (true[true < classes], guess[true < classes]), 1)
    hits = confusion.diagonal()
    iou = hits / (confusion.sum(1) + confusion.sum(0)[:classes] - hits)
    accuracy = hits.sum() / confusion.sum()
    return {
        "miou": round(100 * float(iou.mean()), 1),
        "pixel_accuracy": round(100 * float(accuracy), 1),
    }


def score(split: Path, predictions: Path) -> dict[str, float]:
    if predictions.is_dir():
        return mean_iou(split / "test_labels", predictions)
    return average_precision(split / "test.json", predictions)


if __name__ == "__main__":
    print(json.dumps(score(Path(sys.argv[1]), Path(sys.argv[2]))))
