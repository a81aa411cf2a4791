"""What every page shares: one file that works offline, in which people's text stays text."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from maskwright.core.files import replacing

_TEMPLATES = Environment(
    loader=PackageLoader("maskwright.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["thousands"] = "{:,}".format


def write_page(path: Path, template: str, **values: object) -> None:
    """Fill in a template that extends `page.html`, and write it whole or not at all."""
    text = _TEMPLATES.get_template(template).render(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")


def inline(picture: Image.Image) -> str:
    """The picture as the `src` of an `<img>`."""
    jpeg = io.BytesIO()
    picture.convert("RGB").save(jpeg, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode("ascii")
