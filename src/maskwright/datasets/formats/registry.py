"""Loads the modules that the table in `core/options/dataset_formats.py` lists.

A format's module defines:

- `find(folder: Folder) -> list[str]`: its annotation files there, or none. A format with a file for
  each image needs none: it gets those that `sniff` recognises, and the damaged ones beside them.
- `read(folder: Folder, files: list[str], draft: Draft) -> str | None`: adds their images and
  objects to the draft, which the shared checks then validate. It may return a more exact name.
  It declares its format's keys as `Fields`, and shows every record to `draft.fields`.
- optionally `SUFFIXES` and `sniff(text: str, path: str) -> bool`: whether such a file, given the
  text at its two ends, is in this format. `folder.files_in(name, ...)` then lists those that are.
- optionally a `Writer` subclass, named in the table, for `convert --to`.

`lines/kitti.py` is a small example.
"""

from importlib import import_module
from types import ModuleType

from maskwright.core.options.dataset_formats import FORMATS
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import label_files
from maskwright.datasets.files.sniffing import Sniffers
from maskwright.datasets.formats.writer import Writer


def module_of(format: str) -> ModuleType:
    return import_module(f"{__package__}.{FORMATS[format].module}")


def files_of(format: str, folder: Folder) -> list[str]:
    """List a format's annotation files in a folder."""
    module = module_of(format)
    find = getattr(module, "find", None)
    return find(folder) if find else label_files(folder, format, *module.SUFFIXES)


def writer_of(format: str) -> type[Writer]:
    module, _, name = FORMATS[format].writer.rpartition(".")
    writer: type[Writer] = getattr(import_module(f"{__package__}.{module}"), name)
    return writer


def sniffers() -> Sniffers:
    """Return, by suffix and then by format, the functions that recognise a format's files."""
    found: Sniffers = {}
    for format in FORMATS:
        for suffix in getattr(module := module_of(format), "SUFFIXES", ()):
            found.setdefault(suffix, {})[format] = module.sniff
    return found
