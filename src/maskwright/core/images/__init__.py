"""Image files as arrays: upright, height x width x channels, with the file's own values."""

from maskwright.core.images.arrays import from_array as from_array
from maskwright.core.images.arrays import pick_channels as pick_channels
from maskwright.core.images.arrays import upright as upright
from maskwright.core.images.errors import MAX_PIXELS as MAX_PIXELS
from maskwright.core.images.errors import ImageError as ImageError
from maskwright.core.images.errors import naming as naming
from maskwright.core.images.origin import Origin as Origin
from maskwright.core.images.pillow import from_pil as from_pil
from maskwright.core.images.pillow import open_pillow as open_pillow
from maskwright.core.images.planes import as_tiff as as_tiff
from maskwright.core.images.planes import open_file as open_file
from maskwright.core.images.planes import plane_name as plane_name
from maskwright.core.images.planes import split_plane_name as split_plane_name
from maskwright.core.images.reader import ImageReader as ImageReader
from maskwright.core.images.reading import IMAGE_SUFFIXES as IMAGE_SUFFIXES
from maskwright.core.images.reading import TIFF_SUFFIXES as TIFF_SUFFIXES
from maskwright.core.images.reading import ImageFile as ImageFile
from maskwright.core.images.reading import ImageWindow as ImageWindow
from maskwright.core.images.reading import decode as decode
from maskwright.core.images.reading import glance as glance
from maskwright.core.images.reading import pixel_type_of as pixel_type_of
from maskwright.core.images.reading import read_header as read_header
from maskwright.core.images.reading import read_image as read_image
from maskwright.core.images.tiff import is_tiff as is_tiff
