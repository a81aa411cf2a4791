"""Advice on masks that were not paired. A command is advised only once its pairing was tried."""

from collections.abc import Iterable, Sequence

from maskwright.core.grouping import group_by
from maskwright.core.wording import command_line
from maskwright.datasets.files.folder import Folder
from maskwright.datasets.files.paths import parent_of
from maskwright.datasets.formats.masks.pairing.looks import (
    look_like_masks,
)
from maskwright.datasets.formats.masks.pairing.sorting import (
    family_of,
    pairs_of,
)

MOST_FOLDERS_TRIED = 8


def why_unpaired(folder: Folder) -> str:
    """Say why a folder's masks pair with no image, and what to do. Empty if it shows no masks."""
    given = list(filter(folder.was_given, folder.images))
    if folder.masks:
        masks = set(folder.masks)
        return _unlike_names(folder.masks, [image for image in given if image not in masks])
    homes = group_by((image for image in given if family_of(folder, image)), parent_of)
    for home, files in list(homes.items())[:MOST_FOLDERS_TRIED]:
        if look_like_masks(files):
            pictures = [image for image in folder.images if not family_of(folder, image)]
            if not pictures or look_like_masks(pictures):
                return _only_masks(home)
            is_apart = not any(picture.startswith(f"{home}/") for picture in pictures)
            if is_apart and pairs_of(folder, files, pictures):
                return f"If {home} holds their masks, say so: {check_command(folder.root, [home])}"
            return _unlike_names(files, pictures)
    is_flat = len({*map(parent_of, given)}) == 1 and look_like_masks(given)
    return _only_masks(parent_of(given[0])) if is_flat else ""


def advice_on(folder: Folder, masks: Sequence[str]) -> str:
    """Say how to read some mask images of one folder that were not used."""
    home = parent_of(masks[0])
    pictures = [image for image in folder.images if not image.startswith(f"{home}/")]
    if pairs_of(folder, masks, pictures):
        return f"To read those instead: {check_command(folder.root, [home])}"
    return "To read those, name each after its image, as a_mask.png for a.jpg"


def choice_of(commands: Iterable[str]) -> str:
    """List commands for the user to choose from."""
    return "Choose one; the other commands take the same:\n    " + "\n    ".join(commands)


def check_command(images: str, masks: Iterable[str]) -> str:
    """The `check` command for these folders."""
    return command_line("check", images, *(word for home in masks for word in ("--masks", home)))


def _only_masks(home: str) -> str:
    return f"These look like masks. Give their images too: {check_command('IMAGES', [home])}"


def _unlike_names(masks: Sequence[str], images: Sequence[str]) -> str:
    if not images:
        return "Give the folder of the images as the data, and that of their masks with --masks."
    return (
        f"No mask is named after an image: the masks are such as {masks[0]}, and the images such "
        f"as {images[0]}. Give each mask its image's name or number."
    )
