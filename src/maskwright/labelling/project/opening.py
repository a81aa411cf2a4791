"""Creating a project, or opening one and checking that it belongs to these images."""

import logging
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from msgspec.structs import replace

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import writing_to
from maskwright.core.images import IMAGE_SUFFIXES, is_zarr, stored_at
from maskwright.core.labels.tasks import MASKS
from maskwright.core.options.read_options import ReadOptions, Unlabelled
from maskwright.datasets.files.class_lists import given_classes
from maskwright.datasets.files.folder import PROJECT_FILE
from maskwright.datasets.formats.project.locating import digests_of, has_images, labelled_names
from maskwright.datasets.formats.project.stored import FORMAT_VERSION, LABELS, ProjectSettings
from maskwright.datasets.records.draft import UNNAMED
from maskwright.datasets.records.inspection import Inspection
from maskwright.labelling.project.classes import add_classes
from maskwright.labelling.project.importing import import_dataset, labelled_dataset
from maskwright.labelling.project.listing import images_below
from maskwright.labelling.project.rounds import adopt_model
from maskwright.labelling.project.store import Project, write_record

logger = logging.getLogger(__name__)
_LOCK, _UNFINISHED = ".lock", ".being-made"


@contextmanager
def opened(
    images: Path,
    out: Path,
    classes: Sequence[str] | None = None,
    model: Path | None = None,
    unlabelled: Unlabelled | None = None,
    masks: Sequence[Path] = (),
) -> Iterator[Project]:
    """Open or create the project in `out`, and lock it against other servers during the block."""
    images, out = images.expanduser().resolve(), out.expanduser().resolve()
    reading = ReadOptions(
        classes=classes, unlabelled=unlabelled or "skip", masks=list(map(str, masks))
    )
    names = given_classes(list(reading.classes)).names if reading.classes else []
    if not images.exists():
        raise MaskwrightError(f"{images} does not exist. Give a folder of images, or a dataset.")
    start = None if (out / PROJECT_FILE).exists() else _inspected(images, out, reading)
    with ExitStack() as stack:
        with writing_to(out):
            stack.callback(_locked(out).release)
            if not (out / PROJECT_FILE).exists():
                _create(images, out, start, model)
            project = Project(out)
            # From now on, an earlier release says that it is too old, and not that files are bad.
            if project.settings.format_version < FORMAT_VERSION:
                project.save_settings(replace(project.settings, format_version=FORMAT_VERSION))
            if images != out:
                _follow_images(project, images)
            if model:
                adopt_model(project, model)
            add_classes(project, names)
            if all(each.id == project.settings.background for each in project.settings.classes):
                add_classes(project, [UNNAMED])
        yield project


def _locked(out: Path) -> BaseFileLock:
    """Take the project's lock, or refuse if another server has it."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        (lock := FileLock(out / _LOCK)).acquire(blocking=False)
    except Timeout:
        raise MaskwrightError(
            f"{out} is open in another `maskwright label`. Use its address, or stop it."
        ) from None
    return lock


def _inspected(images: Path, out: Path, reading: ReadOptions) -> Inspection | None:
    """Check that a project can be made of these images, and return any labels that they have."""
    if out.is_file() or images.is_relative_to(out):
        raise MaskwrightError(f"The project needs a folder of its own, not {out}. Change --out.")
    if not (out / _UNFINISHED).exists() and (other := next(out.glob("[!.]*"), None)):
        raise MaskwrightError(
            f"{out} is no project, and it holds {other.name}. Give a new folder with --out."
        )
    if images.suffix.lower() in IMAGE_SUFFIXES and (images.is_file() or is_zarr(str(images))):
        raise MaskwrightError(f"{images} is one image. Give the folder that holds it.")
    if not (inspection := labelled_dataset(images, reading)) and not images_below(images):
        raise MaskwrightError(
            f"There are no images in {images}. Give the folder that holds them. These kinds are "
            f"read: {', '.join(sorted(IMAGE_SUFFIXES))}."
        )
    return inspection


def _create(images: Path, out: Path, start: Inspection | None, model: Path | None) -> None:
    """Write a new project. The settings come last, so an import that is cut short begins again."""
    settings = ProjectSettings(FORMAT_VERSION, secrets.token_hex(8), MASKS.name, [], [])
    (out / _UNFINISHED).touch()
    shutil.rmtree(out / LABELS, ignore_errors=True)
    root = images
    if start:
        settings, root = import_dataset(start, images, out, settings, model)
    write_record(out / PROJECT_FILE, _with_image_folder(settings, out, root, images))
    (out / _UNFINISHED).unlink()


def _follow_images(project: Project, given: Path) -> None:
    """Point the project at the `given` folder, if its images have moved there.

    Raises if that folder holds other images than those that were labelled.
    """
    settings, folder, root = project.settings, project.folder, project.images
    names = labelled_names(folder)
    if (root / settings.source).resolve() != given:
        digests = settings.digests or digests_of(root, names)
        fitting = (
            place
            for place in (given, *given.parents[: len(Path(settings.source).parts)])
            if place.is_dir()
            and 2 * sum(stored_at(place / name).exists() for name in names) >= len(names)
            if has_images(place, digests)
        )
        if not (found := next(fitting, None)):
            raise MaskwrightError(
                f"{folder} holds labels for the images of {root}, not of {given}. Give that "
                "folder, or another --out."
            )
        logger.info("The project's images were in %s, and are now in %s.", root, found)
        project.images = found
    elif not has_images(root, settings.digests):
        logger.warning(
            "Most of the labelled images in %s have changed or gone since they were labelled. "
            "Make sure that the labels still fit them.",
            root,
        )
    now = digests_of(project.images, settings.digests)
    moved = _with_image_folder(settings, folder, project.images, given)
    if (moved := replace(moved, digests=settings.digests | now)) != settings:
        project.save_settings(moved)
    project.note_images(names)


def _with_image_folder(
    settings: ProjectSettings, out: Path, root: Path, given: Path
) -> ProjectSettings:
    """Return the settings with the paths of the image folder and of the source that was given."""
    places = [_relative_path(out, root), root.as_posix()]
    return replace(settings, image_folder=places, source=_relative_path(root, given))


def _relative_path(start: Path, end: Path) -> str:
    """Return the path from one folder to another, or the absolute one across Windows drives."""
    return Path(os.path.relpath(end, start) if start.drive == end.drive else end).as_posix()
