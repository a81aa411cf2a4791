"""Choosing the images of a dataset that can judge a model: those that it has not seen."""

import logging
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.tasks import background_of
from maskwright.datasets import Dataset
from maskwright.datasets.splitting.familiar import familiar_in, parts_in
from maskwright.datasets.splitting.held_out_parts import split_by_parts
from maskwright.datasets.splitting.names import group_names
from maskwright.datasets.splitting.relations import Flags, Relations
from maskwright.inference.pixel_scores import NO_BACKGROUND
from maskwright.models.model_file import ModelCard

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """The images chosen for scoring, with what was left out and why.

    Attributes:
        groups: by image name, a number that related images share.
        left_out: how many are left out, since the model was trained on them or on their like.
        seen: how many such are scored all the same.
        note: what was left out, in a sentence; or empty.
        caution: why the score will be too high, in a sentence; or empty.
    """

    dataset: Dataset
    groups: dict[str, int]
    left_out: int = 0
    seen: int = 0
    note: str = ""
    caution: str = ""


def select_images(
    whole: Dataset, wanted: Flags, card: ModelCard, *, keep_seen: bool, are_parts: bool = False
) -> Selection:
    """Select the wanted images for scoring, less those that the model was trained on and their
    relatives.

    If that leaves nothing, it is the fairest that there is, with a caution: the strips that
    training held out, else the relatives, else the training images themselves.

    Args:
        whole: with all its splits, since a training image shows which frames lie next to it.
        keep_seen: leave nothing out.
        are_parts: the images are inspected, so that if most look like training images, that is
            taken to be the doing of a fixed camera.
    """
    specimens = None
    if card.group_by:
        with suppress(MaskwrightError):  # Other data may be named in another way.
            specimens = group_names(whole, card.group_by)
    relations = Relations.of(whole, specimens)
    trained, related, held_out = familiar_in(whole, relations, card)
    new = wanted & ~trained & ~held_out
    if are_parts and 2 * (new & related).sum() > new.sum():
        files = whole.file_fingerprints
        in_file = (
            np.isin(files, np.r_[np.array(card.trained_files, np.uint64), files[trained]])
            & ~held_out
        )
        related = trained | in_file
    if specimens is not None:
        related |= np.isin(specimens, specimens[trained]) & ~held_out
    groups = dict(zip(whole.names.tolist(), relations.groups.tolist(), strict=True))
    has_labels = np.asarray(whole.class_presence().any(1))

    def can_judge(flags: Flags) -> bool:
        """Whether the flagged images can give a score: one has labels, or only empty ones were
        asked for."""
        return bool((flags & has_labels).any() if has_labels[wanted].any() else flags.any())

    def selection(flags: Flags, dataset: Dataset | None = None, caution: str = "") -> Selection:
        exact, near = (int(np.sum(wanted & ~flags & f)) for f in (trained, ~trained))
        lost = [f"{exact} that the model was trained on"] * bool(exact)
        lost += [f"{near} like its training images (copies, planes or close frames)"] * bool(near)
        note = f"Of {wanted.sum()} images, leaving out {' and '.join(lost)}." if lost else ""
        seen = int(np.sum(flags & related))
        return Selection(dataset or whole.select(flags), groups, exact + near, seen, note, caution)

    def flattered(flags: Flags, cure: str) -> Selection:
        exact, near = np.sum(flags & trained), np.sum(flags & related & ~trained)
        likes = "copies, planes or close frames of"
        what = f"{exact}" if exact else f"{likes} {near}"
        more = f", and on {likes} {near} more" if exact and near else ""
        example = whole.names[flags & (trained if exact else related)][0]
        caution = (
            f"The model was trained on {what} of these {flags.sum()} images, such as {example}"
            f"{more}, so the scores are higher than on new images.{cure}"
        )
        return selection(flags, caution=caution)

    if not (wanted & related).any():
        return selection(wanted)
    if keep_seen:
        return flattered(wanted, "")
    if can_judge(wanted & ~related):
        return selection(wanted & ~related)
    parts = parts_in(card)
    if (in_parts := wanted & whole.among(parts)).any():
        caution = (
            "There are no new images, so these are the strips that training held out of its own. "
            "Expect less on new images."
        )
        return selection(in_parts, split_by_parts(whole.select(in_parts), parts)[1], caution)
    cure = " There are no others here; label a few new ones for a score that can be believed."
    return flattered(wanted & ~trained if can_judge(wanted & ~trained) else wanted, cure)


def choose_split(
    whole: Dataset, split: str | None, *, gives_verdicts: bool, chooses_threshold: bool
) -> tuple[str, Flags]:
    """Choose the split to score, and return its name and its images.

    Defects are scarce, so verdicts are judged on all splits, of which `select_images` keeps what
    the model hasn't seen. A test split is left for checking a threshold, and not used to choose it.
    """
    if not split and gives_verdicts:
        is_test = whole.in_split("test")
        if chooses_threshold and is_test.any() and not is_test.all():
            return "all but test", ~is_test
        split = "all"
    split = split or next((name for name in ("test", "val") if name in whole.splits), "all")
    if split == "all":
        return split, np.ones(len(whole), bool)
    whole.require_split(split)
    return split, whole.in_split(split)


def without_threshold_images(
    whole: Dataset, wanted: Flags, card: ModelCard
) -> tuple[Flags, list[str]]:
    """Leave out the images that the threshold was chosen on, or caution if there are no others."""
    assert card.verdict
    chose = wanted & whole.among(card.verdict.chosen_on)
    if not chose.any():
        return wanted, []
    others = wanted & ~chose & ~whole.among(card.trained_on)
    is_defective = np.asarray(whole.class_presence().sum(1) > whole.spec.classes_when_empty)
    if all((others & kind).any() for kind in (is_defective, ~is_defective) if (chose & kind).any()):
        logger.info("Leaving out the %d images that the threshold was chosen on.", chose.sum())
        return wanted & ~chose, []
    return wanted, [
        f"The threshold was chosen on {chose.sum()} of these images, so they can't check it. "
        "Run `eval` on new parts, both sound and defective."
    ]


def require_both_kinds(selection: Selection, card: ModelCard) -> None:
    """Refuse `--max-miss-rate` unless there are unseen images both with and without defects.

    Training images won't do, since their defects score higher than new ones will.
    """
    new = selection.dataset[:0] if selection.seen else selection.dataset
    shown = new.class_presence()
    if new.spec.has_background:
        if not card.has_background:
            raise MaskwrightError(f"--max-miss-rate can't be met, since {NO_BACKGROUND}.")
        shown = np.delete(shown, background_of(new.classes), 1)
    if not 0 < (defective := np.count_nonzero(shown.any(1))) < len(new):
        raise MaskwrightError(
            "--max-miss-rate needs labelled images that the model wasn't trained on, with defects "
            f"and without. These have {defective} and {len(new) - defective}. If the sound ones "
            "have no annotation, add --unlabelled empty."
        )
