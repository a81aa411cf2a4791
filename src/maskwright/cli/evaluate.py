"""The `eval` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import maskwright
from maskwright.cli import display
from maskwright.cli.datasets import Reading
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.wording import counted

if TYPE_CHECKING:
    from maskwright.metrics import Scores
    from maskwright.metrics.pass_fail import PassFail

_AP = "is 100 if every object is found, with no false one, and"
_MEANINGS = {
    "mask_ap": f"mask_ap {_AP} outlined exactly.",
    "box_ap": f"box_ap {_AP} boxed exactly.",
    "keypoint_ap": f"keypoint_ap {_AP} its points are exact.",
    "ap50": "ap50 asks only for a rough match, ap75 for a close one; ar ignores false objects.",
    "mean_iou": "iou is 100 if a class has exactly its labelled pixels; mean_iou is their mean.",
    "dsb": "dsb is the hits as a share of all hits, misses and false objects.",
    "tra": "tra is 100 if the tracks need no correction; det scores only objects, lnk only links.",
    "body_f1": "body_f1 is 100 if every body is found, with no false one.",
    "count_bias": "A count_error is how far the counts are off; a bias below 0 means too few.",
    "area_bias": "An area_error is how far the areas are off; a bias below 0 means too small.",
    "boundary_iou": "boundary_iou is 100 if the outlines lie exactly on the labelled ones.",
    "p90": "Nine in ten points are nearer than p90. The missed are on objects that weren't found.",
}


def evaluate(
    model: Path,
    data: Path,
    /,
    *,
    split: Literal["train", "val", "test", "all"] | None = None,
    metric: Literal["coco", "voc07", "voc12", "dsb"] | None = None,
    json: bool = False,
    report: Path | None = None,
    device: str | None = None,
    min_score: float | None = None,
    max_miss_rate: float | None = None,
    save: bool = False,
    quick: bool = False,
    track: bool = False,
    volume: bool = False,
    reading: Reading = None,
) -> None:
    """Score a model, overall and by class, on the images that it was not trained on.

    Args:
        model: A run folder or a model file.
        data: A dataset folder or annotation file. Classes are matched by name.
        split: The images to score. Default: test, else val, else all; for verdicts, every image
            that the model wasn't trained on. With train or all, those that it was are scored too.
        metric: For objects; the default is coco. Label maps are scored by mean IoU.
        json: Print JSON alone.
        report: Write an HTML page with curves, the worst images and labels to check.
        device: cpu, cuda, cuda:1 or mps. Default: the fastest here.
        min_score: The threshold for counts, areas, and pass or fail. Default: the model's own.
        max_miss_rate: Find the threshold that lets at most this share of the defective images
            pass, such as 0.05.
        save: Store that threshold, or --min-score, in the model. `predict` and `export` then give
            verdicts by it.
        quick: Score the model as `predict --quick` runs it.
        track: Score a film's tracks against the Cell Tracking Challenge's truth beside it.
        volume: Score a volume's bodies against the label stack that --masks names.
    """
    options = asdict(reading or ReadOptions())
    options |= {"min_score": min_score, "max_miss_rate": max_miss_rate, "quick": quick}
    options |= {"track": track, "volume": volume, "save": save}
    scores = maskwright.evaluate(
        model, data, split=split, metric=metric, report=report, device=device, **options
    )
    if json:
        display.show_json(asdict(scores))
        return
    show_scores(scores, is_saved=save)
    if report is None and not (track or volume):
        display.show("\nTo see its mistakes as pictures, add --report scores.html.")


def show_scores(scores: "Scores", is_saved: bool = False) -> None:
    """Print an evaluation. For a model that gives verdicts, pass or fail comes first."""
    if scores.pass_fail and scores.gives_verdicts:
        _show_pass_fail(scores.pass_fail, is_saved)
        display.show("\nThe rest is about how exactly it places the defects.\n")
    _show_tables(scores)
    if scores.pass_fail and not scores.gives_verdicts:
        display.show("")
        _show_pass_fail(scores.pass_fail, is_saved)


def _show_tables(scores: "Scores") -> None:
    """Print the scores by class, and the errors in counts, areas and keypoints."""
    cap = f", up to {scores.max_detections} detections each" if scores.max_detections else ""
    if scores.overall or scores.by_class:
        display.show(f"{counted(scores.images, 'image')}{cap}; scores in percent\n")
    _show_by_class(scores.overall, scores.by_class)
    if scores.headline in scores.overall:
        display.show(f"\n{_headline(scores)}")
        _show_legend(scores.headline, "ap50" * any("ap50" in name for name in scores.overall))
    if scores.errors:
        display.show(f"\nAt the threshold of {scores.threshold:g}, in percent\n")
        _show_by_class(scores.errors, scores.errors_by_class)
        _show_legend(*scores.errors)
    if scores.point_errors:
        display.show("\nKeypoint errors in pixels, on the objects found\n")
        _show_by_class(scores.point_errors, scores.errors_by_point, "point")
        _show_legend(*scores.point_errors)


def _headline(scores: "Scores") -> str:
    """Format the headline score with its confidence interval and any caveat."""
    figure = f"{scores.headline} {scores.overall[scores.headline]:.1f}"
    if scores.interval or scores.images == 1:
        figure += f" ({scores.interval or 'from one image, so only a rough idea'})"
    return figure + "; too high for new images, since it has seen these" * bool(scores.seen)


def _show_legend(*names: str) -> None:
    """Print what these figures mean, for those whose names don't say."""
    for name in filter(_MEANINGS.__contains__, names):
        display.show(f"  {_MEANINGS[name]}")


def _show_by_class(
    overall: dict[str, float], by_class: dict[str, dict[str, float]], noun: str = "class"
) -> None:
    columns = list(dict.fromkeys(name for row in by_class.values() for name in row))
    rows = list(by_class.items())
    if overall.keys() & columns:
        rows.append(("(all)", overall))
    cells = ([name, *(row.get(column, "") for column in columns)] for name, row in rows)
    if rows:
        display.show(display.table([noun, *columns], cells))
    if rest := [(name, value) for name, value in overall.items() if name not in columns]:
        if rows:
            display.show("")
        display.show(display.table(["overall", ""], rest))


def _show_pass_fail(result: "PassFail", is_saved: bool) -> None:
    """Print what is caught, missed and wrongly failed: at the threshold, and then at others."""
    display.show(f"Pass or fail at the threshold of {result.threshold}, with 95% intervals\n")
    display.show(f"  Defective images caught: {result.caught}")
    display.show(f"  Defective images missed: {result.missed}")
    display.show(f"  Sound images that fail:  {result.false_alarms}\n")
    if result.max_miss_rate is not None and not is_saved:
        display.show(
            f"Store the threshold with --save, or predict with --min-score {result.threshold}."
        )
    if claim := result.claim_in_words():
        display.show(f"{claim}\n")
    rows = [
        (f"{p.threshold}" + " <" * (p.threshold == result.threshold), p.missed, p.false_alarms)
        for p in result.curve
    ]
    display.show(display.table(["threshold", "defective ones missed", "sound ones failed"], rows))
    display.show(
        f"\nThe area under the ROC curve is {result.auroc:.1f}. It is 100 if some threshold makes "
        "no mistake."
    )
