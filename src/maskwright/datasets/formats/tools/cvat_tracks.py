"""CVAT's XML for video: the tracks as images with shapes, each matched to the file of its frame."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from maskwright.core.errors import MaskwrightError
from maskwright.core.wording import counted
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of
from maskwright.datasets.formats.tools.cvat_skeletons import is_outside
from maskwright.datasets.records.draft import Draft
from maskwright.datasets.records.findings import Problem
from maskwright.datasets.records.values import number


class _Task(NamedTuple):
    """A task or a job, as the file's <meta> describes it.

    Attributes:
        frames: the numbers that the tracks give its frames; empty if the file doesn't say.
        is_video: it was made from a video. One made from images keeps their names.
        size: the width and height of the video.
    """

    subset: str = ""
    frames: range = range(0)
    is_video: bool = True
    size: tuple[str, str] = ("", "")


def frames_of(root: Element, folder: Folder, file: str, draft: Draft) -> Iterator[Element]:
    """Yield an <image> element for each frame on which some track is visible."""
    tasks, shapes = _tasks(root), defaultdict(list)
    for track in root.findall("track"):
        task = tasks.get(track.get("task_id")) or next(iter(tasks.values()))
        for shape in track:
            if not is_outside(shape):
                shape.attrib |= {key: track.get(key, "") for key in ("label", "group_id")}
                frame = int(number(shape.attrib["frame"]))
                shapes[track.get("subset", ""), task, frame].append(shape)
    names = {
        task: _file_names(task, subset, [*tasks.values()], folder, file, draft)
        for subset, task in dict.fromkeys(key[:2] for key in shapes)
    }
    for subset, task, frame in sorted(shapes, key=lambda key: (key[2], key[0])):
        name, (width, height) = names[task].get(frame, f"frame_{frame:06}"), task.size
        image = Element("image", name=name, subset=subset, width=width, height=height)
        image.extend(shapes[subset, task, frame])
        yield image


def _tasks(root: Element) -> dict[str | None, _Task]:
    """Read each task by its id. In a project, a subset's frames are numbered across its tasks."""
    tasks: dict[str | None, _Task] = {}
    offsets: dict[str, int] = defaultdict(int)
    for node in (*root.findall("meta//task"), *root.findall("meta/job")) or (Element("task"),):
        subset = node.findtext("subset") or ""
        start, count = (int(number(node.findtext(tag) or 0)) for tag in ("start_frame", "size"))
        stride = re.search(r"step\s*=\s*([1-9]\d*)", node.findtext("frame_filter") or "")
        step, first = int(stride[1]) if stride else 1, offsets[subset] + start
        offsets[subset] = first + step * count
        width, height = (
            node.findtext(f"original_size/{side}")
            or root.findtext(f"meta/original_size/{side}", "")
            for side in ("width", "height")
        )
        is_video = node.findtext("mode") != "annotation"
        frames = range(first, offsets[subset], step)
        tasks[node.findtext("id")] = _Task(subset, frames, is_video, (width, height))
    return tasks


def _file_names(
    task: _Task, subset: str, tasks: list[_Task], folder: Folder, file: str, draft: Draft
) -> dict[int, str]:
    """Match frames to images by their order. Returns nothing if they have CVAT's own names."""
    images = [image for image in folder.images if image.startswith(parent_of(file) + "/")]
    images = [image for image in images if name_of(parent_of(image)) == subset] or images
    images = images or folder.images
    stems, frames = {folded(stem_of(image)) for image in images}, task.frames

    def has_file(frame: int) -> bool:
        return f"frame_{frame:06}" in stems

    if not frames or not images or has_file(frames.start):
        return {}
    is_alone = sum(other.subset == task.subset for other in tasks) == 1
    if not is_alone or len(images) != len(frames):
        is_shifted = is_alone and has_file(frames.stop)
        if task.is_video and not is_shifted:
            return {}  # Frames that are missing are reported.
        raise MaskwrightError(
            f"{file} numbers {counted(len(frames), 'frame')} from {frames.start} and names none, "
            f"so they can't be matched to {counted(len(images), 'image')} such as {images[0]}. "
            'Export the task as "CVAT for images", with its images.'
        )
    numerically = sorted(images, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))
    # CVAT sorts a task's images as text, unless it was told otherwise, which the file doesn't say.
    ordered = numerically if task.is_video else images
    detail = f"frame {frames.start} is {name_of(ordered[0])}, and the others follow by name"
    if ordered == numerically:
        draft.note_once(detail, file)
    else:
        detail += ', with 10 before 2. If the task had another order, export "CVAT for images"'
        draft.note_once(detail, file, Problem.UNSURE_INTERPRETATION)
    return dict(zip(frames, ordered, strict=True))
