"""Annotation formats that are recognised but not read, each with the way out."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from maskwright.core.images import ImageError, naming
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import suffix_of
from maskwright.datasets.files.sniffing import peek

_COCO = "Export it as COCO instead"
_LABEL_IMAGES = "If it holds labels, save each image's as a PNG or TIFF in a folder named masks"
_TABLE = "Write its boxes to a CSV file with the columns filename,class,xmin,ymin,xmax,ymax"
_QUPATH = "Import it into QuPath, and export the objects as GeoJSON"

# Each format's name, its files' suffixes, a pattern in their path and text, and the cure.
_FORMATS = (
    ("Create ML's JSON", ".json", r'"coordinates"\s*:\s*{\s*"(?:x|y|width|height)"', _TABLE),
    ("Datumaro's JSON", ".json", r'"dm_format_version"|"categories"\s*:\s*{\s*"label"', _COCO),
    ("V7 Darwin's JSON", ".json", r'darwin-json|"slot_names"|darwin\.v7labs', _COCO),
    ("Labelbox's export", ".json .ndjson", r'"data_row"\s*:|"Labeled Data"', _COCO),
    ("SuperAnnotate's JSON", ".json", r'(?s)"instances"\s*:.*"class(?:Id|Name)"', _COCO),
    (
        "VoTT's JSON",
        ".json .vott",
        r'"asset"\s*:\s*{|"securityToken"',
        "Export it as Pascal VOC instead",
    ),
    ("a VIA 3 project", ".json", r'"vid_list"', "Export it from VIA 2 instead"),
    ("BDD100K's Scalabel JSON", ".json", r'"(?:box2d|poly2d)"\s*:', _COCO),
    (
        "a CVAT backup",
        ".json",
        r'(?s)"tracks"\s*:.*"frame"|"frame"\s*:.*"tracks"\s*:',
        "Restore it in CVAT, and export it as COCO",
    ),
    (
        "Supervisely's video or volume JSON",
        ".json",
        r'"framesCount"|"volumeMeta"',
        "Convert it to an images project there",
    ),
    ("a SageMaker manifest", ".manifest .jsonl", '"source-ref"', _TABLE),
    ("ASAP's XML", ".xml", "<ASAP_Annotations", _QUPATH),
    ("Aperio ImageScope's XML", ".xml", "<Vert(?:ex|ices)[ >]", _QUPATH),
    ("NDP.view's annotations", ".ndpa", "", _QUPATH),
    ("dlib's imglab XML", ".xml", "<image file=", _TABLE),
    (
        "Fiji's Cell Counter XML",
        ".xml",
        "<CellCounter_Marker_File",
        "Points have no area: outline the objects, and save a RoiSet",
    ),
    (
        "a table of predictions in DeepLabCut's layout",
        ".csv",
        r"\A(?!.*/CollectedData[^/\n]*\n)(?s:.*)\n\W?coords\W.*likelihood",
        "Give the folder with the labels, which are in files named CollectedData",
    ),
    (
        "DeepLabCut's HDF5 table",
        ".h5",
        r"\A.*/CollectedData[^/\n]*\n",
        "Restore the CSV file that DeepLabCut saves beside it, with pandas' read_hdf and to_csv",
    ),
    ("MOTChallenge's gt.txt", ".txt", r"/gt\.txt\n\d+,\s*-?\d+,", _TABLE),
    ("VisDrone's text format", ".txt", r"\A.*\n(?:\d+,){4}[01],\d+,[012],[012],?\s", _TABLE),
    ("WIDER FACE's list", ".txt", r"\.jpg\s+\d+\s+(?:\d+ ){9}\d", _TABLE),
    (
        "QuPath's own format",
        ".qpdata .qpproj",
        "",
        "Use File > Export objects as GeoJSON for each image",
    ),
    (
        "TensorFlow's TFRecord",
        ".tfrecord .record .tfrec",
        "",
        "Give the images and labels that it was made from",
    ),
    ("an ilastik project", ".ilp", "", _LABEL_IMAGES),
    ("a NIfTI, NRRD or MetaImage volume", ".nii .nrrd .mha .mhd", "", _LABEL_IMAGES),
    ("a NIfTI volume", ".gz", r"\A.*\.nii\.gz\n", _LABEL_IMAGES),
    ("MATLAB's format", ".mat", "", _LABEL_IMAGES),
    ("HDF5 or NumPy's npz", ".h5 .hdf5 .npz", "", _LABEL_IMAGES),
    ("Parquet or Arrow", ".parquet .arrow", "", _TABLE),
    ("a spreadsheet's own format", ".xlsx .xls .ods", "", "If it holds the labels, save it as CSV"),
    (
        "a GIS format",
        ".shp .gpkg .kml",
        "",
        "Rasterize it onto the image's grid, as a TIFF in a folder named masks",
    ),
)
_PEEKED_FILES = 20


class Unsupported(NamedTuple):
    """The message about a file that is not read, and whether that file surely holds labels."""

    message: str
    holds_labels: bool


def unsupported(files: Iterable[str]) -> Unsupported | None:
    """Describe the first of these files whose format is recognised but not read, if any is."""
    for file in files:
        suffix, text = suffix_of(file), f"{file}\n{peek(file)}"
        for name, suffixes, mark, cure in _FORMATS:
            if suffix in suffixes.split() and re.search(mark, text):
                message = f"{file} is {name}, which is not read. {cure}."
                return Unsupported(message, bool(mark) and suffix != ".gz")
    return None


def unsupported_in(folder: Folder) -> Unsupported | None:
    """Look for files of a format that is known but not read, so that a refusal can name it."""
    suffixes = dict.fromkeys(suffix for format in _FORMATS for suffix in format[1].split())
    if found := unsupported(f for suffix in suffixes for f in folder.files(suffix)[:_PEEKED_FILES]):
        return found
    for file in filter(_has_overlay, folder.files(".tif", ".tiff")[:_PEEKED_FILES]):
        message = f"{file} has an ImageJ overlay, which is not read. If it holds the labels, use "
        message += "Image > Overlay > To ROI Manager, and save them as a zip named after the image."
        return Unsupported(message, holds_labels=False)
    return None


def _has_overlay(file: str) -> bool:
    import tifffile

    with suppress(ImageError), naming(file), tifffile.TiffFile(file) as tiff:
        return "Overlays" in (tiff.imagej_metadata or {})
    return False
