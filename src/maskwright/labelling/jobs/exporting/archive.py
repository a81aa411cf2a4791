"""The project's `exports` folder. Each export is a folder and a zip, there only when whole."""

import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.files import rename
from maskwright.datasets.formats.project.stored import read_record
from maskwright.labelling.jobs.runner import Link, Result
from maskwright.labelling.jobs.wording import in_page_words
from maskwright.labelling.project.store import write_record

EXPORTS = "exports"
_UNFINISHED = ".unfinished"


class _Note(Struct, frozen=True):
    """The hidden file beside an export: when it was made, in seconds since 1970, and of what."""

    made: float
    message: str = ""


class Export(Struct, frozen=True):
    """An export as the page lists it. Its zip is the first of the `links`."""

    name: str
    made: float
    message: str
    links: list[Link]


def link_to(project: Path, file: Path) -> Link:
    """Return the page's link to a file in the project."""
    return Link(file.name, f"files/{quote(file.relative_to(project).as_posix())}")


def begin(project: Path, kind: str) -> Path:
    """Return a hidden folder to write the next export in. Earlier exports are never replaced."""
    discard_unfinished(project)
    folders = (project / EXPORTS / f"{kind}-{number}" for number in count(1))
    free = next(f for f in folders if not (f.exists() or f.with_suffix(".zip").exists()))
    return project / EXPORTS / _UNFINISHED / free.name


def publish(written: Path, message: str) -> Result:
    """Zip the folder that `begin` gave, move both into `exports`, and return the job's result."""
    events.send(events.Progress("Making the zip", 0, 1))
    for page in written.glob("*.html"):
        page.write_text(in_page_words(page.read_text("utf-8")), "utf-8")
    exports, message = written.parents[1], in_page_words(message)
    archive = Path(shutil.make_archive(str(written), "zip", written))
    folder = exports / written.name
    write_record(_note_of(folder), _Note(time.time(), message))
    rename(archive, exports / archive.name)
    rename(written, folder)
    return f"{message} The files are in {folder}.", _links(folder)


def discard_unfinished(project: Path) -> None:
    """Delete whatever an export that was stopped left behind."""
    shutil.rmtree(project / EXPORTS / _UNFINISHED, ignore_errors=True)


def list_exports(project: Path) -> list[Export]:
    """List the exports, the latest first, even if only the folder or only the zip is left."""
    paths = [p for p in (project / EXPORTS).glob("[!.]*") if p.is_dir() or p.suffix == ".zip"]
    exports = {}
    for path in paths:
        folder = path if path.is_dir() else path.with_suffix("")
        note = _Note(path.stat().st_mtime)
        with suppress(MaskwrightError):
            note = read_record(_note_of(folder), _Note)
        exports[folder] = Export(folder.name, note.made, note.message, _links(folder))
    return sorted(exports.values(), key=lambda each: -each.made)


def _note_of(folder: Path) -> Path:
    """Return the path of the hidden file that describes an export."""
    return folder.with_name(f".{folder.name}.json")


def _links(folder: Path) -> list[Link]:
    """Return links to an export's zip, spreadsheets and pages."""
    tables = [file for end in ("csv", "html") for file in sorted(folder.glob(f"*.{end}"))]
    files = [folder.with_name(f"{folder.name}.zip"), *tables]
    return [link_to(folder.parents[1], file) for file in files if file.is_file()]
