"""Several passes at once give what one after the other gives, in the same order."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import timm
import tiny
import torch
from PIL import Image
from torch.nn import Identity
from torch.nn import functional as F

import maskwright
from maskwright.api.prediction.model import Model
from maskwright.core.errors import MaskwrightError
from maskwright.core.images import tiff
from maskwright.inference import streams
from maskwright.inference.predictor import Predictor
from maskwright.models.registry import build_network
from maskwright.ops.dense import Geometry, fused_conv2d, resized_images


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def two(some_card, threads):
    threads(2)
    with streams.streams_for(replace(some_card, tile=64), Identity(), tiny.CPU) as both:
        yield both


def test_the_first_item_runs_alone_and_the_others_side_by_side(two):
    meeting = threading.Barrier(2, timeout=30)

    def work(number):
        if number:
            meeting.wait()
        return number, torch.get_num_threads()

    answers = [answer() for answer in two.ahead(work, range(7), 7)]
    assert answers == [(0, 2), *((number, 1) for number in range(1, 7))]


def test_the_callers_other_threads_keep_every_core_meanwhile(two):
    [answer() for answer in two.ahead(abs, range(9), 9)]
    with ThreadPoolExecutor(1) as other:
        assert other.submit(torch.get_num_threads).result() == 2


def test_a_few_items_get_every_thread(two):
    assert [a() for a in two.ahead(lambda _: torch.get_num_threads(), range(4), 4)] == [2] * 4


def test_items_are_taken_only_a_little_ahead(two):
    taken = []
    for number, answer in enumerate(two.ahead(abs, (taken.append(n) or n for n in range(9)), 9)):
        assert answer() == number >= len(taken) - 3


def test_an_error_comes_in_its_turn(two):
    def items():
        yield from (1, 1, 0, 1, 1)
        raise MaskwrightError("unreadable")

    answers = two.ahead(lambda number: 1 // number, items(), 9)
    assert [next(answers)(), next(answers)()] == [1, 1]
    with pytest.raises(ZeroDivisionError):
        next(answers)()
    assert [next(answers)(), next(answers)()] == [1, 1]
    with pytest.raises(MaskwrightError, match="unreadable"):
        next(answers)


@pytest.mark.parametrize(
    ("given", "gigabytes", "device", "count"),
    [
        *[(given, 99, "cpu", count) for given, count in ((1, 1), (2, 2), (6, 3), (7, 3), (16, 4))],
        (8, 4, "cpu", 2),
        (8, 1, "cpu", 1),
        (8, -9, "cpu", 1),
        (8, 99, "meta", 1),
    ],
)
def test_threads_and_memory_set_the_count(
    given, gigabytes, device, count, some_card, threads, monkeypatch
):
    threads(given)
    monkeypatch.setattr(streams, "available_bytes", lambda: gigabytes * 10**9)
    with streams.streams_for(
        replace(some_card, tile=1024), Identity(), torch.device(device)
    ) as chosen:
        assert chosen.count == count
        [answer() for answer in chosen.ahead(abs, range(20), 20)]
    later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
    seen = [torch.get_num_threads()]
    later.start(), later.join()
    assert seen == [given, given]


def test_a_backbone_that_is_read_through_hooks_has_one_stream(some_card, threads):
    threads(2)
    hooked = timm.create_model("test_resnet", features_only=True, feature_cls="hook")
    with streams.streams_for(replace(some_card, tile=64), hooked, tiny.CPU) as chosen:
        assert chosen.count == 1


def test_the_layers_that_pytorch_rounds_by_the_thread_count_do_not_depend_on_it(threads):
    torch.manual_seed(0)
    maps, weight, images = (
        torch.randn(shape).contiguous(memory_format=torch.channels_last)
        for shape in ((1, 256, 16, 20), (64, 256, 1, 1), (2, 3, 128, 160))
    )

    @torch.no_grad()
    def outputs(count):
        threads(count)
        return fused_conv2d(maps, weight, Geometry()), resized_images(images, (90, 70))

    plain = F.conv2d(maps, weight), F.interpolate(images, (90, 70), mode="bilinear")
    torch.testing.assert_close(outputs(1), plain, atol=1e-4, rtol=0)
    torch.testing.assert_close(outputs(1), outputs(2), atol=0, rtol=0)


@pytest.mark.usefixtures("narrow")
def test_images_tiles_frames_and_slides_are_predicted_alike(threads, tmp_path, monkeypatch):
    options = tiny.QUICK | {"image_size": None, "scale": 1.0, "detections": 2}
    card = tiny.plan_for(tiny.dataset(), **options).card
    card = replace(card, tile=96, tile_overlap=32)
    torch.manual_seed(0)
    model = Model(Predictor(card, build_network(card.architecture, len(card.classes)), tiny.CPU))
    (folder := tmp_path / "in").mkdir()
    small, large = [tiny.scene(n).image for n in range(6)], tiny.scene(0, (200, 200), 9).image
    for name, pixels in zip("abcdefg", [*small[:3], large, *small[3:]], strict=True):
        Image.fromarray(pixels).save(folder / f"{name}.png")
    (folder / "bad.png").write_bytes((folder / "b.png").read_bytes()[:60])
    tifffile.imwrite(folder / "c.tif", np.stack(small), imagej=True, metadata={"axes": "TYXS"})
    tifffile.imwrite(folder / "slide.tif", large, tile=(64, 64))
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 100**2)
    on_streams, on_tile = [], Predictor.on_tile
    monkeypatch.setattr(
        Predictor, "on_tile", lambda *a: on_streams.append(streams.is_on_stream()) or on_tile(*a)
    )

    def predicted(count):
        threads(count)
        out = maskwright.predict(model, folder, out=tmp_path / str(count), min_score=0.01)
        return json.loads((out / "predictions.json").read_bytes())

    in_turn, at_once = predicted(1), predicted(2)
    # All but the first of the small images, of the frames, and of the nine tiles of the other two.
    assert sum(on_streams) == 5 + 5 + 8 + 8
    assert at_once["images"] == in_turn["images"]
    assert len(in_turn["images"]) == 14

    def columns(document):
        return sorted((a["image_id"], a["score"]) for a in document["annotations"])

    assert len({image for image, _ in columns(in_turn)}) == 14
    np.testing.assert_allclose(columns(at_once), columns(in_turn), atol=1e-3)
