"""Pairing mask images with the images that they label.

`sorting` tells the masks from the images, `matching` holds the one rule that pairs them, and
`reporting` says what was paired. `refusals` stops a pairing that isn't one to one, and `advice`
says what to do about masks that are left over.
"""

from maskwright.datasets.formats.masks.pairing.looks import look_like_masks as look_like_masks
from maskwright.datasets.formats.masks.pairing.sorting import Pair as Pair
from maskwright.datasets.formats.masks.pairing.sorting import pairs_in as pairs_in
from maskwright.datasets.formats.masks.pairing.sorting import previews_in as previews_in
