"""The state of one running server, and the status that the page polls for."""

import time
from typing import Any

from maskwright.core.errors import MaskwrightError
from maskwright.core.images.pixel_size import parse_pixel_size
from maskwright.datasets.formats.project.stored import ImageLabels, ProjectSettings
from maskwright.labelling.jobs.adviser import Adviser
from maskwright.labelling.jobs.exporting.archive import link_to
from maskwright.labelling.jobs.exporting.labels import label_formats
from maskwright.labelling.jobs.mistakes import Suspect
from maskwright.labelling.jobs.outlining.outliner import Outliner
from maskwright.labelling.jobs.runner import Runner
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.project.listing import Listing
from maskwright.labelling.project.pictures import Pictures
from maskwright.labelling.project.progress import Progress
from maskwright.labelling.project.rounds import REPORT_FILE, Rounds, round_folder
from maskwright.labelling.project.store import CACHE, Project, Summary
from maskwright.labelling.project.validation import room_for_validation, validation_keys
from maskwright.report.drawing.colours import css, point_colour

_SHARE_OF_TIME = 0.005


class Session:
    """An open project, with the threads and workers that serve it."""

    def __init__(self, project: Project) -> None:
        self.project, self.rounds, self.runner = project, Rounds(project), Runner(project.folder)
        self.listing = Listing(project.images, project.settings.excluded)
        self.pictures, self.progress = Pictures(self.listing), Progress(project, self.listing)
        self.outliner = Outliner(self.pictures, project.folder / CACHE)
        self.adviser = Adviser(
            self.rounds, self.pictures, self.progress, lambda: self.runner.job is not None
        )
        self._widening: tuple[bool, object, float] = False, None, 0.0

    def close(self) -> None:
        """Stop the session's threads and workers."""
        self.runner.close()
        self.adviser.close()
        self.outliner.close()

    @property
    def snapshot(self) -> Snapshot:
        """The project's folder and present settings, to hand to a worker."""
        return Snapshot(self.project.folder, self.project.settings)

    def blank_labels(self, key: str) -> ImageLabels:
        """Return empty labels for an image, with its name, size and plane."""
        picture, path = self.pictures[key], self.listing.place(key)[0]
        plane = picture.plane if picture.reader.plane_count > 1 else None
        name = path.relative_to(self.listing.root).as_posix()
        return ImageLabels(name, picture.size, 0, [], [], [], plane)

    def labels(self, key: str) -> ImageLabels:
        """Return an image's stored or empty labels, refusing if its size has changed since."""
        blank, stored = self.blank_labels(key), self.project.labels(key)
        if stored and stored.size != blank.size:
            sizes = ["{} x {}".format(*each.size) for each in (stored, blank)]
            raise MaskwrightError(
                f"{blank.image} was {sizes[0]} pixels when it was labelled, and is now {sizes[1]}. "
                "Put the old image back, or give the new one another name."
            )
        return stored or blank

    def status(self, since: int, on_screen: str) -> dict[str, Any]:
        """Return the project's state, with the summaries that changed after version `since`.

        The page asks twice a second, so nothing here goes through all the images.
        """
        self.listing.keep_fresh()
        project, job, outcome = self.project, self.runner.job, self.runner.outcome
        version, changed = project.version, project.changed_since(since)
        settings, summaries, trained = project.settings, project.summaries, self.rounds.current
        report = trained and round_folder(project.folder, trained.number) / REPORT_FILE
        names = {each.id: each.name for each in settings.classes}
        return {
            "id": settings.id,
            "name": project.folder.name,
            "task": settings.task,
            "formats": label_formats(settings.spec),
            "classes": settings.classes,
            "skeleton": _skeleton(settings),
            "boxes_from_points": settings.boxes_from_points,
            "background": settings.background,
            "class_counts": {str(n): count for n, count in project.class_counts.items()},
            "pixel_size": settings.pixel_size and _pixel_size(settings.pixel_size),
            "quick": settings.quick,
            "min_score": trained and settings.min_score(trained),
            "version": version,
            "listing": self.listing.version,
            "summaries": {key: self._brief(key, summaries[key]) for key in changed},
            "revision": summaries[on_screen].revision if on_screen in summaries else None,
            "sam": self.outliner.status,
            "job": job,
            "outcome": outcome,
            "outcomes": self.runner.outcomes,
            "rounds": self.rounds.all,
            "model": trained,
            "proposer": self.adviser.proposer,
            "model_folder": report and str(report.parent),
            "report": link_to(project.folder, report).href if report and report.exists() else None,
            "can_widen_validation": self._can_widen_validation(),
            "suggestion": self.adviser.suggestion(on_screen),
            "mistakes": [_mistake(key, suspect, names) for key, suspect in self.adviser.suspects()],
            "checking": self.adviser.checking,
            "is_idle": not job and self.outliner.is_idle and self.adviser.is_idle,
        }

    def _brief(self, key: str, summary: Summary) -> dict[str, Any]:
        """Return the part of an image's summary that the page needs."""
        return {
            "state": summary.state,
            "size": summary.size,
            "split": summary.split,
            "objects": summary.counts.total(),
            "classes": list(summary.counts),
            "planes": self.progress.planes(key) if summary.is_plane else 1,
            "is_presumed_empty": summary.is_presumed_empty,
        }

    def _can_widen_validation(self) -> bool:
        """Whether the validation set could be at least doubled.

        This reads every summary, so in a large project the answer may be some seconds old.
        """
        project, files = self.project, self.listing.names
        state, (answer, seen, due) = (project.version, self.listing.version), self._widening
        if state != seen and time.monotonic() >= due:
            started = time.thread_time()
            held_out = len(validation_keys(project, files))
            answer = 0 < held_out <= room_for_validation(project, files)
            rest = (time.thread_time() - started) / _SHARE_OF_TIME
            self._widening = answer, state, time.monotonic() + rest
        return answer


def _skeleton(settings: ProjectSettings) -> dict[str, Any]:
    """Describe the keypoints for the page, in the colours that overlays give them."""
    points = [
        {"id": each.id, "name": each.name, "classes": each.classes, "colour": css(point_colour(at))}
        for at, each in enumerate(settings.keypoints)
    ]
    return {"points": points, "edges": settings.edges}


def _pixel_size(text: str) -> dict[str, Any]:
    """Describe a pixel size for the page: its text, one pixel's area, and the unit."""
    size = parse_pixel_size(text)
    return {"text": text, "area": size and size.area, "unit": size and size.unit}


def _mistake(key: str, suspect: Suspect, names: dict[int, str]) -> dict[str, Any]:
    """Describe a likely label mistake for the page, with a short question as its text."""
    predicted = names.get(suspect.predicted, "object")
    text = f"Unlabelled {predicted}?"
    if suspect.labelled is not None:
        text = f"{predicted}, not {names.get(suspect.labelled, 'this')}?"
    return {"key": key, "text": text} | vars(suspect)
