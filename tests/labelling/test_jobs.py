"""What lies behind a click and a suggestion."""

import numpy as np
import pytest
import tifffile
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from labelling.driving import running, until
from tiny_sam import tiny_sam

from maskwright.core.labels.masks import Bitmap
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset
from maskwright.datasets.formats.project.stored import key_of
from maskwright.labelling.jobs.outlining.embeddings import EmbeddingCache, EmbeddingKey
from maskwright.labelling.jobs.outlining.prompt import Prompt, postprocess
from maskwright.labelling.jobs.outlining.windows import side_of, window_for
from maskwright.labelling.jobs.suggesting import most_informative
from maskwright.labelling.jobs.trainer import _is_no_worse, _preset_after_fast
from maskwright.models.prompted import Outlines, Sam

SPAN = st.lists(st.integers(0, 9000), min_size=2, max_size=2, unique=True).map(sorted)


@given(SPAN, SPAN, st.integers(0, 50_000), st.integers(0, 50_000))
def test_sam_sees_all_of_the_view_and_not_much_more(across, down, right, below):
    view, size = (across[0], down[0], across[1], down[1]), (across[1] + right, down[1] + below)
    window = window_for(view, size)
    assert np.less_equal([0, 0, *view[2:]], window).all()
    assert np.less_equal(window, [*view[:2], *size]).all()
    assert side_of(window) <= max(2.5 * side_of(view), 384)


def test_embeddings_outlast_the_server_within_their_bound(tmp_path):
    embedding = tiny_sam().encode(np.zeros((8, 8, 3), np.uint8), 64)
    cache = EmbeddingCache(tmp_path, 3 * len(embedding.to_bytes()))
    for number in range(5):
        cache.put(EmbeddingKey("s", (number, 0, 8, 8)), embedding)
    again = EmbeddingCache(tmp_path)
    sound, damaged, _ = (EmbeddingKey("s", window) for window in again.windows("s"))
    next(tmp_path.glob(f"s_{damaged.window[0]}_*")).write_bytes(b"cut short")
    assert again.get(sound).cells.shape == embedding.cells.shape
    assert again.get(damaged) is None and len(again.windows("s")) == 2


@pytest.mark.parametrize(("box", "area"), [(None, 400), ((0, 0, 60, 20), 600)])
def test_an_outline_loses_specks_and_pinholes(box, area):
    pixels = np.zeros((20, 60), bool)
    pixels[:, :20] = pixels[:, 30:40] = pixels[0, 59] = True
    pixels[5, 5] = False
    prompt = Prompt((0, 0, 60, 20), None, ((110.5, 10.5),), (1,), box)
    assert postprocess(Bitmap(pixels, 100, 0), prompt).area == area


def test_the_suggestion_is_both_doubtful_and_new():
    seen, unlike = np.zeros(2), np.ones(2)
    candidates = {"sure": (0.1, unlike), "known": (0.9, seen), "both": (0.9, unlike)}
    assert most_informative(candidates, [seen]) == "both"


@pytest.mark.parametrize(
    ("minutes", "label_map", "preset"),
    [(1, False, "fast"), (3, False, "accurate"), (3, True, "fast")],
)
def test_a_long_round_makes_a_detector_accurate(minutes, label_map, preset):
    samples = [tiny.scene(seed, label_map=label_map) for seed in range(3)]
    dataset = Dataset.from_samples(samples, ["a", "b", "c"])
    assert _preset_after_fast(dataset, TrainOptions(minutes=minutes)) == preset


@pytest.mark.parametrize(
    ("ap", "ap50", "drew_the_labels", "kept"),
    [(61, 70, False, True), (59, 90, False, False), (59, 90, True, True), (59, 70, True, False)],
)
def test_a_model_cannot_stay_in_use_by_matching_its_own_outlines(ap, ap50, drew_the_labels, kept):
    new, old = {"mask_ap": ap, "mask_ap50": ap50}, {"mask_ap": 60, "mask_ap50": 80}
    assert _is_no_worse(new, old, "mask_ap", drew_the_labels) == kept


def test_on_a_slide_the_zoomed_view_is_encoded_and_masks_are_in_its_pixels(tmp_path, monkeypatch):
    def everything(sam, embedding, **prompt):
        return Outlines(torch.ones(1, 16, 16), torch.ones(1), embedding.window)

    monkeypatch.setattr(Sam, "prompt", everything)
    (tmp_path / "images").mkdir()
    with tifffile.TiffWriter(tmp_path / "images" / "slide.tif") as file:
        for side in (16384, 1024):
            tiles = (np.full((1024, 1024), 200, np.uint8) for _ in range((side // 1024) ** 2))
            layout = {"shape": (side, side), "dtype": np.uint8, "tile": (1024, 1024)}
            file.write(tiles, **layout, compression="zstd", subfiletype=int(side == 1024))
    with running(tmp_path / "images", tmp_path / "project") as server:
        path = f"images/{key_of('slide.tif')}"
        assert server.request(f"api/{path}/tile?level=0&column=31&row=31").status == 200
        prompt = {"view": [9000, 12000, 9400, 12300], "box": [9100, 12100, 9200, 12200]}
        box = until(lambda: server.ask(f"{path}/outline", prompt)["mask"])["box"]
    assert box == [8960, 11904, 9472, 12416]
