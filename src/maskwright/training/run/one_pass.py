"""The run of a model that its family fits in one pass: an anomaly model.

The fit takes a minute or two, so its checkpoint holds only the plan and the split. A run that was
stopped is fitted again from those.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from maskwright.core import events
from maskwright.core.errors import CancelledError
from maskwright.core.memory import parse_size
from maskwright.core.options.model_table import MODELS
from maskwright.core.results.verdicts import VerdictRule
from maskwright.core.wording import counted, some
from maskwright.datasets import Dataset
from maskwright.datasets.records.dataset import merged
from maskwright.datasets.splitting.names import group_names
from maskwright.datasets.splitting.quotas import sound_to_hold_out
from maskwright.datasets.splitting.relations import Relations
from maskwright.evaluation.class_matching import as_model_classes
from maskwright.evaluation.review import tolerating
from maskwright.evaluation.scoring import Known
from maskwright.evaluation.verdicts import frame_limits_of, judge, with_verdict
from maskwright.inference.predictor import Predictor
from maskwright.metrics.pass_fail import Rate
from maskwright.metrics.scorer import confidences, highest_confidence
from maskwright.models.backbones.pretrained import pretrained_state
from maskwright.models.model_file import ModelCard, load_model, save_model
from maskwright.models.registry import build_network
from maskwright.planning.fit_job import Fit, FitJob
from maskwright.planning.plan import Plan
from maskwright.report.pages import model_page
from maskwright.report.pages.page import is_our_page
from maskwright.report.pages.pictures import labelled_picture
from maskwright.runtime.memory import available_bytes, resident_bytes, tune_allocator
from maskwright.training.engine.budget import TrainerState, in_words
from maskwright.training.memory.footprint import MicroBatching
from maskwright.training.run.resuming import digests
from maskwright.training.run.run_folder import Checkpoint, RunFolder
from maskwright.training.run.split import Split
from maskwright.training.run.threshold import rates_in_words

logger = logging.getLogger(__name__)
_STEPS_BETWEEN_RECORDS, _PICTURES = 10, 12
_AMPLE_BYTES = 3e9


def fit_in_one_pass(
    plan: Plan,
    split: Split,
    saved: Checkpoint | None,
    reasons: Sequence[str],
    folder: RunFolder,
    device: torch.device,
    started: float,
    is_stopped: Callable[[], bool],
) -> None:
    """Fit the model, and save it with its threshold and its report."""
    settings, state = plan.settings, TrainerState()
    events.send(events.Planned(settings.given(), len(split.training), len(split.validating)))
    budgets = {
        (each.minutes, each.steps)
        for each in (settings, saved.plan.settings if saved else settings)
    }
    if saved and saved.state.step and folder.model.exists() and len(budgets) == 1:
        summary = f"The run has ended already. The model is {folder.model}."
        logger.info("%s", summary)
        events.send(events.RunEnded(saved.state.step, saved.state.best_score, summary))
        return
    data = {role: digests(each, False) for role, each in split.by_role.items()}
    checkpoint = Checkpoint(plan, state, MicroBatching(1, False), data, {}, {})
    folder.write_settings(settings)
    folder.save(checkpoint)
    folder.rewind_log(0)

    def check_in() -> None:
        if is_stopped():
            raise CancelledError(f"Stopped on request. Go on with {folder.path} by --resume.")

    def log_step(step: int, loss: float) -> None:
        state.step, state.seconds = step, time.monotonic() - started
        if step % _STEPS_BETWEEN_RECORDS == 1:
            folder.log({"step": step, "loss": loss, "seconds": round(state.seconds, 2)})

    job = _job(plan, split, device, started, check_in, log_step)
    try:
        if job.spare_bytes < _AMPLE_BYTES:  # Large blocks then go back to the system at once.
            tune_allocator(1 << 20, 1 << 24)
        fit: Fit = MODELS[plan.card.architecture.model].part("fitting:fit")(job)
    finally:
        tune_allocator()
    card = _card(job, split, fit)
    card, findings, outcome = _judged(Predictor(card, job.network, device), fit, job)
    save_model(folder.model, card, job.network)

    state.step, state.seconds = max(state.step, 1), time.monotonic() - started
    if findings and (rates := findings["scores"]["pass_fail"]):
        state.score_name, state.best_score = "auroc", rates["auroc"]
        events.send(events.Validated(state.step, {"auroc": rates["auroc"]}, "auroc"))
    scores = {} if state.best_score is None else {"val_auroc": state.best_score}
    folder.log({"step": state.step, **scores, "seconds": round(state.seconds, 2)})
    folder.save(checkpoint)
    folder.previous.unlink(missing_ok=True)
    with tolerating(f"{folder.report} can't be written"):
        _write_report(folder, job, card, fit, findings, outcome, reasons, state)
        logger.info("Open %s in a browser to see how it does.", folder.report)

    if fit.suspects:
        logger.warning(
            "Of the images with no label, these look defective, and are not taken as sound: %s. "
            "The report shows them. Label or remove those that are.",
            some(fit.suspects, 12),
        )
    if fit.unusual:
        logger.info(
            "A faint fault can't be told from a harmless blemish, so look at the most unusual of "
            "the images that were taken as sound: %s.",
            some(fit.unusual, 12),
        )
    used = f"{len(fit.learnt_from):,}" + f" of {len(job.training):,}" * (
        len(fit.learnt_from) < len(job.training)
    )
    summary = f"Done, from {used} images. The model is {folder.model}. {outcome}"
    logger.info("%s\n%s", summary, folder.how_to_predict())
    events.send(events.RunEnded(state.step, state.best_score, summary))


def _job(
    plan: Plan,
    split: Split,
    device: torch.device,
    started: float,
    check_in: Callable[[], None],
    log_step: Callable[[int, float], None],
) -> FitJob:
    card, settings, pretrained = plan.card, plan.settings, None
    if settings.backbone_weights not in (None, "none"):
        pretrained = pretrained_state(card.architecture.backbone.name, settings.backbone_weights)
    network = build_network(card.architecture, len(card.classes), pretrained, plan.recipe.seed)
    del pretrained
    source = load_model(Path(settings.init)) if settings.init else None
    limit = parse_size(settings.memory_limit) if settings.memory_limit else math.inf
    training, validating = split.training, split.validating
    if np.diff(validating.offsets).all():  # The threshold can't do without held-out sound images.
        sound = np.flatnonzero(np.diff(training.offsets) == 0)
        count = sound_to_hold_out(len(sound), settings.false_alarm_rate)
        kept = np.random.default_rng(plan.recipe.seed).permutation(sound)[:count]
        logger.info("Holding out %s, to choose the threshold on.", counted(count, "sound image"))
        validating = Dataset(**vars(merged([training.select(np.sort(kept)), validating])))
        training = training.select(np.setdiff1d(range(len(training)), kept))
    return FitJob(
        plan=plan,
        network=network,
        device=device,
        training=training,
        validating=validating,
        source=source,
        deadline=started + 60 * (settings.minutes or math.inf),
        spare_bytes=min(available_bytes(), limit - resident_bytes() * (device.type == "cpu")),
        check_in=check_in,
        log_step=log_step,
    )


def _card(job: FitJob, split: Split, fit: Fit) -> ModelCard:
    """Complete the card. Images that there was no time for are left for `eval`."""
    used = replace(split, training=fit.learnt_from, validating=job.validating, parts={})
    card = used.recorded_in(job.plan.card, job.source and job.source[0])
    trusted = fit.learnt_from.select(~np.isin(fit.learnt_from.names, [*fit.suspects]))
    chosen_on = job.validating.select(np.isin(job.validating.names, [*fit.known, *fit.suspects]))
    rule = VerdictRule(
        false_alarm_rate=fit.false_alarm_rate,
        chosen_on=sorted({*chosen_on.fingerprints[np.diff(chosen_on.offsets) == 0].tolist()}),
    )
    return replace(card, verdict=rule, frame_limits=frame_limits_of(card, [trusted, fit.judged_on]))


def _judged(
    predictor: Predictor, fit: Fit, job: FitJob
) -> tuple[ModelCard, dict[str, Any] | None, str]:
    """Judge the model on the held-out images, and meet any `--max-miss-rate`.

    Returns the final card, the report's findings if any defect was held out, and a sentence or two.
    """
    card, rate = predictor.card, job.plan.settings.max_miss_rate
    held, stated = as_model_classes(fit.judged_on, card), _false_alarms_in_words(fit, job)
    if not held.class_presence().any():
        return card, None, stated
    groups = dict(zip(held.names.tolist(), Relations.of(held).groups.tolist(), strict=True))
    suspects = (found for name, (found, _) in fit.suspects.items() if name in fit.failed)
    review, scores = judge(
        predictor,
        held,
        groups,
        threshold=card.min_score,
        max_miss_rate=rate,
        known=fit.known,
        suspects=[*map(highest_confidence, suspects)],
    )
    rates = scores.pass_fail
    assert rates
    if rate:
        card = replace(card, **with_verdict(card, rates.threshold, rate, held))
    # The sound images chose the threshold, so how few of them fail says nothing more.
    missed = f"It misses {rates.missed} held-out defective images. {stated}"
    outcome = rates_in_words(rates) if rate else missed
    return card, review.findings(scores, card.min_score, gives_verdicts=True), outcome


def _false_alarms_in_words(fit: Fit, job: FitJob) -> str:
    """State the false-alarm rate that the held-out images vouch for: on average over thresholds
    that are chosen so, and as an interval for this one."""
    settings, suspects = job.plan.settings, len({*fit.suspects} & {*fit.failed})
    basis, parts = counted(len(fit.failed), "held-out sound image"), None
    if settings.group_by:
        held = job.validating.select(np.isin(job.validating.names, [*fit.failed]))
        parts = len({*group_names(held, settings.group_by)})
        basis += f" of {counted(parts, 'part')}"
    own = Rate.of(sum(fit.failed.values()), len(fit.failed), parts)
    words = (
        f"Expect {math.floor(own.low)}% to {math.ceil(own.high)}% of new sound parts to fail (the "
        f"95% interval from {basis}), and on average up to {fit.false_alarm_rate:.1%}"
    )
    words += f", if the {counted(suspects, 'suspect')} among them had no fault" * bool(suspects)
    if fit.false_alarm_rate > (wanted := settings.false_alarm_rate or 1):
        words += f"; {wanted:.1%} takes {math.ceil((suspects + 1) / wanted) - 1} held-out ones"
    words += ". That is for parts like these, so check a new batch with `eval`."
    advice = " If a part has several images, the interval is wider; --group-by allows for that."
    return words if settings.group_by else words + advice


def _write_report(
    folder: RunFolder,
    job: FitJob,
    card: ModelCard,
    fit: Fit,
    findings: dict[str, Any] | None,
    outcome: str,
    reasons: Sequence[str],
    state: TrainerState,
) -> None:
    if folder.report.exists() and not is_our_page(folder.report):
        raise FileExistsError("another file has that name")
    ranked = sorted(fit.known.items(), key=lambda each: -highest_confidence(each[1][0]))
    sound_parts = {
        "outcome": outcome.replace("`", ""),
        "suspect_names": [*fit.suspects],
        "suspects": _pictures(fit.suspects, job, card),
        "highest": [] if findings else _pictures(dict(ranked), job, card),
    }
    training = model_page.Training(
        records=folder.records(every=1),
        reasons=reasons,
        settings=job.plan.settings.given(),
        samples=[],
        validates_on="images",
        model_step=state.step,
        sound_parts=sound_parts,
    )
    about = f"An anomaly model, from {len(fit.learnt_from):,} images in {in_words(state.seconds)}."
    title = f"Training report: {folder.path.resolve().name}"
    model_page.write(folder.report, title, about, findings, training=training)


def _pictures(known: Known, job: FitJob, card: ModelCard) -> list[dict[str, Any]]:
    """Draw the first few of these images, each with its defects or else its highest score."""
    places = {n: (d, at) for d in (job.training, job.validating) for at, n in enumerate(d.names)}
    pictures = []
    for name, (found, _) in [each for each in known.items() if len(each[1][0])][:_PICTURES]:
        score, (dataset, at) = highest_confidence(found), places[name]
        shown = found[confidences(found) >= min(score, card.min_score)]
        picture = labelled_picture(dataset[at].read_image(), shown, name, card.classes)
        verdict = "fail" if score >= card.min_score else "pass"
        pictures.append(picture | {"score": score, "verdict": verdict})
    return pictures
