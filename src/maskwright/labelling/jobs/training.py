"""The server's side of a round of training. `trainer` is what runs in the worker."""

from collections.abc import Container

from msgspec.structs import replace

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.tasks import ANOMALY_CLASS, BOXES, FEWEST_SOUND, MASKS
from maskwright.labelling.jobs.runner import Result
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.jobs.trainer import NO_CLASS_YET, choose_validation, train_round
from maskwright.labelling.jobs.worker import Worker
from maskwright.labelling.project.classes import add_classes
from maskwright.labelling.project.rounds import Rounds
from maskwright.labelling.project.store import Project
from maskwright.labelling.project.validation import (
    has_outlines_of,
    settle_splits,
    shares_a_stack,
    validation_keys,
)


def require_something_to_learn(project: Project) -> None:
    """Refuse to train unless an object is labelled, or a few images are finished as empty."""
    used = [each for each in project.summaries.values() if each.is_used]
    may_be_sound = project.settings.spec in (BOXES, MASKS)
    if not (any(each.counts for each in used) or (may_be_sound and len(used) >= FEWEST_SOUND)):
        other = f" Or finish {FEWEST_SOUND} or more as empty, to learn what sound parts look like."
        raise MaskwrightError(
            "There is nothing to learn from yet. Label an image, and finish it."
            + other * may_be_sound
        )


def run_round(
    rounds: Rounds, files: Container[str], minutes: float, widen: bool, worker: Worker
) -> Result:
    """Settle the splits, train in the worker, store the round, and return its message."""
    project, in_use = rounds.project, rounds.current
    snapshot, latest = Snapshot(project.folder, project.settings), rounds.latest
    settle_splits(
        project,
        files,
        widen,
        lambda *asked: worker.run(choose_validation, snapshot, latest, *asked),
    )
    validation = validation_keys(project, files)
    baseline = in_use, bool(in_use and has_outlines_of(project, validation, in_use.number))
    new, notes = worker.run(train_round, snapshot, rounds.begin(), minutes, latest, *baseline)
    if NO_CLASS_YET in new.class_ids:
        # The first defects that are found belong to the project's class, if it has only one.
        own = project.settings.classes
        [last] = (
            own if len(own) == len(new.class_ids) == 1 else add_classes(project, [ANOMALY_CLASS])
        )
        new = replace(new, class_ids=[*new.class_ids[:-1], last.id])
    rounds.add(replace(new, validation=tuple(validation)))
    verdict = "is trained" if new.score is None else f"scores {new.score:.1f} {new.metric}"
    ending = ". Open an unfinished image to see what it proposes."
    if new.previous_score is not None:
        fate = "The new one is now in use." if new.kept else "That one stays in use."
        if new.kept and (new.score or 0) < new.previous_score:
            fate = f"But that one drew some of those labels, and by AP50 it is no better. {fate}"
        ending = f", against {new.previous_score:.1f} for the model before it. {fate}"
    elif in_use and new.point_ids and not in_use.point_ids:
        ending = ", and is in use, since the model before it has no keypoints."
    elif in_use:
        ending = ", and is in use. There was no unseen image to compare it with the last model on."
    if shares_a_stack(project, files):
        ending += " It was scored on a stack that it also learnt from, so expect less on others."
    return f"Round {new.number} {verdict}{ending}{notes}", []
