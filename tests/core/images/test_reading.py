import pickle
import subprocess
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from maskwright import MaskwrightError
from maskwright.core.images import ImageFile, from_pil, read_header, read_image

CHANCE = np.random.default_rng(0)
RGB = CHANCE.integers(0, 256, (20, 30, 3), np.uint8)
DEEP = CHANCE.integers(0, 4096, (20, 30, 5), np.uint16)


def checked(path, channels=None):
    """The pixels, once the header is known to agree with them."""
    pixels = ImageFile(path, channels).read()
    with path.open("rb") as stream:
        header = read_header(stream, channels)
    assert pixels.shape == (header.height, header.width, header.channels)
    assert pixels.flags.writeable
    return pixels


@pytest.mark.parametrize(
    "name",
    "RGB.png RGBA.png P.png L.png LA.png 1.png RGB.bmp RGBA.webp CMYK.jpg L.jpg "  # noqa: SIM905
    "RGB.tif RGBA.tif LA.tif P.tif CMYK.tif 1.tif".split(),
)
def test_modes_agree_with_pillow(name, tmp_path):
    mode = name.partition(".")[0]
    Image.fromarray(RGB).convert(mode).save(path := tmp_path / name)
    with Image.open(path) as saved:
        want = np.atleast_3d(saved.convert("L" if mode in ("L", "LA", "1") else "RGB"))
        assert np.array_equal(from_pil(saved), want)
    assert np.array_equal(checked(path), want)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_orientation(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", exif=exif)
    with Image.open(path) as saved:
        want = np.asarray(ImageOps.exif_transpose(saved))
    assert np.array_equal(checked(path), want)
    with Image.open(path) as saved:
        assert np.array_equal(from_pil(saved), want)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_exif_that_is_cut_off_is_passed_over_in_silence(suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", exif=exif.tobytes()[:20])
    assert checked(path).shape == RGB.shape


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bit_png_keeps_its_low_byte(channels, tmp_path):
    (path := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEEP[..., :channels].copy()))
    assert np.array_equal(checked(path), DEEP[..., : min(channels, 3)])


@pytest.mark.parametrize(
    ("planes", "how"),
    [
        (False, {}),
        (False, {"photometric": "minisblack", "planarconfig": "contig", "compression": "lzw"}),
        (True, {"photometric": "minisblack", "planarconfig": "separate", "byteorder": ">"}),
        (True, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (True, {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_tiff_channels(planes, how, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.moveaxis(DEEP, 2, 0) if planes else DEEP, **how)
    assert checked(path).dtype == np.uint16
    assert np.array_equal(checked(path), DEEP)
    assert np.array_equal(checked(path, [4, 0]), DEEP[..., [4, 0]])
    with pytest.raises(MaskwrightError, match=r"a\.tif.*no channel 5.*--channels"):
        read_image(path, [5])


def test_a_deep_fourth_channel_is_not_alpha(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", DEEP[..., :4], photometric="rgb")
    assert np.array_equal(checked(path), DEEP[..., :4])


@pytest.mark.parametrize("dtype", ["int16", "int32", "float64"])
def test_other_tiff_types_become_floats(dtype, tmp_path):
    values = DEEP[..., 0].astype(dtype) - 1000
    tifffile.imwrite(path := tmp_path / "a.tif", values)
    assert checked(path).dtype == np.float32
    assert np.array_equal(checked(path)[..., 0], values)


def test_no_data_pixels_become_finite(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.float32([[2, np.nan], [np.inf, 5]]))
    assert checked(path).ravel().tolist() == [2, 2, 5, 5]


def test_stacks_are_refused_by_name(tmp_path):
    planes, path = np.moveaxis(DEEP, 2, 0), tmp_path / "stack.tif"
    tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "ZYX"})
    with pytest.raises(MaskwrightError, match=r"stack\.tif.*5 planes.*--channels"):
        read_image(path)
    assert np.array_equal(checked(path, [1]), DEEP[..., [1]])
    tifffile.imwrite(path, np.stack([planes] * 2), imagej=True, metadata={"axes": "ZCYX"})
    with pytest.raises(MaskwrightError, match=r"stack\.tif.*2 planes .Z."):
        read_image(path, [1])


@pytest.mark.parametrize("side", [23_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "huge.bmp")
    content = path.read_bytes()
    path.write_bytes(content[:18] + side.to_bytes(4, "little") * 2 + content[26:])
    with pytest.raises(MaskwrightError, match=r"huge\.bmp.*limit of 500,000,000"):
        read_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp", "tif"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_a_cut_off_file_is_named(suffix, share, tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(MaskwrightError, match=rf"cut\.{suffix}") as caught:
        read_image(path)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_pillows_limit_is_neither_applied_nor_changed(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    code = """
import warnings
from PIL import Image
Image.MAX_IMAGE_PIXELS = 10
from maskwright.core.images import read_image
assert read_image("a.png").shape == (20, 30, 3)
assert Image.MAX_IMAGE_PIXELS == 10
assert all(rule[2] is not Image.DecompressionBombWarning for rule in warnings.filters)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_phones_heic_is_upright():
    """The file stores 96 x 64 pixels, red at the top left, and a quarter turn clockwise."""
    pixels = checked(Path(__file__).with_name("turned.heic"))
    assert pixels.shape == (96, 64, 3)
    assert pixels[20, 50] == pytest.approx([255, 0, 0], abs=8) and pixels[20, 10].max() < 8


@pytest.mark.parametrize("orientation", [1, 6])
def test_avif_is_what_libavif_decodes_and_upright(orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(path := tmp_path / "a.avif", exif=exif, speed=10)
    stored = imagecodecs.avif_decode(path.read_bytes()).astype(int)
    assert np.abs(checked(path) - np.rot90(stored, -(orientation == 6))).mean() < 2
