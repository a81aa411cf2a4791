"""Writing an HTML page from a Jinja template: one offline file, with all text escaped."""

import base64
import io
import os
from pathlib import Path, PureWindowsPath
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import replacing
from maskwright.core.wording import figure

_TEMPLATES = Environment(
    loader=PackageLoader("maskwright.report.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["thousands"] = "{:,}".format
_TEMPLATES.filters["figure"] = figure
_TEMPLATES.filters["rough"] = lambda value: figure(value, 3)
_TEMPLATES.filters["file_url"] = lambda name: quote(os.fsencode(name))
# A Windows path splits at either kind of slash.
_TEMPLATES.filters["short_path"] = lambda path: "/".join(PureWindowsPath(path).parts[-2:])


def require_page_name(path: Path) -> None:
    """Raise MaskwrightError unless the path ends in .html or .htm."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise MaskwrightError(f"--report writes a web page, so {path} must end in .html.")


def is_our_page(path: Path) -> bool:
    """Whether maskwright wrote this HTML file, judging by its title."""
    with path.open("rb") as file:
        return b" maskwright</title>" in file.read(4096)


def write_page(path: Path, template: str, **values: object) -> None:
    """Render a template that extends `page.html`, and write the file atomically."""
    text = _TEMPLATES.get_template(template).render(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def inline(picture: Image.Image) -> str:
    """Encode a picture as a data URL: a PNG if it has a palette, else a JPEG."""
    file, kind = io.BytesIO(), "png" if picture.mode == "P" else "jpeg"
    picture.save(file, kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode('ascii')}"
