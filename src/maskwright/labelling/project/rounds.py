"""The rounds of training. Round n is the run folder `rounds/n`, once its `round.json` is there."""

import filecmp
import shutil
from pathlib import Path

from maskwright.core.errors import MaskwrightError
from maskwright.core.tasks import TASKS
from maskwright.datasets.formats.project.stored import Record, read_record
from maskwright.labelling.project.classes import add_classes, set_task
from maskwright.labelling.project.store import Project

ROUNDS, MODEL_FILE = "rounds", "model.safetensors"
_RECORD = "round.json"


class Round(Record, frozen=True, omit_defaults=False):
    """The file `rounds/<number>/round.json`.

    Attributes:
        kept: it was no worse than the model in use, and took its place.
        class_ids: the project's id for each of the model's classes, whose names may change.
        given: it came from `--model`.
        score: on the images whose keys `validation` lists, by `metric`.
        rival_score: that of the model then in use, on the same labels.
    """

    number: int
    kept: bool
    class_ids: list[int]
    min_score: float
    given: bool = False
    metric: str = ""
    score: float | None = None
    rival_score: float | None = None
    training_images: int = 0
    validation: tuple[str, ...] = ()


def round_folder(project: Path, number: int) -> Path:
    return project / ROUNDS / str(number)


class Rounds:
    """A project's rounds, the earliest first. One whose model was deleted is only history."""

    def __init__(self, project: Project) -> None:
        self.project = project
        files = (project.folder / ROUNDS).glob(f"*/{_RECORD}")
        self.all = sorted((read_record(file, Round) for file in files), key=lambda r: r.number)

    @property
    def latest(self) -> Round | None:
        return next(filter(self._has_model, reversed(self.all)), None)

    @property
    def current(self) -> Round | None:
        """The one whose model is in use."""
        return next((r for r in reversed(self.all) if r.kept and self._has_model(r)), None)

    def begin(self) -> int:
        """The next number, with whatever a stopped round left under it cleared away."""
        number = self.all[-1].number + 1 if self.all else 1
        shutil.rmtree(round_folder(self.project.folder, number), ignore_errors=True)
        return number

    def add(self, record: Round) -> None:
        self.project.save(round_folder(self.project.folder, record.number) / _RECORD, record)
        self.all = [*self.all, record]

    def _has_model(self, record: Round) -> bool:
        return (round_folder(self.project.folder, record.number) / MODEL_FILE).exists()


def adopt_model(project: Project, model: Path) -> None:
    """Copy a model in as the one in use, unless an earlier start has done so."""
    from maskwright.models.model_file import load_card

    card, rounds = load_card(model), Rounds(project)
    file = model / MODEL_FILE if model.is_dir() else model
    copies = (round_folder(project.folder, each.number) / MODEL_FILE for each in rounds.all)
    if any(copy.exists() and filecmp.cmp(copy, file, shallow=False) for copy in copies):
        return
    if project.class_counts() and card.task not in project.settings.spec.trains:
        raise MaskwrightError(
            f"{model} predicts {TASKS[card.task].noun}, but the labels are "
            f"{project.settings.spec.noun}. Give another --model, or none."
        )
    class_ids = [each.id for each in add_classes(project, card.classes)]
    if not project.class_counts():
        set_task(project, card.task)
    folder = round_folder(project.folder, number := rounds.begin())
    folder.mkdir(parents=True)
    shutil.copyfile(file, folder / MODEL_FILE)
    rounds.add(Round(number, True, class_ids, card.min_score, given=True))
