"""The rounds of training. Round n is the run folder `rounds/n`, once its `round.json` is there."""

import filecmp
import logging
import shutil
from pathlib import Path

from msgspec import UNSET

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.tasks import TASKS
from maskwright.datasets.formats.project.stored import Round, read_record
from maskwright.labelling.project.classes import add_classes, set_task
from maskwright.labelling.project.keypoints import add_keypoints
from maskwright.labelling.project.store import Project

logger = logging.getLogger(__name__)
ROUNDS, MODEL_FILE, REPORT_FILE = "rounds", "model.safetensors", "report.html"
_RECORD = "round.json"


def round_folder(project: Path, number: int) -> Path:
    """Return a round's run folder."""
    return project / ROUNDS / str(number)


class Rounds:
    """A project's rounds, the earliest first. One whose model was deleted is only history."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.all: list[Round] = []
        for file in (project.folder / ROUNDS).glob(f"*/{_RECORD}"):
            try:
                self.all.append(read_record(file, Round))
            except MaskwrightError as error:
                logger.warning("%s Until then, that round is left out.", error)
        self.all.sort(key=lambda each: each.number)

    @property
    def latest(self) -> Round | None:
        """The last round that still has its model, kept or not."""
        return next(filter(self._has_model, reversed(self.all)), None)

    @property
    def current(self) -> Round | None:
        """The round whose model is in use: the last that was kept and still has it."""
        return next((r for r in reversed(self.all) if r.kept and self._has_model(r)), None)

    def begin(self) -> int:
        """Return the next round's number, after deleting whatever a stopped round left there."""
        number = self.all[-1].number + 1 if self.all else 1
        while (round_folder(self.project.folder, number) / _RECORD).exists():  # a damaged one
            number += 1
        shutil.rmtree(round_folder(self.project.folder, number), ignore_errors=True)
        return number

    def add(self, record: Round) -> None:
        """Store a finished round."""
        self.project.save(round_folder(self.project.folder, record.number) / _RECORD, record)
        self.all = [*self.all, record]

    def _has_model(self, record: Round) -> bool:
        """Whether a round's model file exists."""
        return (round_folder(self.project.folder, record.number) / MODEL_FILE).exists()


def adopt_model(project: Project, model: Path) -> None:
    """Copy a model and its report into the project as a new round, and make that the current one.

    If the project has the same model already, only the report is copied.
    """
    from maskwright.models.model_file import load_card

    card, rounds = load_card(model), Rounds(project)
    file = model / MODEL_FILE if model.is_dir() else model
    copies = (round_folder(project.folder, each.number) / MODEL_FILE for each in rounds.all)
    for copy in copies:
        if copy.exists() and filecmp.cmp(copy, file, shallow=False):
            _copy_report(file.parent, copy.parent)
            return
    if project.class_counts and card.task not in project.settings.spec.trains:
        raise MaskwrightError(
            f"{model} predicts {TASKS[card.task].noun}, but the labels are "
            f"{project.settings.spec.noun}. Give another --model, or none."
        )
    class_ids = [each.id for each in add_classes(project, card.classes)]
    if not project.class_counts:
        set_task(project, card.task)
    point_ids = add_keypoints(project, card.skeleton) if card.skeleton else UNSET
    folder = round_folder(project.folder, number := rounds.begin())
    folder.mkdir(parents=True)
    shutil.copyfile(file, folder / MODEL_FILE)
    _copy_report(file.parent, folder)
    rounds.add(Round(number, True, class_ids, card.min_score, given=True, point_ids=point_ids))


def _copy_report(run: Path, folder: Path) -> None:
    """Copy a run's report into a round's folder, unless that has one."""
    if (run / REPORT_FILE).is_file() and not (folder / REPORT_FILE).exists():
        shutil.copyfile(run / REPORT_FILE, folder / REPORT_FILE)
