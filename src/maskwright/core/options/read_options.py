"""The options that say how to read a dataset."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from maskwright.core.errors import MaskwrightError
from maskwright.core.options.checking import Options, checked
from maskwright.core.options.dataset_formats import Format

MasksAs = Literal["instances", "classes", "components"]
CellsAs = Literal["cells", "nuclei"]
Unlabelled = Literal["skip", "empty"]


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """The options for reading a dataset. For one that is None, the data decides."""

    format: Format | None = None
    """The annotation format. Default: recognised from the files."""

    classes: Sequence[str] | None = None
    """Class names, as a,b,c or a file of them: names for numbered classes, or the ones to keep."""

    class_map: Sequence[str] | None = None
    """Rename or merge classes with old=new, drop with old=, ignore with `old=__ignore__`."""

    class_attribute: str | None = None
    """The attribute, field or column of the objects that holds their class."""

    ignore_fields: Sequence[str] | None = None
    """Fields of the label files that change nothing, as a,b: not warned of, and not refused."""

    cells_as: CellsAs | None = None
    """Which outline of QuPath's cells to take: the cell's or its nucleus's. Default: cells."""

    ignore_label: int | None = None
    """The value that marks void pixels in mask images. Default: 255, if beside small ids."""

    unlabelled: Unlabelled | None = None
    """Skip images with no annotation, or take them as empty. Default: the format's convention."""

    channels: Sequence[int | str] | None = None
    """The image channels to use, counted from 0, as in 0,2. Default: all."""

    masks: Sequence[str] | None = None
    """The folder of the mask images, or a pattern such as "masks/*_anna.png". Default: found."""

    masks_as: MasksAs | None = None
    """Take mask images as instance ids, as classes, or split them into connected components."""

    def __post_init__(self) -> None:
        tidiers: dict[str, Any] = {
            "classes": _names,
            "class_map": _renamings,
            "channels": _channels,
            "masks": partial(_words, "masks"),
        }
        tidiers["ignore_fields"] = partial(_names, option="ignore_fields")
        for name, tidy in tidiers.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, tidy(value) or None)
        super().__post_init__()

    @property
    def channel_numbers(self) -> tuple[int, ...] | None:
        return None if self.channels is None else tuple(map(int, self.channels))

    @property
    def renamings(self) -> dict[str, str]:
        """`class_map` as a dict from old name to new name. A dropped class's new name is empty."""
        pairs = (rule.rpartition("=") for rule in self.class_map or ())
        return {old.strip(): new.strip() for old, _, new in pairs}


def _words(name: str, value: Any) -> list[str]:
    """Turn an option's value, one item or several, into a list of texts."""
    words = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [str(word) for word in checked(name, words, list[str | int | float])]


def _names(value: Any, option: str = "classes") -> list[str]:
    """Turn an option's value into a list of names, splitting a single text at its commas."""
    words = _words(option, value)
    # In a list of several, a comma belongs to a name.
    names = words[0].split(",") if len(words) == 1 else words
    return [name.strip() for name in names if name.strip()]


def _renamings(value: Any) -> list[str]:
    """Turn `--class-map`, as text or a dictionary, into a list of old=new rules."""
    if isinstance(value, Mapping):
        return [f"{old}={'' if new is None else new}" for old, new in value.items()]
    rules: list[str] = []
    for word in _words("class_map", value):
        pieces = [piece.strip() for piece in word.split(",") if piece.strip()]
        rules += pieces if all("=" in piece for piece in pieces) else [word]
    for rule in rules:
        if not rule.rpartition("=")[0].strip():
            raise MaskwrightError(
                f"--class-map can't use {rule!r}. Write old=new to rename, or old= to drop."
            )
    return rules


def _channels(value: Any) -> list[int]:
    """Turn `--channels` into a list of numbers."""
    numbers = ",".join(_words("channels", value)).replace(",", " ").split()
    if not all(number.isdecimal() for number in numbers):
        raise MaskwrightError(
            f"--channels can't be {','.join(numbers)}. Give numbers counted from 0, as in 0,2."
        )
    return [int(number) for number in numbers]
