"""The page that `train` keeps current and `eval --report` writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from maskwright.report.drawing.colours import FALSE_ALARM, FOUND, IGNORED, MISSED, css
from maskwright.report.pages.charts import Axis, chart
from maskwright.report.pages.page import write_page

Findings = Mapping[str, Any]
"""What a review found: counts, curves and pictures."""

_LOSS_POINTS, _MAX_LINES = 50, 7
_COLOURS = {"found": FOUND, "missed": MISSED, "false_alarm": FALSE_ALARM, "ignored": IGNORED}
_SCORES = {
    "keypoint_ap": ("keypoint AP", "how near the points lie, for the size of their object (OKS)"),
    "mask_ap": ("mask AP", "how well the outlines match, from loosely to almost exactly"),
    "mask_ap50": ("mask AP50", "the same, if an outline need only match by half"),
    "box_ap": ("box AP", "how well the boxes match, from loosely to almost exactly"),
    "box_ap50": ("box AP50", "the same, if a box need only match by half"),
    "ap50": ("AP50", "how well the boxes match, if they need only match by half"),
    "dsb": ("DSB score", "hits as a share of all hits, misses and false alarms"),
    "mean_iou": ("mean IoU", "how much a class's labelled and predicted areas overlap"),
    "pixel_accuracy": ("pixel accuracy", "the share of all labelled pixels that are right"),
    "class_accuracy": ("class accuracy", "that share for each class, averaged"),
}
"""The scores that the page shows, with their names and meanings."""
_ERRORS = {
    "count_error": ("count error", "how far an image's count is from yours, on average"),
    "count_bias": ("count bias", "how far the count over all images is above yours"),
    "area_error": ("area error", "how far an image's total area is from yours, on average"),
    "area_bias": ("area bias", "how far the area over all images is above yours"),
    "object_area_error": ("object area error", "the median error in a found object's area"),
    "boundary_iou": ("boundary IoU", "how much its outlines and yours overlap near the edge"),
}


@dataclass(frozen=True, kw_only=True)
class Training:
    """The part of the page that only a training run has.

    Args:
        records: lines of the metrics, or an even sample of them.
        reasons: the plan, as it was printed.
        samples: pictures of what the network was shown.
        model_step: the step whose weights the findings describe.
        sound_parts: an anomaly model's false alarms and suspects.
    """

    records: Sequence[Mapping[str, Any]]
    reasons: Sequence[str]
    settings: Mapping[str, Any]
    samples: Sequence[Mapping[str, Any]]
    validates_on: Literal["images", "windows"] | None
    model_step: int
    sound_parts: Mapping[str, Any] | None = None


def write(
    path: Path,
    title: str,
    about: str,
    findings: Findings | None,
    *,
    training: Training | None = None,
    cautions: Sequence[str] = (),
) -> None:
    """Write the HTML report of a model: its scores, charts and galleries, and any training run."""
    charts = _training_charts(training) if training else {}
    if findings and findings.get("objects"):
        charts |= _threshold_charts(findings)
    if findings and (verdicts := findings["scores"].get("pass_fail")):
        charts["pass_fail"] = _pass_fail_chart(verdicts)
    write_page(
        path,
        "model.html",
        title=title,
        about=about,
        cautions=cautions,
        findings=findings,
        training=training,
        charts=charts,
        score_names=_SCORES,
        error_names=_ERRORS,
        colours={name: css(colour) for name, colour in _COLOURS.items()},
    )


def _training_charts(training: Training) -> dict[str, Any]:
    """Lay out the charts of loss and of validation scores by step."""
    steps = [record for record in training.records if "loss" in record]
    if not steps:
        return {}
    x = Axis.up_to("step", training.records[-1]["step"], 1)
    parts = [name for name in steps[-1] if name.endswith("_loss")]
    names = ["loss", *parts] if len(parts) > 1 else ["loss"]
    table = np.array([[record.get(name, 0) for name in ("step", *names)] for record in steps])
    means = np.array([run.mean(0) for run in np.array_split(table, min(len(table), _LOSS_POINTS))])
    # The first steps may be far higher, and would flatten the rest.
    y = Axis.up_to("loss", min(means[:, 1].max(), 4 * np.median(means[:, 1])))
    lines = [
        (name.removesuffix("_loss").replace("_", " ") if n > 1 else "total", means[:, [0, n]])
        for n, name in enumerate(names, 1)
    ]
    charts = {"loss": chart(x, y, lines)}

    scores = {
        name: points
        for key, (name, _) in _SCORES.items()
        if (points := [(r["step"], r[f"val_{key}"]) for r in training.records if f"val_{key}" in r])
    }
    if scores:
        kept = [point for point in next(iter(scores.values())) if point[0] == training.model_step]
        spot = ("the model that is kept", kept[-1]) if kept else None
        charts["scores"] = chart(x, Axis("score", 100, 20), list(scores.items()), spot)
    return charts


def _pass_fail_chart(verdicts: Findings) -> dict[str, Any]:
    rates = {"missed": "defective images passed", "false_alarms": "sound images flagged"}
    lines = [
        (name, [(point["threshold"], point[key]["percent"]) for point in verdicts["curve"]])
        for key, name in rates.items()
    ]
    threshold = verdicts["threshold"]
    spot = f"the threshold, {threshold}", (threshold, verdicts["missed"]["percent"])
    return chart(Axis("score threshold", 1, 0.2), Axis.percent(""), lines, spot)


def _threshold_charts(findings: Findings) -> dict[str, Any]:
    """Lay out the charts of F1 by threshold, precision by recall, and false alarms."""
    sweep, objects, threshold = findings["sweep"], findings["objects"], findings["threshold"]
    thresholds, hits, detections = (
        np.array(sweep[key]) for key in ("thresholds", "hits", "detections")
    )
    recall, f1 = 100 * hits / objects, 200 * hits / (objects + detections)
    precision = np.column_stack([thresholds, 100 * hits / np.maximum(detections, 1)])[
        detections > 0
    ]
    found, reported = findings["found"], findings["found"] + findings["false_alarms"]
    here, recall_here = f"the threshold, {threshold:.2f}", 100 * found / objects
    recall_axis = Axis.percent("objects found (recall)")

    own = [(name, row["curve"]) for name, row in findings["by_class"].items() if row["objects"]]
    curves = [("all classes together", findings["curve"]), *own * (1 < len(own) < _MAX_LINES)]
    lines = [
        (name, 100 * np.array([[0, curve[0][1]], *curve, [curve[-1][0], 0]] if curve else []))
        for name, curve in curves
    ]
    charts = {
        "threshold": chart(
            Axis("score threshold", 1, 0.2),
            Axis.percent(""),
            [
                ("F1", np.column_stack([thresholds, f1])),
                ("objects found (recall)", np.column_stack([thresholds, recall])),
                ("detections that are right (precision)", precision),
            ],
            (here, (threshold, 200 * found / (objects + reported))),
        ),
        "precision": chart(
            recall_axis,
            Axis.percent("right (precision)"),
            lines,
            (here, (recall_here, 100 * found / reported)) if reported else None,
        ),
    }
    if empty := findings["empty_images"]:
        rates = np.array(sweep["false_alarms_on_empty"]) / empty
        rate = findings["false_alarms_on_empty"] / empty
        x = Axis.up_to("false alarms in an empty image", max(min(rates[0], 5 * rate + 1), 0.5))
        inside = np.column_stack([rates, recall])[rates <= x.top].tolist()
        points = [(x.top, inside[0][1]), *inside, (0, 0)] if inside else []
        charts["empty"] = chart(x, recall_axis, [("", points)], (here, (rate, recall_here)))
    return charts
