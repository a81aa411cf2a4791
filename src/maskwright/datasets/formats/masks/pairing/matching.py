"""The rule that pairs a mask with its image: the mask's path spells what tells that image apart.

A name is a row of *tokens*: its words and numbers, less words such as "image" and "mask". Masks
that are named alike spell their images' names in one of five ways, and the way that reaches the
most images is taken for all of them:

    name      a.jpg               a_mask.png
    tag       a.jpg               a_bolt.png, a_2.png
    folder    003.png             003/000.png
    sample    case7/t1.png        case7/outline.png, case7.png
    affixes   t005.tif, E34_imc   man_seg005.tif, E34_cells

Where images in several folders have that name, the folders decide in the same way.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise, product
from typing import Literal, NamedTuple

from maskwright.core.grouping import group_by
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of, suffix_of
from maskwright.datasets.files.roles import mask_words, tokens_of
from maskwright.datasets.files.sniffing import evenly_sampled

Way = Literal["name", "tag", "folder", "sample", "affixes"]
Tokens = tuple[str, ...]
_Affixes = tuple[Tokens, Tokens]
"""The tokens before and after the part of a name that tells it apart."""
_Index = dict[Tokens, dict[str, list[str]]]
"""Images by the tokens of a name, and then by their folder."""
_SAMPLED_MASKS, _SAMPLED_IMAGES = 8, 64
_LEAST_SHARE = 1 / 8
"""An affix is one that at least this share of the images have, as one of eight stains does."""


class Match(NamedTuple):
    """A mask's image, or several that fit as well; how it names that; and what its name adds."""

    images: list[str]
    way: Way
    tag: str = ""


Matches = dict[str, Match]


class Matcher:
    """Finds masks' images among a set of images. All paths have forward slashes.

    Args:
        relative: gives a path from the dataset's folder. Only that part of it has a meaning.
        is_plausible: whether an image and a mask may belong together, asked where their names
            leave room for chance. None means that the user has said that these are their masks.
        split_of: the split that a file's folders name, if any.
    """

    def __init__(
        self,
        images: Sequence[str],
        relative: Callable[[str], str],
        is_plausible: Callable[[str, str], bool] | None = None,
        split_of: Callable[[str], str | None] = lambda _: None,
    ) -> None:
        self._is_plausible = is_plausible
        self._split_of = cache(lambda home: split_of(f"{home}/"))
        self._folders_of = cache(lambda home: relative(f"{home}/").split("/")[:-1])
        self._place, self._folders_above = cache(self._place_of), cache(self._named_folders)
        self._near, self._image_affixes = cache(self._near_homes), cache(self._affixes_in)
        self._numbers = cache(self._numbers_in)
        self._by_home: dict[str, list[str]] = defaultdict(list)
        self._by_name: _Index = defaultdict(dict)
        for image in images:
            self._by_home[home := parent_of(image)].append(image)
            self._by_name[tokens_of(stem_of(image))].setdefault(home, []).append(image)
        self._names_repeat = any(len(homes) > 1 for homes in self._by_name.values())
        self._homes_with: dict[tuple[str, Tokens], set[str]] = defaultdict(set)
        sizes = Counter[tuple[Tokens, ...]]()
        for home, own in self._by_home.items():
            for feature in _features(self._folders_of(home)):
                self._homes_with[feature].add(home)
            place = self._place(home)
            sizes.update({place[:depth]: len(own) for depth in range(len(place) + 1)})
        # An image that is alone below a folder also goes by that folder's name.
        self._by_sample: _Index = defaultdict(dict)
        for home, own in self._by_home.items():
            for depth, name in enumerate(place := self._place(home), 1):
                if sizes[place[:depth]] == 1:
                    self._by_sample[name][home] = own
        self._only = images[0] if len(images) == 1 else None

    def match(self, masks: Sequence[str]) -> Matches:
        """Match masks that are named alike. Those that fit no image are left out."""
        found: Matches = {}
        # Folders from different sources may have different ways. No image is taken twice so.
        while masks:
            taken = {image for match in found.values() for image in match.images}
            best = {m: own for m, own in self._best(masks).items() if taken.isdisjoint(own.images)}
            found |= best
            settled = set(map(parent_of, best))
            masks = [mask for mask in masks if best and parent_of(mask) not in settled]
        return found

    def _best(self, masks: Sequence[str]) -> Matches:
        """Match masks in the plainest way that reaches over half as many images as any does."""
        by_name, by_folder = (_each(way, masks) for way in (self._by_own_name, self._by_folder))
        # A folder may be named as an image is by chance, so it must do as well as the names do.
        ways = [by_folder, by_name] if _reach(by_folder) >= _reach(by_name) else [by_name]
        if len(ways[0]) < len(masks) or 2 * _reach(ways[0]) <= len(masks):
            ways.append(_each(self._by_tag, masks))
            by_sample = _each(self._by_sample_folder, masks)
            if _reach(by_sample) > max(map(_reach, ways)):  # Checking it decodes images.
                ways.append(self._checked(by_sample))
        if 2 * max(map(len, ways)) <= len(masks):
            ways.append(self._checked(self._by_affixes(masks)))
        most = max(map(_reach, ways))
        return next((way for way in ways if 2 * _reach(way) > most), {})

    def _checked(self, matches: Matches) -> Matches:
        """Spot-check some matches, and return them all; or none, if no sample is plausible."""
        sample = evenly_sampled(list(matches.items()), 3)
        verdicts = (not self._is_plausible or self._is_plausible(m.images[0], k) for k, m in sample)
        return matches if any(verdicts) else {}

    def _by_own_name(self, mask: str) -> Match | None:
        if images := self._find(self._by_name, tokens_of(stem_of(mask)), mask):
            return Match(images, "name")
        # `a_mask_2.png` is a further mask of `a`, since the number follows the word.
        further = self._by_tag(mask)
        return further if further and mask_words(re.split("[-_ .]", further.tag)[0]) else None

    def _by_tag(self, mask: str) -> Match | None:
        """Match the longest start of the mask's name that is an image's."""
        stem = stem_of(mask)
        for end in (len(stem), *(gap.start() for gap in [*re.finditer("[-_ .]", stem)][::-1])):
            if (name := tokens_of(stem[:end])) and (
                images := self._find(self._by_name, name, mask)
            ):
                # The words for a mask belong to the tag, though the name matches with them too.
                tag = stem[len(own) + 1 :] if stem.startswith(own := stem_of(images[0])) else ""
                return Match(images, "tag", tag or stem[end + 1 :])
        return None

    def _by_folder(self, mask: str) -> Match | None:
        for name, home in self._folders_above(parent_of(mask)):
            if images := self._find(self._by_name, name, mask, home):
                return Match(images, "folder", stem_of(mask))
        return None

    def _by_sample_folder(self, mask: str) -> Match | None:
        """Match an image that is alone in its folder, and so goes by the folder's name."""
        stem, home = stem_of(mask), parent_of(mask)
        above = [(name, home) for name, _ in self._folders_above(home)]
        for name, place in [*above, (tokens_of(stem), home)]:
            if images := self._find(self._by_sample, name, mask, place):
                return Match(images, "sample", "" if name == tokens_of(stem) else stem)
        if self._only and self._place(parent_of(self._only)) == self._place(home):
            return Match([self._only], "sample", stem)
        return None

    def _named_folders(self, home: str) -> list[tuple[Tokens, str]]:
        """The tokens of each folder in a path that has any, the nearest first, with its parent."""
        named = []
        for name in self._folders_of(home)[::-1]:
            home = parent_of(home)
            named.append((tokens_of(name), home))
        return [(name, home) for name, home in named if name]

    def _by_affixes(self, masks: Sequence[str]) -> Matches:
        """Match each folder of masks by swapping what their names share for what the images' do."""
        groups = group_by(masks, lambda mask: (parent_of(mask), suffix_of(mask)))
        found: Matches = {}
        for (home, _), group in groups.items():
            own: Matches = {}
            for theirs, rivals in self._swaps(group, home):
                tag = "_".join(token for affix in theirs for token in affix)
                for mask in (mask for mask in group if mask not in own):
                    if images := self._swapped(mask, theirs, rivals):
                        own[mask] = Match(images, "affixes", tag)
            found |= own if 2 * len(own) > len(group) else {}
        return found

    def _swaps(self, masks: list[str], home: str) -> list[tuple[_Affixes, list[_Affixes]]]:
        """The affixes of these masks, the likeliest first, each with those of their images.

        Several affixes of images come together where they fit equally well, as two stains do.
        """
        votes: dict[tuple[_Affixes, _Affixes], list[int]] = defaultdict(list)
        candidates = self._image_affixes(self._near(home))
        for mask in evenly_sampled(masks, _SAMPLED_MASKS):
            for (theirs, core), ours in product(_cuts(tokens_of(stem_of(mask))), candidates):
                is_allowed = not (self._is_plausible and _contradict(theirs, ours))
                if is_allowed and self._find(self._by_name, ours[0] + core + ours[1], mask):
                    votes[theirs, ours].append(len(core))
        scores = {swap: (len(cores), sum(cores)) for swap, cores in votes.items()}
        best = max(scores.values(), default=(0, 0))
        rivals = list(dict.fromkeys(ours for (_, ours), score in scores.items() if score == best))
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        usable = (swap for swap in ranked if swap[1] in rivals and 2 * scores[swap][0] > best[0])
        return [(theirs, rivals) for theirs in dict.fromkeys(theirs for theirs, _ in usable)]

    def _swapped(self, mask: str, theirs: _Affixes, rivals: list[_Affixes]) -> list[str]:
        """The images whose name is the mask's, with one of the `rivals` in place of its affixes."""
        tokens = tokens_of(stem_of(mask))
        core = tokens[len(theirs[0]) : len(tokens) - len(theirs[1])]
        if not core or theirs[0] + core + theirs[1] != tokens:
            return []
        names = (before + core + after for before, after in rivals)
        return [image for name in names for image in self._find(self._by_name, name, mask)]

    def _affixes_in(self, homes: frozenset[str] | None) -> list[_Affixes]:
        """The starts and endings that many names of the images in these folders share."""
        images = [image for home in sorted(homes or self._by_home) for image in self._by_home[home]]
        names = [tokens_of(stem_of(image)) for image in evenly_sampled(images, _SAMPLED_IMAGES)]
        counts = Counter(affixes for name in names for affixes, _ in _cuts(name))
        longer = Counter[_Affixes]()
        for (before, after), count in counts.items():
            for shorter in {(before[:-1], after), (before, after[1:])} - {(before, after)}:
                longer[shorter] = max(longer[shorter], count)
        return [
            affixes
            for affixes, count in counts.items()
            # A number that only one name has tells it apart. And of two affixes that the same
            # names have, the longer is enough.
            if count >= _LEAST_SHARE * len(names)
            and (count > 1 or not any(token.isdecimal() for part in affixes for token in part))
            and (count > longer[affixes] or count == 1)
        ]

    def _find(self, index: _Index, name: Tokens, mask: str, home: str | None = None) -> list[str]:
        """The images of this name that lie nearest to the mask's folder, or to `home`."""
        if not (homes := index.get(name)):
            return []
        home = parent_of(mask) if home is None else home
        near, split = self._near(home), self._split_of(home)
        fitting = list(homes) if near is None else _shared(homes, near)
        if not fitting and name and not self._names_repeat:
            fitting = list(homes)
        if split:
            fitting = [other for other in fitting if self._split_of(other) in (split, None)]
        if self._is_plausible and (numbers := self._numbers(home)):
            fitting = [other for other in fitting if _agree(numbers, self._numbers(other))]
        if len(fitting) > 1 or not name:
            place = self._place(home)
            alike = [other for other in fitting if self._place(other) == place]
            fitting = alike or (fitting if name else [])
        images = (
            homes[fitting[0]]
            if len(fitting) == 1
            else sorted(chain(*map(homes.__getitem__, fitting)))
        )
        if len(images) > 1:  # Zeros, marks and words for roles were set aside, but may tell.
            spelt = [image for image in images if folded(stem_of(image)) in folded(name_of(mask))]
            longest = max(map(len, map(stem_of, spelt)), default=0)
            images = [image for image in spelt if len(stem_of(image)) == longest] or images
        return images

    def _near_homes(self, home: str) -> frozenset[str] | None:
        """The folders of images that share most of what a mask's folders say. None means all."""
        known = [f for f in _features(self._folders_of(home)) if f in self._homes_with]
        near: set[str] | None = None
        for feature in sorted(known, key=lambda f: (f[0], len(self._homes_with[f]), f[1])):
            homes = self._homes_with[feature]
            near = homes if near is None else near & homes or near
        return None if near is None else frozenset(near)

    def _numbers_in(self, home: str) -> dict[str, set[str]]:
        """The numbers that a folder's path gives each word, as `plate2` does. Versions aside."""
        numbers: dict[str, set[str]] = defaultdict(set)
        for name in self._folders_of(home):
            for word, own in re.findall(r"([^\W\d_]+)[-_ ]?(\d[-\d]*)", folded(name)):
                if tokens_of(word) and word not in ("v", "ver", "version"):
                    numbers[word].update(tokens_of(own))
        return numbers

    def _place_of(self, home: str) -> tuple[Tokens, ...]:
        """What a folder's path says besides roles, so that `a/images` and `a/masks` are equal."""
        return tuple(filter(None, map(tokens_of, self._folders_of(home))))


def _each(way: Callable[[str], Match | None], masks: Iterable[str]) -> Matches:
    return {mask: match for mask in masks if (match := way(mask))}


def _reach(matches: Matches) -> int:
    """The number of different images that masks are matched to."""
    return len({match.images[0] for match in matches.values()})


def _shared(homes: dict[str, list[str]], near: frozenset[str]) -> list[str]:
    """The folders that are in both, found by going through the smaller."""
    few, many = (homes, near) if len(homes) < len(near) else (near, homes)
    return [home for home in few if home in many]


def _features(folders: list[str]) -> set[tuple[str, Tokens]]:
    """Collect the names and single words in these folders, as tokens to compare folders by."""
    names = {("name", tokens_of(name)) for name in folders}
    words = {("word", tokens_of(word)) for name in folders for word in re.split(r"[\W_]", name)}
    return {(kind, tokens) for kind, tokens in names | words if tokens}


def _cuts(name: Tokens) -> Iterator[tuple[_Affixes, Tokens]]:
    """Yield each way to cut a name into affixes and a core that is not empty."""
    for start in range(len(name)):
        for end in range(start + 1, len(name) + 1):
            yield (name[:start], name[end:]), name[start:end]


def _agree(first: dict[str, set[str]], second: dict[str, set[str]]) -> bool:
    """Whether two folders have a number in common for each word that both give one."""
    return all(first[word] & second[word] for word in first.keys() & second.keys())


def _contradict(first: _Affixes, second: _Affixes) -> bool:
    """Whether two affixes give one word different numbers, as `plate1` and `plate2` do."""
    numbers = [
        {word: token for word, token in pairwise(("^", *before, "$", *after)) if token.isdecimal()}
        for before, after in (first, second)
    ]
    return any(numbers[1].get(word, number) != number for word, number in numbers[0].items())
