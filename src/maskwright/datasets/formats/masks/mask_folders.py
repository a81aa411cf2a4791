"""One mask image for each object.

They lie in `ID/masks/` beside a lone `ID/images/ID.png`, in `masks/ID/`, or are named
`masks/ID_1.png`. A subfolder of `ID/masks/` names its objects' class.
"""

import re
from collections import Counter, defaultdict

from maskwright.datasets.files.folder import Folder, once_a_folder
from maskwright.datasets.files.paths import folded, name_of, parent_of, stem_of
from maskwright.datasets.files.roles import holds_labels, without_roles
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.records.draft import UNNAMED, Draft
from maskwright.datasets.records.findings import Problem


def find(folder: Folder) -> list[str]:
    return [mask for masks in masks_by_image(folder).values() for mask in masks]


@once_a_folder
def masks_by_image(folder: Folder) -> dict[str, list[str]]:
    """Under an image's path or, if it is missing, under its sample's folder."""
    pictures, masks = defaultdict(list), defaultdict(list)
    for file in folder.images:
        home = parent_of(file)
        homes = [place for place in (home, parent_of(home)) if len(place) > len(folder.root)]
        if top := next(filter(holds_labels, homes), None):
            masks[parent_of(top)].append(file)
        else:
            pictures[home if without_roles(name_of(home)) else parent_of(home)].append(file)
            if not without_roles(name_of(home)):
                pictures[home].append(file)

    found: dict[str, list[str]] = defaultdict(list)
    is_paired, has_sample_folders = True, False
    for sample, files in masks.items():
        stems = {folded(stem_of(image)): image for image in pictures[sample]}
        namesakes = _count_namesakes(files, stems)
        is_own_folder = list(stems) == [folded(name_of(sample))]
        # In a split's folder, masks that are named after other images have merely lost them.
        if is_own_folder or (len(stems) <= 1 and (not namesakes or len(files) == 1)):
            found[next(iter(stems.values()), sample)] = files
        elif not namesakes:
            for file in files:
                numbered = re.sub(r"[-_ .]+(?:[a-z]+[-_ .]*)?\d+$", "", folded(stem_of(file)))
                own = name_of(parent_of(file))
                key = numbered if holds_labels(own) else folded(own)
                found[stems.get(key, f"{sample}/{key}")].append(file)
        else:
            return {}
        is_paired &= namesakes == len(files) == 1
        has_sample_folders |= is_own_folder
    images = set(folder.images)
    has_several = any(len(files) > 1 for image, files in found.items() if image in images)
    return dict(found) if not is_paired and (has_several or has_sample_folders) else {}


def _count_namesakes(masks: list[str], stems: dict[str, str]) -> int:
    """How many masks are named as the one mask of an image would be."""
    keys = {without_roles(stem) for stem in stems}
    own = [folded(stem_of(mask)) for mask in masks if holds_labels(parent_of(mask))]
    return sum(s in stems or (not s.isdecimal() and without_roles(s) in keys) for s in own)


def read(folder: Folder, files: list[str], draft: Draft) -> None:
    draft.noun = "mask"
    images = set(folder.images)
    cuts = dict(zip(files, mask_images.cut(files, folder.root, "whole", "colours"), strict=True))
    draft.accounted.update(files)
    detail = "taken as instances, because there is a mask file for each object"
    draft.report(Problem.INTERPRETATION, folder.given, detail)
    for name, masks in masks_by_image(folder).items():
        # A sample's own folder is named after the sample, even if that is "test_3".
        above = "/".join(part for part in parent_of(name).split("/") if part != stem_of(name))
        split = folder.split_of(above + "/")
        image = draft.add_match([name] if name in images else [], name, parent_of(masks[0]), split)
        sizes = Counter(cuts[mask].size for mask in masks if not cuts[mask].error)
        for size, _ in sizes.most_common(1):
            draft.entries[image].declared, draft.entries[image].painted = size, True
        for mask in masks:
            _add(draft, image, cuts[mask])


def _add(draft: Draft, image: int, cut: mask_images.InstanceMasks) -> None:
    entry = draft.entries[image]
    item, home = name_of(cut.path), name_of(parent_of(cut.path))
    if cut.error or cut.size != entry.declared:
        cause = cut.error or f"it is {cut.size[0]} x {cut.size[1]}, unlike the other masks"
        draft.unreadable_objects += 1
        draft.report(Problem.DAMAGED_OBJECT, cut.path, cause)
        return
    is_class = not holds_labels(home) and folded(home) != folded(stem_of(entry.name))
    draft.add(image, draft.label(home if is_class else UNNAMED), item, raster=cut.pieces[0].mask)
