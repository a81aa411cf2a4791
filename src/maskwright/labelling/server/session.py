"""All that one running server holds, and the status that the page keeps asking for."""

from heapq import nlargest
from typing import Any

from maskwright.core.errors import MaskwrightError
from maskwright.datasets.formats.project.stored import ImageLabels
from maskwright.labelling.jobs.adviser import Adviser
from maskwright.labelling.jobs.exporting import label_formats, link_to
from maskwright.labelling.jobs.mistakes import Suspect
from maskwright.labelling.jobs.outlining.outliner import Outliner
from maskwright.labelling.jobs.runner import Runner
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.project.listing import Listing
from maskwright.labelling.project.pictures import Pictures
from maskwright.labelling.project.rounds import Rounds, round_folder
from maskwright.labelling.project.store import CACHE, Project, Summary
from maskwright.labelling.project.validation import room_for_validation, validation_keys

_REPORT_FILE = "report.html"
_MOST_MISTAKES = 500


class Session:
    """An open project, with the threads and workers that serve it."""

    def __init__(self, project: Project) -> None:
        self.project, self.rounds, self.runner = project, Rounds(project), Runner()
        root = project.settings.images_from(project.folder)
        self.listing = Listing(root, project.settings.excluded)
        self.pictures = Pictures(self.listing)
        self.outliner = Outliner(self.pictures, project.folder / CACHE)
        self.adviser = Adviser(self.rounds, self.pictures, lambda: self.runner.job is not None)

    def close(self) -> None:
        self.runner.worker.close()
        self.adviser.close()
        self.outliner.close()

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.project.folder, self.project.settings)

    def blank_labels(self, key: str) -> ImageLabels:
        picture, path = self.pictures[key], self.listing.place(key)[0]
        plane = picture.plane if picture.reader.frames > 1 else None
        name = path.relative_to(self.listing.root).as_posix()
        return ImageLabels(name, picture.size, 0, [], [], [], plane)

    def labels(self, key: str) -> ImageLabels:
        blank, stored = self.blank_labels(key), self.project.labels(key)
        if stored and stored.size != blank.size:
            sizes = ["{} x {}".format(*each.size) for each in (stored, blank)]
            raise MaskwrightError(
                f"{blank.image} was {sizes[0]} pixels when it was labelled, and is now {sizes[1]}. "
                "Put the old image back, or give the new one another name."
            )
        return stored or blank

    def status(self, since: int, on_screen: str) -> dict[str, Any]:
        """Of the images' summaries, only those that changed after the version `since`."""
        self.listing.keep_fresh()
        project, job, outcome = self.project, self.runner.job, self.runner.outcome
        version, settings, summaries = project.version, project.settings, project.summaries
        trained, files = self.rounds.current, self.listing.names
        held_out = len(validation_keys(project, files))
        report = trained and round_folder(project.folder, trained.number) / _REPORT_FILE
        names = {each.id: each.name for each in settings.classes}
        suspects = nlargest(_MOST_MISTAKES, self.adviser.suspects(), lambda s: s[1].score or 0)
        return {
            "id": settings.id,
            "name": project.folder.name,
            "task": settings.task,
            "formats": label_formats(settings.spec),
            "classes": settings.classes,
            "background": settings.background,
            "class_counts": {str(n): count for n, count in project.class_counts().items()},
            "version": version,
            "listing": self.listing.version,
            "summaries": {k: _brief(each) for k, each in summaries.items() if each.version > since},
            "revision": summaries[on_screen].revision if on_screen in summaries else None,
            "sam": self.outliner.status,
            "job": job,
            "outcome": outcome,
            "rounds": self.rounds.all,
            "model": trained,
            "model_folder": report and str(report.parent),
            "report": link_to(project.folder, report).href if report and report.exists() else None,
            "can_widen_validation": 0 < held_out <= room_for_validation(project, files),
            "suggestion": self.adviser.suggestion(on_screen),
            "mistakes": [_mistake(key, suspect, names) for key, suspect in suspects],
            "is_idle": not job and self.outliner.is_idle and self.adviser.is_idle,
        }


def _brief(summary: Summary) -> dict[str, Any]:
    facts = {name: getattr(summary, name) for name in ("state", "size", "split")}
    return facts | {"objects": summary.counts.total()}


def _mistake(key: str, suspect: Suspect, names: dict[int, str]) -> dict[str, Any]:
    predicted = names.get(suspect.predicted, "object")
    text = f"Unlabelled {predicted}?"
    if suspect.labelled is not None:
        text = f"{predicted}, not {names.get(suspect.labelled, 'this')}?"
    return {"key": key, "at": suspect.at, "text": text}
