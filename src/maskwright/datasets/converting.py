"""Writing a whole dataset in another format, with copies of its images."""

import io
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

import yaml
from PIL import Image

from maskwright.core import images
from maskwright.core.errors import MaskwrightError
from maskwright.core.events import track
from maskwright.core.sample import Sample
from maskwright.datasets.dataset import Dataset
from maskwright.datasets.folder import folded, name_of, parent_of, stem_of, suffix_of
from maskwright.datasets.formats.coco import CocoWriter
from maskwright.datasets.formats.labelme import LabelMeWriter
from maskwright.datasets.formats.voc import VocWriter
from maskwright.datasets.formats.writer import Writer
from maskwright.datasets.formats.yolo import YoloWriter
from maskwright.datasets.probing import EmbeddedImage

Target = Literal["coco", "voc", "yolo", "labelme"]


def check_target(to: str, out: Path, source: Path) -> None:
    """Refuse, before anything is read, what could not be written."""
    if to not in get_args(Target):
        raise MaskwrightError(f"--to can't be {to!r}. Choose from: {', '.join(get_args(Target))}.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise MaskwrightError(f"{out} is not an empty folder. Give a new one with --out.")
    if out.resolve().is_relative_to(source.resolve()):
        raise MaskwrightError(
            f"{out} is inside the dataset, which would then hold everything twice. Give another "
            "folder with --out."
        )


def write_dataset(dataset: Dataset, to: Target, out: Path) -> Counter[str]:
    """Returns how many objects met each thing that the format can't hold."""
    if dataset.task == "label_maps":
        raise MaskwrightError(
            f"These are label maps, and {to} holds objects. --masks-as components makes an object "
            "of each connected region; --masks-as instances makes one of each value."
        )
    losses: Counter[str] = Counter()
    stems = _unique_stems(dataset)
    for split in dataset.splits:
        writer, image_folder, prefix = _layout(dataset, to, out, split)
        image_folder.mkdir(parents=True, exist_ok=True)
        members = dataset.in_split(split).nonzero()[0].tolist()
        with writer:
            for at in track(members, f"Writing {split}", len(members)):
                sample = dataset[at]
                assert sample.instances is not None
                name = _copy_upright(sample, image_folder, stems[at])
                writer.add(prefix + name, sample.size, sample.instances)
        losses += writer.losses
        if to == "voc":
            listing = out / "ImageSets/Main" / f"{split}.txt"
            listing.parent.mkdir(parents=True, exist_ok=True)
            listing.write_text("".join(f"{stems[at]}\n" for at in members), encoding="utf-8")
    if to == "yolo":
        settings: dict[str, object] = {split: f"images/{split}" for split in dataset.splits}
        settings |= {"nc": len(dataset.classes), "names": list(dataset.classes)}
        text = yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
        (out / "data.yaml").write_text(text, encoding="utf-8")
    return losses


def _layout(dataset: Dataset, to: Target, out: Path, split: str) -> tuple[Writer, Path, str]:
    """A split's writer, the folder for its images, and what goes before their names."""
    classes = dataset.classes, dataset.class_ids
    match to:
        case "coco":
            prefix = f"images/{split}/"
            return CocoWriter(out / f"{split}.json", *classes), out / prefix, prefix
        case "voc":
            return VocWriter(out, *classes), out / "JPEGImages", ""
        case "yolo":
            return YoloWriter(out / "labels" / split, *classes), out / "images" / split, ""
        case "labelme":
            return LabelMeWriter(out / split, *classes), out / split, ""


def _unique_stems(dataset: Dataset) -> list[str]:
    """Each image's own stem or, where that is taken, one with its folder's name or a number."""
    paths = [name.replace("\\", "/") for name in dataset.names]
    # A name that is not valid Unicode could be written into no annotation file.
    owns = [stem_of(path).encode(errors="replace").decode().replace("?", "_") for path in paths]
    reserved, taken = set(map(folded, owns)), set()
    stems: list[str] = []

    def others(own: str, path: str) -> Iterator[str]:
        yield f"{name_of(parent_of(path))}_{own}".lstrip(".")
        yield from (f"{own}_{number}" for number in range(len(stems), 2 * len(paths) + 1))

    for own, path in zip(owns, paths, strict=True):
        stem = own
        if folded(own) in taken:
            stem = next(other for other in others(own, path) if folded(other) not in reserved)
        reserved.add(folded(stem))
        taken.add(folded(stem))
        stems.append(stem)
    return stems


def _copy_upright(sample: Sample, folder: Path, stem: str) -> str:
    """Copy an image byte for byte, unless it is stored turned: many tools ignore EXIF."""
    embedded = sample.image.content() if isinstance(sample.image, EmbeddedImage) else None
    with io.BytesIO(embedded) if embedded else Path(sample.name).open("rb") as stream:
        with images.naming(sample.name):
            kind, pixels = "TIFF", None
            if not images.is_tiff(stream):
                kind = images.open_pillow(stream).format or "PNG"
                if images.read_header(stream).orientation > 1:
                    pixels = images.decode(stream)
        is_jpeg = kind in ("JPEG", "MPO")
        suffix = sample.name[-len(suffix_of(sample.name)) :]
        if embedded or pixels is not None:
            suffix = ".jpg" if is_jpeg else ".png" if pixels is not None else f".{kind.lower()}"
        target = folder / f"{stem}{suffix}"
        if pixels is None:
            stream.seek(0)
            with target.open("xb") as copy:
                shutil.copyfileobj(stream, copy)
        elif is_jpeg:
            grey_or_colour = pixels[..., 0] if pixels.shape[2] == 1 else pixels
            Image.fromarray(grey_or_colour).save(target, quality=95, subsampling=0)
        else:
            import imagecodecs

            target.write_bytes(imagecodecs.png_encode(pixels))
    return target.name
