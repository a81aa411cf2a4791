"""OME-TIFF sets, in which each file describes the planes of all.

A file is read as the time points, slices and positions that it holds itself. Only their other
channels are taken from the other files.
"""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, SubElement, tostring

import numpy as np
from defusedxml import ElementTree

from maskwright.core.images.errors import ImageError, UnusableError, naming

_SUFFIXES = (".ome.tif", ".ome.tiff", ".ome.btf")
_FILES = "{*}Image/{*}Pixels/{*}TiffData/{*}UUID"


class _Page(NamedTuple):
    """Where a plane is stored: its file's `UUID` element, or None for this file; and its IFD."""

    file: Element | None
    number: int


def open_own_part(stream: IO[bytes]) -> tuple[Any, list[Element]]:
    """Open a TIFF as a `tifffile.TiffFile`, and return it with its OME `Image` elements, if any."""
    import tifffile

    # Micro-Manager's own index would join the files of a set again.
    tiff = tifffile.TiffFile(stream, is_mmstack=False)
    if (root := _description(tiff)) is None:
        return tiff, []
    if {file.text for file in root.iterfind(_FILES)} - {root.get("UUID")}:
        _keep_own_planes(root, tiff)
        for element in root.iter():  # tifffile expects tags with no prefix.
            element.tag = element.tag.rpartition("}")[2]
        stream.seek(0)
        tiff = tifffile.TiffFile(stream, is_mmstack=False, omexml=tostring(root, "unicode"))
    return tiff, root.findall("{*}Image")


def first_channel_file(name: str) -> str:
    """Find the file of a set that holds the first channel of this file's planes.

    That is the file itself unless it only adds channels to another's, and so shows the same image.
    """
    if name.lower().endswith(_SUFFIXES):
        path = Path(name)
        with suppress(ImageError), naming(name), path.open("rb") as stream:
            pages = "Pixels/TiffData[@FirstC='0']/UUID"  # Only rewritten XML has bare tags.
            for image in open_own_part(stream)[1][:1]:
                if (other := image.find(pages)) is not None:
                    return name.removesuffix(path.name) + other.attrib["FileName"]
    return name


def other_channel_files(name: str) -> list[Path]:
    """List the other files of a set from which this file's planes take channels."""
    if name.lower().endswith(_SUFFIXES):
        with suppress(ImageError), naming(name), Path(name).open("rb") as stream:
            images = open_own_part(stream)[1]
            others = (file for image in images for file in image.iterfind("Pixels/TiffData/UUID"))
            return sorted({Path(name).with_name(file.attrib["FileName"]) for file in others})
    return []


def _description(tiff: Any) -> Element | None:
    """The file's OME-XML, or that of the companion file to which it points. None if damaged."""
    import tifffile

    root = None
    with suppress(ParseError, OSError, TypeError, tifffile.TiffFileError):
        root = ElementTree.fromstring(tiff.ome_metadata) if tiff.is_ome else None
        if root is not None and (pointer := root.find("{*}BinaryOnly")) is not None:
            file = _beside(tiff, pointer.get("MetadataFile", ""))
            is_xml = file.suffix.lower() in (".ome", ".xml")
            whole = ElementTree.fromstring(
                file.read_bytes() if is_xml else tifffile.tiffcomment(file)
            )
            whole.attrib.pop("UUID", None)  # It is not that of this file.
            root = whole
    return root


def _beside(tiff: Any, name: str) -> Path:
    """The path of a file that the XML names. Only the TIFF's own folder is ever looked in."""
    return Path(tiff.filehandle.dirname, PureWindowsPath(name).name)


def _keep_own_planes(root: Element, tiff: Any) -> None:
    """Cut the XML down to the planes of which this file holds a channel."""
    files = root.findall(_FILES)
    uuids = {file.text for file in files}
    if root.get("UUID") in uuids:
        own = {root.get("UUID")}
    else:
        own = {file.text for file in files if file.get("FileName") == tiff.filename}
        own = own or (uuids if len(uuids) == 1 else set())  # A lone file may have been renamed.
    for image in root.findall("{*}Image"):
        if (pixels := image.find("{*}Pixels")) is not None:
            planes = _pages_by_plane(pixels, own, len(tiff.pages))
            planes = {at: p for at, p in planes.items() if any(c.file is None for c in p.values())}
            if planes:
                _rewrite(pixels, planes, tiff)
                continue
        root.remove(image)
    root.set("UUID", "this file")


def _pages_by_plane(
    pixels: Element, own: set[str | None], page_count: int
) -> dict[tuple[int, int], dict[int, _Page]]:
    """For each (time point, slice) of an image, the page of each channel."""
    order = pixels.attrib["DimensionOrder"][:1:-1]
    shape = [_channel_count(pixels) if a == "C" else int(pixels.attrib[f"Size{a}"]) for a in order]
    planes: dict[tuple[int, int], dict[int, _Page]] = defaultdict(dict)
    for data in pixels.iterfind("{*}TiffData"):
        file = data.find("{*}UUID")
        file = None if file is None or file.text in own else file
        first = int(np.ravel_multi_index([int(data.get(f"First{a}", 0)) for a in order], shape))
        count = data.get("PlaneCount", data.get("NumPlanes", "IFD" in data.attrib or page_count))
        for step in range(min(int(count), int(np.prod(shape)) - first)):
            at = dict(zip(order, map(int, np.unravel_index(first + step, shape)), strict=True))
            planes[at["T"], at["Z"]][at["C"]] = _Page(file, int(data.get("IFD", 0)) + step)
    return planes


def _channel_count(pixels: Element) -> int:
    """The number of pages of one plane. The samples of an RGB page count once."""
    channel = pixels.find("{*}Channel")
    samples = 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
    return int(pixels.attrib["SizeC"]) // samples


def _rewrite(pixels: Element, planes: dict[tuple[int, int], dict[int, _Page]], tiff: Any) -> None:
    """Make a `Pixels` element list only these planes, counted from 0."""
    points, slices = (sorted({place[axis] for place in planes}) for axis in (0, 1))
    for child in [*pixels.findall("{*}TiffData"), *pixels.findall("{*}Plane")]:
        if child.tag.endswith("TiffData") or int(child.get("TheT", 0)) not in points:
            pixels.remove(child)
    # A recording may go on in the next file in the middle of a time point.
    depth = len(slices) if len(planes) == len(points) * len(slices) else len(planes)
    pixels.attrib |= {"SizeT": str(len(planes) // depth), "SizeZ": str(depth)}
    for number, (_, pages) in enumerate(sorted(planes.items())):
        for channel, (file, page) in sorted(pages.items()):
            place = {"FirstT": number // depth, "FirstZ": number % depth, "FirstC": channel}
            data = SubElement(
                pixels, "TiffData", {k: str(v) for k, v in place.items()}, IFD=str(page)
            )
            if file is None:
                continue
            if not (other := _beside(tiff, file.get("FileName", ""))).is_file():
                raise UnusableError(
                    f"its channel {channel} is stored in {other.name or 'another file'}, which is "
                    "missing. Put that file beside it, under that name"
                )
            SubElement(data, "UUID", FileName=other.name).text = file.text
