"""Reading ahead and drawing behind change neither what is written nor when an error comes."""

import json
import threading

import numpy as np
import pytest
import tifffile
from PIL import Image

import maskwright
from maskwright.core.errors import WriteError
from maskwright.inference.sources import read_ahead, source
from maskwright.inference.writers import background, pictures


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    planes = np.random.default_rng(0).integers(0, 4, (6, 9, 13), np.uint8)
    for name, plane in zip("abde", planes, strict=False):
        Image.fromarray(plane).save(tmp_path / f"in/{name}.png")
    tifffile.imwrite(tmp_path / "in/c.tif", planes, imagej=True, metadata={"axes": "TYX"})
    return tmp_path / "in"


def names_in(out):
    images = json.loads((out / "predictions.json").read_bytes())["images"]
    return [image["file_name"] for image in images]


def test_the_files_are_those_of_one_thread(folder, stand_in, tmp_path, monkeypatch):
    threads, decode, draw = [], source.pick_channels, pictures._drawn

    def noting(function):
        return lambda *given: threads.append(threading.current_thread().name) or function(*given)

    def written(name):
        threads.clear()
        out = maskwright.predict("model", folder, out=tmp_path / name, format="csv")
        files = [*out.glob("overlays/*"), out / "predictions.json", out / "objects.csv"]
        return {file.name: file.read_bytes() for file in files}

    monkeypatch.setattr(source, "pick_channels", noting(decode))
    monkeypatch.setattr(pictures, "_drawn", noting(draw))
    overlapped = written("overlapped")
    assert threads.count("MainThread") == 1  # the stack's first plane
    for module in (read_ahead, background):
        monkeypatch.setattr(module, "MOST_BYTES_WAITING", 0)
    assert written("in turn") == overlapped
    assert (len(overlapped), set(threads)) == (7, {"MainThread"})


def test_a_damaged_file_is_named_in_its_turn(folder, stand_in, tmp_path, caplog):
    (folder / "b.png").write_bytes((folder / "b.png").read_bytes()[:60])
    warned = []

    def answer(pixels, card):
        warned.append("b.png" in caplog.text)
        return stand_in.objects_in(pixels, card)

    stand_in(answer=answer)
    names = names_in(maskwright.predict("model", folder, out=tmp_path / "out"))
    assert names == ["a.png", *(f"c.tif/{n:06}" for n in range(6)), "d.png", "e.png"]
    assert warned == [False] + [True] * 8


@pytest.mark.parametrize("name", ["a", "e"])
def test_a_picture_that_cannot_be_written_ends_the_run(name, folder, stand_in, tmp_path):
    out = tmp_path / "out"

    def answer(pixels, card):
        (out / f"overlays/{name}.jpg").mkdir(parents=True, exist_ok=True)
        return stand_in.objects_in(pixels, card)

    stand_in(answer=answer)
    with pytest.raises(WriteError, match=rf"{name}\.jpg"):
        maskwright.predict("model", folder, out=out)
    assert f"{name}.png" in names_in(out)
    assert not [t for t in threading.enumerate() if t.name.startswith("maskwright-writer")]
