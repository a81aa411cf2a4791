"""Related images stay on one side of a run's split, and unrelated ones are not taken for such."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import related
from related import CHANGES, film, picture, unrelated, write

import maskwright
from maskwright.core.images import tiff
from maskwright.core.options.train_options import TrainOptions
from maskwright.datasets import Dataset
from maskwright.training.run.split import new_split

SEEDS = range(4)


def sides(data, **options):
    """The names on each side, from the file's own on."""
    dataset = data if isinstance(data, Dataset) else maskwright.read_dataset(data)
    split = new_split(dataset, TrainOptions(**options), None)
    parts = split.training, split.validating
    return [[re.sub(r".*images/", "", name) for name in part.names] for part in parts]


def subjects(names):
    return {re.split(r"[-_./]", name)[0] for name in names}


def numbers(names):
    return [int(re.findall(r"\d+", name)[-1]) for name in names]


def assert_apart(data, **options):
    dataset = maskwright.read_dataset(data)
    for seed in SEEDS:
        training, held = sides(dataset, seed=seed, **options)
        assert held and len(training) + len(held) == len(dataset) <= 2 * len(training)
        assert not subjects(training) & subjects(held)


@pytest.mark.parametrize("stacks", [2, 7])
def test_the_planes_of_a_stack_stay_together(tmp_path, stacks):
    assert_apart(write(tmp_path, {f"s{n}": [*film(n, 5)] for n in range(stacks)}))


def test_a_blank_plane_does_not_tie_stacks_together(tmp_path):
    blank = (np.zeros((64, 64), np.uint8),) * 2
    assert_apart(write(tmp_path, {f"s{n}": [*film(n, 4), blank] for n in range(5)}))


@pytest.mark.parametrize("names", [["well1", "well2", "well3", "well4"], [*"abcd"]])
@pytest.mark.parametrize("speed", [0, 0.6])
def test_the_frames_of_a_film_stay_together(tmp_path, names, speed):
    films = {name: film(seed, 16, speed) for seed, name in enumerate(names)}
    frames = {f"{name}_t{n}": frame for name in names for n, frame in enumerate(films[name])}
    assert_apart(write(tmp_path, frames))


def test_films_that_are_numbered_straight_through_are_told_apart(tmp_path):
    frames = (frame for seed in range(5) for frame in film(seed, 10))
    training, held = sides(write(tmp_path, {f"img{n}": frame for n, frame in enumerate(frames)}))
    assert len({n // 10 for n in numbers(held)}) == 1 and (len(training), len(held)) == (40, 10)


@pytest.mark.parametrize("as_stack", [True, False])
def test_a_single_film_gives_a_block_with_a_gap(tmp_path, as_stack):
    frames = [*film(0, 30)]
    pictures = {"film": frames} if as_stack else {f"t{n}": each for n, each in enumerate(frames)}
    training, held = map(numbers, sides(write(tmp_path, pictures)))
    assert (sorted(training), sorted(held)) == ([*range(24)], [27, 28, 29])


def test_one_stray_image_is_not_all_that_judges_a_long_stack(tmp_path):
    training, held = sides(write(tmp_path, {"film": [*film(0, 40)]} | unrelated(1)))
    assert len(held) == 4 and len(training) >= 32


def test_a_few_frames_all_give_the_same_strip(tmp_path):
    data = maskwright.read_dataset(write(tmp_path, {"film": [*film(0, 4)]}))
    parts = new_split(data, TrainOptions(), None).parts
    assert len(parts) == 4 and len({*parts.values()}) == 1


@pytest.mark.parametrize("change", CHANGES)
def test_near_copies_stay_together(tmp_path, change):
    pictures = {name * 2: picture(seed) for seed, name in enumerate("abcdefghijkl")}
    copies = {f"{name}-copy": CHANGES[change](*each) for name, each in pictures.items()}
    assert_apart(write(tmp_path, pictures | copies), val_fraction=0.25)


def test_roboflows_copies_stay_together_however_they_were_changed(tmp_path):
    names = [f"{name}_jpg.rf.{n:032x}" for name in "abcdefgh" for n in (10, 200, 3000)]
    assert_apart(write(tmp_path, {name: picture(seed) for seed, name in enumerate(names)}))


def test_the_split_does_not_depend_on_the_order_of_the_images():
    dataset = Dataset.from_samples(maskwright.Sample(*picture(seed)) for seed in range(20))
    assert {*sides(dataset)[1]} == {*sides(dataset[::-1])[1]}


def parts_under_a_fixed_camera(products):
    """Each has a defect of its own on the same ground."""
    rng = np.random.default_rng(0)
    for number in range(40):
        pixels = picture(number * products // 40)[0] + rng.integers(0, 20, (64, 64), np.uint8)
        ids, (x, y) = np.zeros_like(pixels), rng.integers(0, 58, 2)
        ids[y : y + 5, x : x + 5] = 1
        yield maskwright.Sample(np.where(ids, 0, pixels).astype(np.uint8), ids)


@pytest.mark.parametrize("products", [0, 1, 2])
def test_numbered_pictures_that_are_no_film_are_drawn_one_by_one(products):
    photos = (maskwright.Sample(*picture(seed)) for seed in range(40))
    samples = parts_under_a_fixed_camera(products) if products else photos
    training, held = map(numbers, sides(Dataset.from_samples(samples)))
    assert (len(training), len(held)) == (36, 4) and max(held) - min(held) > 4


@pytest.mark.parametrize("slides", [1, 3])
def test_the_windows_of_a_slide_stay_together_or_give_a_block(tmp_path, monkeypatch, slides):
    monkeypatch.setattr(tiff, "SLIDE_PIXELS", 1000)
    for name in "abc"[:slides]:
        related.write_slide(tmp_path, name, [(x, 100) for x in range(10, 6100, 50)])
    dataset = maskwright.read_dataset(tmp_path)
    for seed in SEEDS:
        split = new_split(dataset, TrainOptions(seed=seed), None)
        training, held = (
            [(sample.image.path, sample.image.window) for sample in side]
            for side in (split.training, split.validating)
        )
        assert held and len(training) >= 4 * slides
        for file, (left, _, right, _) in held:
            same = [window for other, window in training if other == file]
            assert bool(same) == (slides == 1)
            assert all(x1 <= left or x0 >= right for x0, _, x1, _ in same)


@pytest.mark.parametrize("rule", ["prefix", r"mouse\d"])
def test_group_by_goes_by_the_name_of_a_planes_stack(tmp_path, rule):
    names = [f"mouse{n}_{side}" for n in range(4) for side in ("left", "right")]
    stacks = {name: [*film(seed, 3)] for seed, name in enumerate(names)}
    assert_apart(write(tmp_path, stacks), group_by=rule)


@pytest.mark.parametrize("own", [True, False])
def test_a_given_split_loses_the_copies_that_tie_its_sides(tmp_path, own):
    held = {name: picture(seed) for seed, name in enumerate("abcd")}
    copies = {"a-copy": CHANGES["reencoded"](*held["a"]), "b-same": held["b"]}
    train, val = write(tmp_path / "train", unrelated(16) | copies), write(tmp_path / "val", held)
    training, validating = sides(tmp_path) if own else sides(train, val=str(val))
    assert (subjects(training), subjects(validating)) == ({*unrelated(16)}, {*held})


def test_validation_gives_way_where_training_would_lose_more(tmp_path):
    frames = [*film(0, 12)]
    train = write(tmp_path / "train", {f"t{n}": frames[n] for n in range(10)})
    write(tmp_path / "val", {f"t{n}": frames[n] for n in (10, 11)} | unrelated(3))
    training, held = sides(train.parent)
    assert (len(training), subjects(held)) == (10, {*unrelated(3)})


@pytest.mark.parametrize(("every", "expected"), [(3, [28, 29]), (None, [*range(24, 30)])])
def test_a_given_split_of_one_film_gets_a_gap_or_is_replaced(tmp_path, every, expected):
    for n, frame in enumerate(film(0, 30)):
        is_held = n % every == 0 if every else n >= 24
        write(tmp_path / ("val" if is_held else "train"), {f"t{n}": frame})
    training, held = map(numbers, sides(tmp_path))
    assert sorted(held) == expected and min(held) - max(training) > 2 and len(training) >= 16


def test_samples_are_grouped_by_the_origin_that_they_state():
    samples = [maskwright.Sample(*picture(seed)) for seed in range(20)]
    samples = [
        replace(sample, origin=replace(sample.origin, file=Path(f"{n // 4}.nd2"), plane=n % 4))
        for n, sample in enumerate(samples)
    ]
    held = numbers(sides(Dataset.from_samples(samples))[1])
    assert len(held) == 4 and len({n // 4 for n in held}) == 1


def test_the_only_stack_with_its_lighting_is_trained_on(tmp_path):
    dusk = [(pixels // 3, ids) for pixels, ids in film(0, 6)]
    data = write(tmp_path, {"dusk": dusk, "day": [*film(1, 30)], "noon": [*film(2, 12)]})
    training, held = sides(data)
    assert (subjects(training), subjects(held)) == ({"dusk", "day", "noon"}, {"day"})
