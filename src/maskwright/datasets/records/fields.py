"""Accounting for every field of an annotation file.

A reader declares the keys of each kind of record in a `Fields`, and shows the records to the
draft's `FieldLedger`. Any other key is reported once: as a warning or, if its name says that the
shapes or the classes depend on it, as a refusal.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from maskwright.core.labels.instances import Kind
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.wording import some
from maskwright.datasets.records.findings import Finding, Problem
from maskwright.datasets.records.values import is_set

KEYPOINTS = "Keypoints are read only from COCO, YOLO, DeepLabCut, CVAT and LabelMe"

_KIND_FLAGS = {
    **dict.fromkeys(("difficult", "isdifficult", "ignore", "ignored"), Kind.DIFFICULT),
    **dict.fromkeys(("crowd", "iscrowd", "groupof", "isgroupof"), Kind.CROWD),
    "dontcare": Kind.DONT_CARE,
}
FLAG_KEYS = ("difficult", "ignore", "dont_care", "iscrowd", "is_crowd", "IsGroupOf", "is_group_of")
"""How tools spell those flags where they are keys of the object itself."""
_HARMLESS_ATTRIBUTES = frozenset(
    {"occluded", "isoccluded", "truncated", "istruncated", "isdepiction", "isinside"}
    | {"trackid", "keyframe"}
)
_CLASS_WORD = re.compile(
    r"\b(?:class(?:es|name|ification)?|cls|labels?|categor(?:y|ies)|species|genus|taxon(?:omy)?"
    r"|(?:cell|pheno)?type|kind)\b"
)
_NO_CLASS_NAME = re.compile(
    r"true|false|\d*\.\d*[1-9]\d*|(?:bounding.?|b)?box|rect(?:angle)?|poly(?:gon)?|mask|rle|manual|auto"
)
"""Values that say how an object was drawn or how surely, under a key such as `type`."""
# A whole name must match, since a "solar_angle" or a "scale_bar" moves nothing. Nor does a bare
# "scale", which is an object's size or a pixel's.
_QUALIFIER = "(?:is|has|b?box|image|[xy]|deg(?:rees)?|rad(?:ians)?|factor|fit|matrix)"
_CHANGES_OBJECT = re.compile(
    rf"{_QUALIFIER}*(?:angle|rot(?:ation|ated?)?|theta|transform(?:ation)?|affine|offset|shift"
    rf"|scale(?=.)|(?<=.)scale|[hv]?flip(?:ped)?|mirror(?:ed)?|holes?|interiors?|spline|bezier|inverted|deleted"
    rf"|{'|'.join(_KIND_FLAGS)}){_QUALIFIER}*"
)
_QUANTITY = re.compile("angle|rotation|theta|transform|affine|offset|shift|scale|hole|interior")
_CHANGES_COORDINATES = re.compile(
    r"(?:b?box|coord(?:inate)?s?)(?:format|mode|units?|system|origin)|(?:is)?normali[sz]ed"
)


@dataclass(frozen=True, eq=False)
class Fields:
    """The keys that one kind of record may have, by its format's documentation or source.

    Attributes:
        record: what messages call it, such as "an annotation".
        used: the keys that the reader acts on, with spaces between.
        harmless: those that change neither shapes nor classes, such as dates and colours.
        unread: those that hold labels which are not read, each with a sentence that says so.
        parts: those that hold records of their own, or lists of them.
        is_object: it describes one object, whose shape or class an unknown key may change.
    """

    record: str
    used: str = ""
    harmless: str = ""
    unread: Mapping[str, str] = field(default_factory=dict)
    parts: Mapping[str, Fields] = field(default_factory=dict)
    is_object: bool = False


_ATTRIBUTES = Fields("an object", is_object=True)


class _UnreadField(NamedTuple):
    """The first file in which a field that is not read was seen, and its value there."""

    file: str
    example: str
    reason: str
    changes_labels: bool
    may_be_class: bool


class _SettledKeys(dict[Fields, set[str]]):
    """For each kind of record, the keys that need no further look."""

    def __missing__(self, fields: Fields) -> set[str]:
        keys = {*fields.used.split(), *fields.harmless.split(), *fields.parts}
        return self.setdefault(fields, keys)


class FieldLedger:
    """Collects the fields that a reader does not use, and applies `--class-attribute`.

    Attributes:
        has_class_attribute: some object took its class from `--class-attribute`.
    """

    def __init__(self, options: ReadOptions) -> None:
        self.has_class_attribute = False
        self._class_key = plain_key(options.class_attribute or "")
        self._ignored = set(map(plain_key, options.ignore_fields or ()))
        self._settled = _SettledKeys()
        self._unread: dict[tuple[str, str], _UnreadField] = {}

    def check(self, fields: Fields, record: Any, file: str) -> None:
        """Note the undeclared keys of a JSON record, or of a list of them, and of its parts."""
        if isinstance(record, dict):
            if not (settled := self._settled[fields]).issuperset(record):
                for key in [key for key in record if key not in settled]:
                    self._note_unknown(fields, key, record[key], file)
            for key, part in fields.parts.items():
                if inner := record.get(key):
                    self.check(part, inner, file)
        elif isinstance(record, list):
            for each in record:
                if isinstance(each, dict):
                    self.check(fields, each, file)

    def settled_keys(self, fields: Fields) -> Set[str]:
        """The keys that `check` would pass, as a live set, for a hot loop to test by itself."""
        return self._settled[fields]

    def check_xml(self, fields: Fields, element: Element, file: str) -> None:
        """Note the undeclared attributes and children of an XML element, and of its parts."""
        settled, parts = self._settled[fields], fields.parts
        for key, value in element.items():
            if key not in settled and not key.startswith("{"):  # A namespace's own.
                self._note_unknown(fields, key, value, file)
        for child in element:
            if (tag := child.tag) in parts:
                self.check_xml(parts[tag], child, file)
            elif tag not in settled:
                content = "".join(child.itertext()).split() or child.attrib.values()
                self._note_unknown(fields, tag, " ".join(content), file)

    def read_attributes(
        self, attributes: Mapping[str, Any], file: str, name: Any, used: Container[Any] = ()
    ) -> tuple[Any, Kind]:
        """Return an object's class and kind, given the attributes that its author defined.

        The class is `name`, unless `--class-attribute` picks one of them. Flags such as `iscrowd`
        give the kind. The others are noted, but for those that the reader has `used`.
        """
        kind = Kind.NORMAL
        for key, value in attributes.items():
            if (plain := plain_key(key)) in _KIND_FLAGS:
                kind = max(kind, _KIND_FLAGS[plain]) if is_set(value) else kind
            elif plain not in _HARMLESS_ATTRIBUTES and key not in used:
                self._note_unknown(_ATTRIBUTES, key, value, file)
        return self.class_in(attributes, name), kind

    def class_in(self, record: Mapping[str, Any], name: Any) -> Any:
        """Return the record's value for `--class-attribute`, or `name` if it has none."""
        for key, value in record.items() if self._class_key else ():
            if plain_key(key) == self._class_key and not _is_blank(value):
                self.has_class_attribute = True
                return value
        return name

    def is_ignored(self, key: str) -> bool:
        """Whether `--ignore-fields` names this key."""
        return plain_key(key) in self._ignored

    def pass_over(
        self, record: str, key: str, value: Any, file: str, reason: str = "", refuse: bool = False
    ) -> None:
        """Note a field that has no key of its own, such as a last number on a line."""
        self._note(record, key, _UnreadField(file, f"{value!s:.30}", reason, refuse, False))

    def findings(self, has_classes: bool) -> Iterator[Finding]:
        """Report each key that was noted, once.

        Args:
            has_classes: the objects have classes. If not, a key such as `species` may hold them.
        """
        groups = defaultdict(list)
        for (record, key), seen in self._unread.items():
            is_refused = seen.changes_labels or (seen.may_be_class and not has_classes)
            problem = Problem.DECISIVE_FIELD if is_refused else Problem.UNREAD_FIELD
            groups[problem, record, seen.reason].append((key, seen))
        for (problem, record, reason), group in groups.items():
            keys = some((f"{key:.60} (such as {seen.example})" for key, seen in group), 40)
            detail = f"{record} has {keys}" + f". {reason}" * bool(reason)
            yield Finding(problem, group[0][1].file, detail)

    def _note_unknown(self, fields: Fields, key: str, value: Any, file: str) -> None:
        """Note an undeclared key, and judge by its name and value whether the labels need it."""
        if key in (settled := self._settled[fields]) or _is_blank(value):
            return
        plain = plain_key(key)
        if plain in _HARMLESS_ATTRIBUTES:
            settled.add(key)
            return
        could_change = bool(
            _CHANGES_COORDINATES.fullmatch(plain)
            or (fields.is_object and _CHANGES_OBJECT.fullmatch(plain))
        )
        changes = could_change and not _is_neutral(plain, value)
        if changes and _only_describes(plain, value, is_attribute=fields is _ATTRIBUTES):
            changes = False
        if changes or not could_change:  # After an angle of 0, the next may be 30.
            settled.add(key)
        if not plain or plain != self._class_key:
            may_be_class = fields.is_object and names_a_class(key)
            may_be_class = may_be_class and not _NO_CLASS_NAME.fullmatch(f"{value!s:.30}".lower())
            reason = fields.unread.get(key, "")
            seen = _UnreadField(file, f"{value!r:.30}", reason, changes, may_be_class)
            self._note(fields.record, key, seen)

    def _note(self, record: str, key: str, seen: _UnreadField) -> None:
        first = self._unread.get((record, key))
        if (not first or seen.changes_labels > first.changes_labels) and not self.is_ignored(key):
            self._unread[record, key] = seen


@lru_cache(4096)
def plain_key(key: str) -> str:
    """A key in lower case and without separators, so that `IsGroupOf` equals `is_group_of`."""
    return re.sub(r"[\W_]", "", str(key).lower())


def is_kind_flag(key: str) -> bool:
    """Whether a key marks an object as difficult, as a crowd or as a region to ignore."""
    return plain_key(key) in _KIND_FLAGS


def names_a_class(key: str) -> bool:
    """Whether a key has a word such as "class" or "species" in it."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_\d]", " ", str(key))
    return bool(_CLASS_WORD.search(words.lower()))


def _is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def _only_describes(key: str, value: Any, is_attribute: bool) -> bool:
    """Whether a field tells what an object looks like, as `angle: frontal` does, and moves nothing.

    Moving a shape takes a number. A flag such as `spline` does without, but only as the tool's
    own key: a box that the author ticks, such as `flipped`, never changes what the tool drew.
    """
    if key == "deleted" or _CHANGES_COORDINATES.fullmatch(key):
        return False
    text = str(value)
    if not _QUANTITY.search(key):
        return is_attribute and not (key.startswith("rot") and re.search(r"[02-9]", text))
    is_count = ("hole" in key or "interior" in key) and text.isdecimal()
    return is_count or not re.search(r"\d", text)


def _is_neutral(key: str, value: Any) -> bool:
    """Whether a value changes nothing, as an angle of 0 or a scale of 1 does."""
    if isinstance(value, list | dict):
        values = value.values() if isinstance(value, dict) else value
        return all(_is_neutral(key, each) for each in values)
    identity = r"1(?:[.,]0*)?" if "scale" in key else r"-?0*[.,]?0*"
    usual = "xywh(?:_abs)?|coco|pixels?|px|abs(?:olute)?|image|top.?left"
    return bool(re.fullmatch(rf"{identity}|false|no|none|nan?|{usual}", str(value).lower()))
