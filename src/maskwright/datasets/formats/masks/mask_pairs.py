"""One mask image for each image: pairing them, and telling instance ids from classes."""

import re
from collections import defaultdict

from maskwright.core.images import IMAGE_SUFFIXES
from maskwright.datasets.files.class_lists import class_list_near
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.image_finder import ImageFinder
from maskwright.datasets.files.parsing import read_lines
from maskwright.datasets.files.paths import name_of, parent_of, stem_of, suffix_of
from maskwright.datasets.files.roles import split_named, without_trainval
from maskwright.datasets.files.sniffing import evenly_sampled, first_lines
from maskwright.datasets.formats.image_sets import apply_image_sets, apply_valid_list
from maskwright.datasets.formats.masks import instance_png, label_maps, mask_images
from maskwright.datasets.formats.masks.mask_set import MaskSet
from maskwright.datasets.formats.masks.pairing import Pair, pairs_in
from maskwright.datasets.formats.masks.pairing.refusals import refuse_fields_of_view, several_masks
from maskwright.datasets.formats.masks.pairing.reporting import checked_pairs
from maskwright.datasets.formats.masks.pairing.sorting import telling_folders
from maskwright.datasets.formats.masks.sound_parts import pool_if_only_sound, sound_parts_in
from maskwright.datasets.formats.masks.stacks import by_plane
from maskwright.datasets.records.draft import Draft, ImageRecord
from maskwright.datasets.records.findings import Problem

SUFFIXES = (".txt", ".csv")
_IMAGE = rf".+?(?:{'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})"
_BOX = r'(?:"?[-\d.]+"?[\s,;]+){4}'  # With a box between the two, it is a row of `csv-boxes`.
_LISTED_PAIR = re.compile(rf'"?({_IMAGE})"?[\s,;]++(?!.*{_BOX})"?({_IMAGE})"?', re.IGNORECASE)
_INSTANCE_WORD = re.compile(r"inst(?:ance|(?![a-z]))|object(?![a-z])")
_CLASS_WORD = re.compile("class|semantic|trimap|annot(?!a)")
_SAMPLED_MASKS = 24
_MEANINGS = {
    "instances": "each value in a mask is one object",
    "classes": "each value in a mask is a class",
    "components": "each connected region in a mask is one object",
}
"""The values of `--masks-as`, in a newcomer's words."""


def sniff(text: str, path: str) -> bool:
    """Whether a text file lists pairs of an image and its mask."""
    pairs = filter(None, map(_LISTED_PAIR.fullmatch, first_lines(text)))
    # With a further comma, it is a table with a column between the two, as VisA's are.
    return any(pair[1].count(",") == pair[2].count(",") for pair in pairs)


def find(folder: Folder) -> list[str]:
    """List the folder's files of pairs or, if it has none, its masks."""
    return ([] if folder.masks else _lists(folder)) or [pair.mask for pair in pairs_in(folder)]


def _lists(folder: Folder) -> list[str]:
    files = folder.files_in("instance-png", *SUFFIXES)
    return without_trainval(files, lambda file: split_named(stem_of(file)))


def _listed_pairs(folder: Folder, files: list[str], draft: Draft) -> list[Pair]:
    """Read the pairs in lists such as SegNet's, whose lines are `image label`."""
    pairs = []
    for file in files:
        split, finder = split_named(stem_of(file)), ImageFinder(folder, file)
        with draft.reading_file(file):
            for position, line in read_lines(file):
                if not (names := _LISTED_PAIR.fullmatch(line[:2000])):
                    draft.add_damaged(file, f"line {position} is not `image label`", [])
                    continue
                match, masks = finder.named(names[1]), finder.named(names[2])
                if len(masks) == 1 and masks != match:
                    pairs.append(Pair(match, masks[0], split or folder.split_of(masks[0])))
                else:
                    draft.add_damaged(file, f"line {position}: can't find {names[2]}", match)
    return pairs


def read(folder: Folder, files: list[str], draft: Draft) -> str:
    """Add each image with its mask, as objects or as a label map. Returns the format's name."""
    is_listed = suffix_of(files[0]) in SUFFIXES
    pairs = _listed_pairs(folder, files, draft) if is_listed else pairs_in(folder)
    families = _one_family(pairs, folder, draft)
    usable = {pair.mask for pair in checked_pairs(folder, pairs, draft)}
    # A stack is used by way of its planes.
    draft.accounted.update(image for family in families for pair in family for image in pair.match)
    pairs, class_pairs = (
        by_plane(
            [p for p in family if p.mask in usable], folder.root, draft.options.channel_numbers
        )
        for family in families
    )
    images = [draft.add_match(p.match, stem_of(p.mask), p.mask, p.split) for p in pairs]
    apply_image_sets(folder, draft, ("Segmentation/", "Main/", ""))
    apply_valid_list(folder, draft)
    if not pairs:
        return "label-maps"

    masks = _mask_set(folder, pairs, draft)
    if masks.is_binary and not (is_listed or folder.masks):
        refuse_fields_of_view(folder, pairs)
    sound = () if is_listed else sound_parts_in(folder).images
    asked = {"instance-png": "instances", "label-maps": "classes"}.get(draft.options.format or "")
    taken_as = draft.options.masks_as or asked
    if not taken_as:
        taken_as, reason, is_sure = _judge(masks, pairs[0].family, is_listed, bool(sound), draft)
        other = "components" if masks.is_binary else "instances"
        other = other if taken_as == "classes" else "classes"
        detail = f"{_MEANINGS[taken_as]}, since {reason}. If not, add --masks-as {other}"
        homes = {parent_of(pair.mask) + "/" for pair in pairs}
        if masks.is_binary and len({tuple(telling_folders(folder, home)) for home in homes}) > 1:
            detail += ". If their folders name classes, use --format class-masks"
        problem = Problem.INTERPRETATION if is_sure else Problem.UNSURE_INTERPRETATION
        draft.report(problem, files[0] if is_listed else parent_of(pairs[0].mask), detail)
    # Numbered objects are cells or the like, which a "healthy" image has too.
    if taken_as == "instances" and not masks.is_binary:
        sound = ()
    blanks = [draft.add_image(ImageRecord(path, path, folder.split_of(path))) for path in sound]
    if sound:
        detail = f"sound images with no mask ({len(sound):,}) are all background"
        draft.report(Problem.INTERPRETATION, parent_of(sound[0]), detail)
        pool_if_only_sound(folder, draft)
    if taken_as == "classes":
        label_maps.read(masks, images, draft, blanks)
        return "label-maps"
    classes = None
    if class_pairs:
        by_image = {tuple(pair.match): at for at, pair in enumerate(class_pairs)}
        positions = [by_image.get(tuple(pair.match)) for pair in pairs]
        classes = _mask_set(folder, class_pairs, draft), positions
    by_component = taken_as == "components" or masks.is_black_and_white
    instance_png.read(masks, images, draft, by_component, classes)
    return "instance-png"


def _one_family(pairs: list[Pair], folder: Folder, draft: Draft) -> tuple[list[Pair], list[Pair]]:
    """Choose the masks to read, and any label maps that give their classes. Refuses rivals."""
    by_family = defaultdict(list)
    by_image: dict[str, dict[str, str]] = defaultdict(dict)
    for pair in pairs:
        by_family[pair.family].append(pair)
        by_image[pair.match[0] if len(pair.match) == 1 else pair.mask][pair.mask] = pair.family
    if len(most := max(by_image.values(), key=len, default={})) <= 1:
        return pairs, []
    ids = [family for family in by_family if _INSTANCE_WORD.search(name_of(family))]
    others = [family for family in by_family if family not in ids]
    if len(ids) != 1 or len(others) != 1 or len(most) > 2:
        raise several_masks(folder, list(most))
    if draft.options.masks_as in ("classes", "components") or draft.options.format == "label-maps":
        return by_family[others[0]], []
    return by_family[ids[0]], by_family[others[0]]


def _mask_set(folder: Folder, pairs: list[Pair], draft: Draft) -> MaskSet:
    names = draft.names_for_numbers(class_list_near(folder, pairs[0].mask))
    return MaskSet.survey([pair.mask for pair in pairs], folder, names, draft)


def _judge(
    masks: MaskSet, family: str, is_listed: bool, has_sound: bool, draft: Draft
) -> tuple[str, str, bool]:
    """Decide whether masks hold instances or classes. Returns that, why, and whether it is sure."""
    word = name_of(family)
    if masks.why_classes:
        return "classes", masks.why_classes, True
    if _INSTANCE_WORD.search(word):
        how = "components" if masks.is_black_and_white else "instances"
        return how, f'the masks are named "{word}"', True
    if stem_of(masks.files[0].path).endswith("_cp_masks"):
        return "instances", "Cellpose names its masks so", True
    if is_listed:
        return "classes", "the masks come in a list of label maps", True
    if masks.names and len(masks.names.names) > 1:
        return "classes", f"{masks.names.source} names the values", True
    if masks.is_binary:
        return "classes", "the masks have only two values", True
    if _CLASS_WORD.search(word):
        return "classes", f'the masks are named "{word}"', True
    in_files = [file.areas.keys() - {0, *masks.void} for file in masks.files if not file.error]
    counted_up = all(values == set(range(1, len(values) + 1)) for values in in_files)
    most, varies = max(map(len, in_files), default=0), len(set(map(len, in_files))) > 1
    if has_sound and not (counted_up and most > 4) and most <= 20:
        return "classes", "the masks mark defects, beside a folder of sound parts", not counted_up
    if len(masks.values) > 256 or (counted_up and varies and most > 20):
        return "instances", f"the masks have {len(masks.values):,} different values", True

    sample = [file.path for file in evenly_sampled(masks.files, _SAMPLED_MASKS)]
    parts = [
        len(mask_images.components(piece.mask.bitmap()))
        for cut in mask_images.cut(sample, masks.root, "ids", masks.reading)
        for piece in cut.pieces
        if piece.value not in masks.void
    ]
    if sum(count > 1 for count in parts) > len(parts) / 4:
        return "classes", "a value often covers several separate regions", True
    never_repeat = sum(map(len, in_files)) == len(masks.values.keys() - {0, *masks.void})
    if most > 20 or (never_repeat and len(in_files) > 1 and most > 2):
        return "instances", f"an image has up to {most} values, and each is one region", True
    # Erasing a cell leaves a gap among the ids. A few classes would be stored in 8 bits.
    is_deep = not any(file.is_8_bit for file in masks.files)
    if is_deep and stem_of(masks.files[0].path).endswith("_masks"):
        return "instances", "the masks are named as Cellpose's, and each value is one region", True
    if is_deep and most > 2 and not (counted_up or masks.void or "label" in word):
        return "instances", "the masks have over 8 bits, and each value is one region", False
    if draft.options.ignore_label is not None or masks.void:
        return "classes", "the masks have a void value", False
    if not counted_up:
        return "classes", "the same few values recur, and are not counted up from 1", False
    if "label" in word and (most <= 4 or not varies):
        return "classes", f'the masks are named "{word}" and have few values', False
    return "instances", "each image counts up from 1, and each value is one region", most > 4
