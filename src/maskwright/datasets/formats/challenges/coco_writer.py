"""Writing COCO JSON, for datasets and for predictions."""

import io
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Self

from maskwright.core.files import replacing
from maskwright.core.labels.instances import NO_CLASS, Instances, Kind
from maskwright.core.labels.masks import Polygons, as_run_lengths
from maskwright.datasets.formats.challenges.coco_keypoints import category_fields, keypoint_fields
from maskwright.datasets.formats.writer import ModelMask, Writer, short, short_points
from maskwright.datasets.records.contours import outlines

Json = dict[str, Any]


class _Spool:
    """Holds the records of a JSON list in a temporary file, and numbers them from 1."""

    def __init__(self, folder: Path) -> None:
        self.file = tempfile.TemporaryFile("w+", encoding="ascii", dir=folder)  # noqa: SIM115
        self.count = 0

    def extend(self, records: Sequence[Json]) -> None:
        lines = (
            ("," if at > 1 else "") + "\n" + json.dumps({"id": at} | record)
            for at, record in enumerate(records, self.count + 1)
        )
        self.file.seek(0, io.SEEK_END)
        self.file.write("".join(lines))
        self.count += len(records)

    def copy_to(self, target: IO[str]) -> None:
        self.file.seek(0)
        shutil.copyfileobj(self.file, target)


class CocoWriter(Writer):
    """Writes the COCO file `path` atomically, with memory that does not grow with the images.

    Outlines stay polygons; other masks, and all that have scores, become run lengths.
    """

    labels_at, images_at, names_folder = "{split}.json", "images/{split}", True
    holds_keypoints = True

    def __enter__(self) -> Self:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._images, self._annotations = _Spool(self.path.parent), _Spool(self.path.parent)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        with self._images.file, self._annotations.file:
            if kind is None:
                self.save()

    def save(self) -> None:
        """Write the file with the images so far. More can be added afterwards."""
        points = category_fields(self.skeleton) if self.skeleton else {}
        categories = [
            {"id": int(number), "name": name} | points
            for number, name in zip(self.class_ids, self.classes, strict=True)
        ]
        with replacing(self.path) as scratch, scratch.open("w", encoding="ascii") as file:
            file.write(f'{{"info": {{}}, "categories": {json.dumps(categories)}, "images": [')
            self._images.copy_to(file)
            file.write('\n], "annotations": [')
            self._annotations.copy_to(file)
            file.write("\n]}\n")

    def add(
        self, file_name: str, size: tuple[int, int], instances: Instances, **facts: object
    ) -> None:
        """Add an image and its objects. `facts` are further fields of the image's record."""
        width, height = map(int, size)
        self._images.extend([{"file_name": file_name, "width": width, "height": height} | facts])
        self.add_more(size, instances)

    def add_more(
        self, size: tuple[int, int], instances: Instances, **fields: Sequence[object]
    ) -> None:
        """Add further objects to the last image. `fields` have a value for each object."""
        anns = [
            {"image_id": self._images.count}
            | self._annotation(instances, row, int(size[0]), int(size[1]))
            | {name: values[row] for name, values in fields.items()}
            for row in range(len(instances))
        ]
        self._annotations.extend(anns)

    def _annotation(self, instances: Instances, row: int, width: int, height: int) -> Json:
        x0, y0, x1, y1 = instances.boxes[row].tolist()
        label, kind = instances.labels[row], instances.kinds[row]
        ann: Json = {
            # A region to ignore borrows a category, so that it adds none.
            "category_id": int(self.class_ids[0 if label == NO_CLASS else label]),
            "bbox": [short(value) for value in (x0, y0, x1 - x0, y1 - y0)],
            "area": short((x1 - x0) * (y1 - y0)),
            "iscrowd": int(kind in (Kind.CROWD, Kind.DONT_CARE)),
        }
        if kind in (Kind.DIFFICULT, Kind.DONT_CARE):
            ann["difficult" if kind == Kind.DIFFICULT else "dont_care"] = 1
        if instances.scores is not None:
            ann["score"] = round(float(instances.scores[row]), 5)
        if instances.keypoints is not None:
            ann |= keypoint_fields(instances.keypoints[row], instances.scores is not None)
        if instances.masks is not None and (mask := instances.masks[row]) is not None:
            runs = as_run_lengths(mask, height, width)
            ann["area"] = runs.area
            is_drawn = isinstance(mask, Polygons) and instances.scores is None
            # COCO's run lengths have 32 bits, which a whole slide can outgrow.
            if (is_drawn and not ann["iscrowd"]) or width * height >= 1 << 32:
                rings = outlines(mask)
                ann["segmentation"] = [short_points(ring).ravel().tolist() for ring in rings]
            else:
                ann["segmentation"] = runs.to_coco()
            if isinstance(mask, ModelMask):
                ann |= {"model_labelled": mask.model, "predicted_iou": round(mask.predicted_iou, 3)}
        return ann
