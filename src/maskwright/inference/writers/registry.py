"""Which formats there are, and which kinds of prediction each can hold."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import claim_folder
from maskwright.core.sample import Task
from maskwright.datasets.files.predicted import LABELS, MARKER, OVERLAYS, PREDICTIONS, marker_of
from maskwright.inference.writers import dataset_folders, kaggle, spreadsheet, standard
from maskwright.inference.writers.result import Job, Output, Result, Write


class _Format(NamedTuple):
    name: str
    tasks: Sequence[Task]
    output: Output
    files: Sequence[str] = ()
    """Default: a folder of its name."""


_OBJECTS: Sequence[Task] = ("boxes", "masks")
# Those that may refuse a folder come first, before any file is emptied.
_FORMATS = (
    _Format("coco", _OBJECTS, dataset_folders.coco),
    _Format("voc", _OBJECTS, dataset_folders.voc),
    _Format("yolo", _OBJECTS, dataset_folders.yolo),
    _Format("labelme", _OBJECTS, dataset_folders.labelme),
    _Format("instance-png", ["masks"], dataset_folders.instance_png),
    _Format("label-maps", ["label_maps"], dataset_folders.label_maps),
    _Format("kaggle", ["masks"], kaggle.objects, [kaggle.FILE]),
    _Format("kaggle", ["label_maps"], kaggle.classes, [kaggle.FILE]),
    _Format("csv", _OBJECTS, spreadsheet.objects_and_counts, spreadsheet.OBJECT_FILES),
    _Format("csv", ["label_maps"], spreadsheet.areas, [spreadsheet.AREAS]),
)


@contextmanager
def writing(job: Job, formats: Sequence[str]) -> Iterator[Write]:
    """Write the standard files and these formats, or refuse at once."""
    chosen = _chosen(formats, job.card.task)
    claim_folder(job.out, MARKER, (PREDICTIONS, LABELS, OVERLAYS))
    for format in chosen:
        claim_folder(job.out, marker_of(format.name), format.files or [format.name])
    is_map = job.card.task == "label_maps"
    always = standard.label_map_files if is_map else standard.predictions_json
    with ExitStack() as stack:
        writers = [stack.enter_context(each(job)) for each in (*(f.output for f in chosen), always)]

        def write(result: Result) -> None:
            for writer in writers:
                writer(result)

        yield write


def _chosen(names: Sequence[str], task: Task) -> list[_Format]:
    fitting = {format.name: format for format in _FORMATS if task in format.tasks}
    for name in names:
        if name not in fitting:
            cause = f"can't hold this model's output, which is {task.replace('_', ' ')}"
            if all(name != format.name for format in _FORMATS):
                cause = "is not known"
            raise MaskwrightError(f"--format {name} {cause}. Choose from: {', '.join(fitting)}.")
    return [format for name, format in fitting.items() if name in names]
