"""Arranging a run's inputs into films, volumes and groups."""

import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.images import ImageError, ImageReader
from maskwright.core.images.pixel_size import parse_interval, parse_pixel_size
from maskwright.core.wording import counted, some
from maskwright.datasets.files.copying import unique_stems
from maskwright.datasets.splitting.names import groups_of
from maskwright.inference.options import PredictOptions
from maskwright.inference.sources.inputs import Input
from maskwright.inference.sources.numbering import Numbered, numbered_series
from maskwright.inference.sources.series import Membership, Role, Series

logger = logging.getLogger(__name__)
_NOUNS = {"time": "frame", "depth": "slice"}
_IF_DEPTH = (
    "so --track would report speeds through depth. Use --volume to join the slices into bodies. "
    "If they really are frames in time, give --frame-interval."
)
_IF_TIME = (
    "so it has no volumes. Use --track to follow its objects. If the frames really are slices, "
    "give their spacing, as in --pixel-size 0.2x0.2x1um."
)


class _Header(NamedTuple):
    """A file's size and axes. `may_be_film` is for ImageJ, which calls any planes slices."""

    size: tuple[int, int]
    axes: dict[str, int]
    may_be_film: bool = False
    has_interval: bool = False


class Arrangement:
    """Finds the series among inputs, and refuses to take depth for time or time for depth.

    Attributes:
        inputs: with their memberships, and with each series' files together and in order.
        notes: what it said of them, for the page.
    """

    def __init__(
        self, inputs: Sequence[Input], options: PredictOptions, channels: Sequence[int] | None
    ) -> None:
        self._options, self.notes = options, list[str]()
        self._interval = parse_interval(options.frame_interval) if options.frame_interval else None
        given = parse_pixel_size(options.pixel_size) if options.pixel_size else None
        self._has_spacing = bool(given and given.depth)
        self._inputs = {input.path: input for input in inputs}
        self._headers = {i.path: header for i in inputs if (header := _header_of(i, channels))}
        self._series: dict[Path, list[Input]] = {}
        self._add_folders()
        taken = {input.path for members in self._series.values() for input in members}
        for path, header in self._headers.items():
            if header.axes and path not in taken:
                self._series[path] = [self._own_series(self._inputs[path], header)]
                taken.add(path)
        if self._options.volume and not any(i.series[0].slices for i, *_ in self._series.values()):
            self._require_depth()
        self._require_series([path for path in self._headers if path not in taken])
        ordered = (self._series.get(i.path, [i] * (i.path not in taken)) for i in inputs)
        self.inputs = _with_unique_stems([input for members in ordered for input in members])

    def _add_folders(self) -> None:
        """Make series of numbered images and, with both flags, of numbered depth stacks."""
        flags: dict[Role, bool] = {"time": self._options.track, "depth": self._options.volume}
        roles = [role for role, is_set in flags.items() if is_set]
        images = [path for path, header in self._headers.items() if not header.axes]
        found = [*numbered_series(images, roles)]
        if self._options.track and self._options.volume:
            stacks = [path for path, h in self._headers.items() if list(h.axes) in (["Z"], ["I"])]
            found += numbered_series(stacks, ["time"])
        in_folder = Counter(numbered.files[0].parent for numbered in found)
        for numbered in found:
            first = self._inputs[numbered.files[0]]
            name = first.name.parent / f"{numbered.pattern}{first.path.suffix}"
            if in_folder[first.path.parent] == 1:
                name = name.parent if name.parent.name else Path(first.path.resolve().parent.name)
            self._series[first.path] = self._folder_series(numbered, name.as_posix())
        for folder in (folder for folder, count in in_folder.items() if count > 1):
            names = [n.pattern + n.files[0].suffix for n in found if n.files[0].parent == folder]
            self._say(f"{folder} holds {len(names)} series, which are kept apart: {some(names)}.")

    def _folder_series(self, numbered: Numbered, name: str) -> list[Input]:
        files, axes = numbered.files, numbered.axes
        first, where = self._headers[files[0]], f"{files[0].parent / numbered.pattern}"
        where += files[0].suffix
        for file in (file for file in files if self._headers[file][:2] != first[:2]):
            raise MaskwrightError(
                f"{file} is {_shape(self._headers[file])}, but {files[0]} is {_shape(first)}. The "
                "files of a film or a volume must have one size; move the others away."
            )
        time, depth = axes.get("time"), axes.get("depth")
        if time and not (depth or first.axes):
            self._require_time(where, time.role == "depth", "are numbered as slices")
        if depth and depth.role == "time" and not self._has_spacing:
            raise MaskwrightError(f"{where} is numbered in time, {_IF_TIME}")
        zeros = [0] * len(files)
        places = list(zip(*(a.positions if a else zeros for a in (time, depth)), strict=True))
        by_place = dict(zip(places, files, strict=True))
        for place, file in zip(places, files, strict=True):
            if by_place[place] != file:
                raise MaskwrightError(
                    f"{file} and {by_place[place]} have the same number, so their order is not "
                    "known. Rename or move one of them."
                )
        clock = time.seconds if time and not self._interval else None
        interval = float(np.median(np.diff(np.unique(clock)))) if clock else self._interval
        slices = depth.length if depth else math.prod(first.axes.values()) * bool(first.axes)
        series = Series(name, _stem(name), time.length if time else 0, slices, interval, True)
        self._describe(where, numbered)
        inner: tuple[tuple[Role, int], ...] = (("depth", slices),) if first.axes else ()
        return [
            replace(
                self._inputs[files[at]],
                membership=Membership((series,), inner, t, z, clock[at] if clock else None),
            )
            for (t, z), at in sorted((place, at) for at, place in enumerate(places))
        ]

    def _describe(self, where: str, numbered: Numbered) -> None:
        """Say how numbered files were taken, and which are missing."""
        amounts = [
            counted(len(set(a.positions)), _NOUNS[role]) for role, a in numbered.axes.items()
        ]
        ends = f"from {numbered.files[0].name} to {numbered.files[-1].name}"
        if len(self._series) < 3:
            self._say(f"{where} is taken as {' of '.join(amounts)}, {ends}.", logging.INFO)
        for role, axis in numbered.axes.items():
            noun = _NOUNS[role]
            if axis.missing:
                self._say(
                    f"{where} lacks {counted(len(axis.missing), noun)}: number "
                    f"{some(axis.missing, 8)}. The other {noun}s keep their places."
                )
            if axis.step > 1:
                self._say(f"{where} counts in steps of {axis.step}. Each step is one {noun}.")
            elif not (axis.step or axis.seconds):
                self._say(f"{where} is numbered unevenly. Its {noun}s are taken as evenly spaced.")
        if len(numbered.axes) > 1:
            grid = math.prod(len(set(axis.positions)) for axis in numbered.axes.values())
            if lacking := grid - len(numbered.files):
                self._say(f"{where} lacks {counted(lacking, 'slice')} of some time points.")

    def _own_series(self, input: Input, header: _Header) -> Input:
        """Give each axis of a stack or a video its role."""
        known: dict[str, Role] = {"T": "time", "Z": "depth"}
        roles = {letter: known.get(letter, "series") for letter in header.axes}
        if not {"T", "Z"} <= roles.keys():
            letter = next((one for one in roles if one in known), list(roles)[-1])
            roles[letter] = self._role_of(input, header, letter)
        lengths = {
            role: math.prod(n for letter, n in header.axes.items() if roles[letter] == role)
            for role in set(roles.values())
        }
        count, name = lengths.get("series", 1), input.name.as_posix()
        times, slices = lengths.get("time", 0), lengths.get("depth", 0)
        series = tuple(
            Series(own, _stem(own), times, slices, self._interval)
            for own in ([f"{name}/series {n + 1}" for n in range(count)] if count > 1 else [name])
        )
        axes = tuple((roles[letter], length) for letter, length in header.axes.items())
        return replace(input, membership=Membership(series, axes))

    def _role_of(self, input: Input, header: _Header, letter: str) -> Role:
        """Decide whether a file's one axis is time or depth."""
        track, volume = self._options.track, self._options.volume
        is_time = letter == "T" or (header.may_be_film and header.has_interval)
        if track and volume and letter in "TZ":
            return "time" if is_time else "depth"
        if track and volume:
            raise MaskwrightError(
                f"{input.path} doesn't say whether its planes are frames or slices. Give only one "
                "of --track and --volume, or save it from Fiji as a hyperstack."
            )
        if volume and input.is_video:
            raise MaskwrightError(f"{input.path} is a video, so it has no volumes. Use --track.")
        if volume and is_time and not self._has_spacing:
            raise MaskwrightError(f"{input.path} runs in time, {_IF_TIME}")
        if track:
            is_depth = letter == "Z" and not header.may_be_film
            self._require_time(str(input.path), is_depth, "are slices in depth")
            if letter == "Z" and not (is_time or self._interval):
                self._say(
                    f"{input.path} calls its planes slices, as ImageJ does with any plain stack. "
                    "They are taken as frames in time. If they lie in depth, use --volume."
                )
        return "depth" if volume else "time"

    def _require_time(self, where: str, is_depth: bool, cause: str) -> None:
        if self._has_spacing and not is_depth:
            is_depth, cause = True, "are given a spacing by --pixel-size"
        if is_depth and not self._interval:
            raise MaskwrightError(f"The images of {where} {cause}, {_IF_DEPTH}")

    def _require_depth(self) -> None:
        for first, *_ in self._series.values():
            raise MaskwrightError(
                f"{first.series[0].name} runs only in time. Leave out --volume, or give a stack "
                "for each time point, or slices that are named as t01_z01.png is."
            )

    def _require_series(self, loose: Sequence[Path]) -> None:
        """Name the images that are in no series, and refuse a run that has none."""
        flag, noun = ("--track", "film") if self._options.track else ("--volume", "volume")
        if loose and not self._series:
            raise MaskwrightError(
                f"{flag} needs a {noun}, and there is none among {some(loose, 3)}. Give "
                f"{'a video, ' * self._options.track}a stack, or images whose names differ only "
                "by a number, as t001.png and t002.png do."
            )
        if loose:
            self._say(f"In no {noun}, and so measured only as images: {some(loose, 5)}.")

    def _say(self, text: str, level: int = logging.WARNING) -> None:
        self.notes.append(text)
        logger.log(level, "%s", text)


def in_groups(inputs: Sequence[Input], rule: str | None) -> list[Input]:
    """Give the inputs their groups: by the rule, or else by folder if they lie in several."""
    if rule in (None, "folder"):
        names = [i.name.parent.as_posix() for i in inputs]
        if rule is None and len(set(names)) < 2:
            return list(inputs)
        tops = (input.path.absolute().parent.name for input in inputs)
        names = [top if name == "." else name for name, top in zip(names, tops, strict=True)]
    else:
        names = groups_of([input.path for input in inputs], str(rule)).tolist()
    return [
        replace(input, group=name or "(none)") for input, name in zip(inputs, names, strict=True)
    ]


def _header_of(input: Input, channels: Sequence[int] | None) -> _Header | None:
    """Read a file's header. None for a slide, and for a file that will be named as unreadable."""
    if input.is_video:
        return _Header((0, 0), {"T": 1})
    try:
        with ImageReader(input.path, channels) as reader:
            has_interval = bool(reader.axes and reader.origin().frame_seconds)
            header = _Header(reader.size, reader.axes, reader.time_axis == "Z", has_interval)
            return None if reader.is_slide else header
    except ImageError:
        return None


def _shape(header: _Header) -> str:
    return " x ".join(map(str, (*header.size, *header.axes.values())))


def _stem(name: str) -> str:
    """Make a file name of a series' name: `a_x` of `a/x.tif`."""
    plain = re.sub(r"\.[A-Za-z][A-Za-z0-9]{1,3}(?=/series \d+$|$)", "", name).replace("*", "")
    return plain.replace("/", "_").strip("_-. ") or "series"


def _with_unique_stems(inputs: list[Input]) -> list[Input]:
    every = dict.fromkeys(series for input in inputs for series in input.series)
    stems = unique_stems([f"{series.stem}.tif" for series in every])
    renamed = {s: replace(s, stem=stem) for s, stem in zip(every, stems, strict=True)}
    return [
        replace(input, membership=replace(own, series=tuple(renamed[s] for s in own.series)))
        if (own := input.membership)
        else input
        for input in inputs
    ]
