"""Copying images from many folders into one, to lie beside their annotations."""

import io
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from maskwright.core import images
from maskwright.core.labels.sample import Sample
from maskwright.datasets.files.images.probing import EmbeddedImage
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of, suffix_of


def unique_stems(names: Iterable[str]) -> list[str]:
    """Give each image a unique stem: its own, or else with its folder's name or a number added."""
    paths = [name.replace("\\", "/") for name in names]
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


def copy_upright(sample: Sample, folder: Path, stem: str) -> str:
    """Copy an image into a folder, and return the copy's name.

    The copy is byte for byte, unless the image is stored turned: many tools ignore EXIF.
    """
    embedded = sample.image.content() if isinstance(sample.image, EmbeddedImage) else None
    with io.BytesIO(embedded) if embedded else images.open_file(sample.name) as stream:
        with images.naming(sample.name):
            kind, pixels = "TIFF", None
            if not images.is_tiff(stream):
                kind = images.open_pillow(stream).format or "PNG"
                if kind == "GIF" or images.read_header(stream).orientation > 1:
                    pixels = images.decode(stream)
                    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        is_jpeg = kind in ("JPEG", "MPO")
        suffix = sample.name[-len(suffix_of(sample.name)) :]
        is_recoded = embedded or pixels is not None or images.is_instrument_image(sample.name)
        if is_recoded or suffix.lower() not in images.IMAGE_SUFFIXES:
            suffix = ".jpg" if is_jpeg else ".png" if pixels is not None else f".{kind.lower()}"
        target = folder / f"{stem}{suffix}"
        target.parent.mkdir(exist_ok=True)
        if pixels is None:
            stream.seek(0)
            with target.open("xb") as copy:
                shutil.copyfileobj(stream, copy)
        elif is_jpeg:
            Image.fromarray(pixels).save(target, quality=95, subsampling=0)
        else:
            import imagecodecs

            target.write_bytes(imagecodecs.png_encode(pixels))
    return f"{stem}{suffix}"
