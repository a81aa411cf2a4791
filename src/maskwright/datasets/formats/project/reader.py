"""A labelling project as a dataset: its finished images, with what a person confirmed in them."""

from pathlib import Path

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import plane_name, stored_at
from maskwright.core.labels.instances import Kind
from maskwright.core.labels.sample import Computed
from maskwright.core.wording import counted
from maskwright.datasets.files.folder import PROJECT_FILE, Folder
from maskwright.datasets.formats.project.locating import image_folder
from maskwright.datasets.formats.project.stored import (
    ImageLabels,
    ProjectSettings,
    label_files,
    read_record,
    read_settings,
)
from maskwright.datasets.formats.project.truth import (
    Positions,
    keypoints_of,
    kind_of,
    label_map_of,
    unfinished_boxes,
)
from maskwright.datasets.records.draft import IGNORE, Draft, ImageRecord
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.mask_store import PackedBitmap
from maskwright.datasets.records.poses import Pose


def find(folder: Folder) -> list[str]:
    """Return the project's settings file in a list, if the folder is a project."""
    file = f"{folder.root}/{PROJECT_FILE}"
    return [file] if folder.was_given(file) and Path(file).is_file() else []


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    """Add the project's finished images and their labels to the draft."""
    project = Path(files[0]).parent
    settings = read_settings(project)
    if not (images := image_folder(project, settings)).is_dir():
        raise MaskwrightError(
            f"The images of {project} were in {images}, which is gone. If they have moved, say "
            f"where to: maskwright label IMAGES --out {project}"
        )
    draft.accounted.update(folder.images)
    draft.loose_boxes = True
    draft.keeps_unused = draft.keeps_numbered and not draft.given_classes  # in the page's order
    positions: Positions = {each.id: draft.label(each.name, each.id) for each in settings.classes}
    readable = []
    for file in label_files(project):
        try:
            readable.append((read_record(file, ImageLabels), file.as_posix()))
        except MaskwrightError as error:
            draft.add_damaged(file.as_posix(), str(error.__cause__), [])
    for labels, source in sorted(readable, key=lambda pair: (pair[0].image, pair[0].plane or 0)):
        name = path = (images / labels.image).as_posix()
        if labels.plane is not None:
            name = plane_name(path, labels.plane)
        if not labels.regions:
            if count := len(labels.objects):
                draft.report(Problem.UNFINISHED_IMAGE, name, counted(count, "object"))
        elif not stored_at(path).exists():
            draft.add_match([], name, source, labels.split)
        else:
            if labels.is_presumed_empty:
                draft.report(Problem.PRESUMED_EMPTY, name)
            record = ImageRecord(name, source, labels.split, labels.size)
            record.is_partly_labelled = bool(unfinished_boxes(labels))
            _ADD[settings.spec.targets](draft, draft.add_image(record), labels, positions, settings)
    if not draft.entries:
        raise MaskwrightError(
            f"No image in {project} is finished yet. Open it with `maskwright label`, label an "
            "image, and press Finish image."
        )


def _add_objects(
    draft: Draft, image: int, labels: ImageLabels, positions: Positions, settings: ProjectSettings
) -> None:
    """Add an image's objects to the draft, and an ignore region for each unfinished part."""
    skeleton = settings.skeleton
    for item in labels.objects:
        kind = kind_of(item)
        if kind != Kind.DONT_CARE and item.class_id not in positions:
            draft.reject(image, item.id, ValueError(f"the project has no class {item.class_id}"))
            continue
        label = draft.label(IGNORE) if kind == Kind.DONT_CARE else positions[item.class_id]
        raster = PackedBitmap.of(item.mask.bitmap().trimmed()) if item.mask else None
        with draft.reading_object(image, item.id):
            pose = Pose(skeleton, keypoints_of(item, settings)) if skeleton else None
            draft.add(
                image,
                label,
                item.id,
                item.box,
                (),
                raster,
                kind,
                truncated=item.truncated,
                pose=pose,
            )
    for box in unfinished_boxes(labels):
        draft.add(image, draft.label(IGNORE), "unfinished", box, kind=Kind.DONT_CARE)


def _add_label_map(
    draft: Draft, image: int, labels: ImageLabels, positions: Positions, settings: ProjectSettings
) -> None:
    """Give an image in the draft its label map, and count the pixels of each class."""
    record = draft.entries[image]
    record.label_map = painted = Computed(label_map_of, labels, positions, settings.background)
    areas = np.bincount(painted.read().ravel() + 1)[1:].tolist()
    record.class_pixels = {label: area for label, area in enumerate(areas) if area}
    record.painted = True


_ADD = {"instances": _add_objects, "label_map": _add_label_map}
