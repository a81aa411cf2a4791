"""What a family that is fitted in one pass is given, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from maskwright.datasets import Dataset
from maskwright.evaluation.scoring import Known
from maskwright.models.model_file import ModelCard
from maskwright.models.network import Network
from maskwright.planning.plan import Plan


@dataclass(frozen=True, kw_only=True)
class FitJob:
    """The data and the limits of one fit.

    Args:
        source: the model of `--init`.
        deadline: by `time.monotonic`, or infinite.
        spare_bytes: the memory that the fit may take.
        check_in: is called often, and raises if the run is to stop.
        log_step: is told of each step of gradient descent, and its loss.
    """

    plan: Plan
    network: Network
    device: torch.device
    training: Dataset
    validating: Dataset
    source: tuple[ModelCard, Network] | None
    deadline: float
    spare_bytes: float
    check_in: Callable[[], None]
    log_step: Callable[[int, float], None]


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The outcome of a fit, whose weights are in the job's network.

    Args:
        learnt_from: the training images that there was time for.
        judged_on: the held-out images that were scored, less any suspects.
        known: the predictions for those.
        suspects: images with no labels that look defective, the worst first, with their objects.
        unusual: the names of the training images that stand out most after those, the worst first.
        false_alarm_rate: the share of new sound images that a score of 0.5 fails on average, at
            most, if they are like the held-out ones.
        failed: by name, whether each held-out sound image fails, suspects included.
    """

    learnt_from: Dataset
    judged_on: Dataset
    known: Known
    suspects: Known
    unusual: list[str]
    false_alarm_rate: float
    failed: dict[str, bool]
