"""The dataset type, splits, the cache, and findings about a dataset as a whole."""

import logging
import pickle
import tomllib
from dataclasses import asdict

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from maskwright import Instances, MaskwrightError, Sample, check, read_dataset
from maskwright.core import images
from maskwright.core.options.read_options import ReadOptions
from maskwright.datasets import Dataset, read_checked
from maskwright.datasets.files import cache
from maskwright.datasets.formats.masks import mask_images
from maskwright.datasets.splitting.hold_out import choose_sides
from maskwright.datasets.splitting.relations import Relations

from .. import scenes as s
from ..layouts import every_format, found, save


def hold_out(dataset, fraction, seed, groups=None, **earlier):
    relations = Relations.of(dataset, groups)
    sides = choose_sides(dataset, relations, fraction, seed, named=groups is not None, **earlier)
    return dataset.select(sides.training), dataset.select(sides.validation)


def dataset_of(labels_by_image, classes="abcd"):
    samples = [
        Sample(
            np.full((8, 40), number, np.uint16),
            Instances([(4 * at, 0, 4 * at + 3, 5) for at in range(len(labels))], labels),
        )
        for number, labels in enumerate(labels_by_image)
    ]
    return Dataset.from_samples(samples, list(classes))


def test_select_and_with_classes():
    dataset = dataset_of([[0, 1], [], [2, -1, 0]])
    picked = pickle.loads(pickle.dumps(dataset.select([2, 1, 2])))
    assert picked.offsets.tolist() == [0, 3, 3, 6]
    assert picked[-1].instances.labels.tolist() == [2, -1, 0]
    assert len(dataset.select([])) == 0
    renumbered = picked.with_classes(["c", "new"])
    assert renumbered.classes == ("c", "new", "a", "b", "d")
    assert renumbered.class_ids == (3, 5, 1, 2, 4)
    assert renumbered[0].instances.labels.tolist() == [0, -1, 2]
    with pytest.raises(MaskwrightError, match="no val split"):
        dataset.split("val")


def test_samples_in_memory_are_checked_like_files():
    mask = np.zeros((20, 30), bool)
    mask[2:9, 3:8] = True
    objects = Instances([(8, 9, 3, 2), (25, 5, 40, 9), (1, 1, 1, 9)], masks=[mask, None, None])
    dataset = Dataset.from_samples([Sample(np.zeros((20, 30, 3), np.uint8), objects)])
    assert (dataset.classes, dataset.task) == (("object",), "masks")
    assert dataset.boxes.tolist() == [[3, 2, 8, 9], [25, 5, 30, 9]]
    assert dataset[0].instances.masks[0].area == 35
    with pytest.raises(MaskwrightError, match="sample 1 has label 4"):
        dataset_of([[0], [4]])


def test_label_maps_in_memory():
    labels = np.array([[0, 2], [-1, 2]])
    dataset = Dataset.from_samples([Sample(np.zeros((2, 2)), label_map=labels)], ["a", "b", "c"])
    assert dataset.class_pixels().tolist() == [[1, 0, 2]]
    assert np.array_equal(dataset[0].read_label_map(), labels)


@given(
    st.lists(st.lists(st.integers(0, 3), max_size=3), max_size=25),
    st.floats(0, 0.9),
    st.integers(0, 9),
)
def test_hold_out_partitions_and_keeps_every_class(labels, fraction, seed):
    dataset = dataset_of([[0], *labels])
    training, held = hold_out(dataset, fraction, seed)
    assert sorted([*training.names, *held.names]) == sorted(dataset.names)
    assert ((training.class_counts() > 0) == (dataset.class_counts() > 0)).all()
    assert len(held) <= max(round(fraction * len(dataset)), len(dataset) / 4)
    assert hold_out(dataset, fraction, seed)[1].names.tolist() == held.names.tolist()


def test_hold_out_is_stratified_and_keeps_copies_together():
    dataset = dataset_of([[0]] * 80 + [[0, 1]] * 10 + [[]] * 10)
    for seed in range(5):
        _, held = hold_out(dataset, 0.2, seed)
        assert (len(held), held.class_counts()[:2].tolist()) == (20, [18, 2])
        training, held = hold_out(dataset.select([*range(100)] * 2), 0.2, seed)
        assert len(held) == 40
        assert not {*training.names} & {*held.names}


@every_format
def test_a_second_check_decodes_only_what_changed(format, tmp_path, monkeypatch):
    save(format, tmp_path, s.scenes_of("a.jpg", "b.jpg"))
    first = check(tmp_path).to_json()
    decoded = []
    for module, name in ((images, "glance"), (mask_images, "_read")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real: decoded.append(a) or real(*a))
    assert check(tmp_path).to_json() == first
    assert not decoded
    file = next(tmp_path.rglob("b.jpg"))
    file.write_bytes(file.read_bytes()[:-700])
    assert found(check(tmp_path), "damaged_image")
    assert len(decoded) == 1


def test_a_broken_or_unwritable_cache_is_harmless(tmp_path, cache_folder, monkeypatch):
    save("instance-png", tmp_path, s.scenes_of("a.jpg", "b.jpg"))
    first = check(tmp_path).to_json()
    for file in cache_folder.rglob("*.json"):
        file.write_bytes(file.read_bytes()[:30])
    assert check(tmp_path).to_json() == first
    monkeypatch.setattr(cache, "user_cache_path", lambda _: file)
    assert check(tmp_path).to_json() == first


def test_decoding_stops_at_its_budget_and_says_so(tmp_path, caplog):
    save("voc", tmp_path, s.scenes_of("a.jpg", "b.jpg"))
    with caplog.at_level(logging.INFO):
        dataset = read_checked([tmp_path], ReadOptions(), decode_seconds=0)
    assert "0 of 2 were decoded" in caplog.text
    assert dataset.sizes.tolist() == [[64, 48]] * 2
    assert np.array_equal(dataset.fingerprints, read_dataset(tmp_path).fingerprints)


@pytest.mark.parametrize("name", ["L.png", "LA.png", "P.png", "I;16.png", "L.jpg", "CMYK.jpg"])
@pytest.mark.parametrize("orientation", [None, 6])
def test_sizes_from_headers_are_those_of_the_pixels(name, orientation, tmp_path):
    save("yolo", tmp_path, s.scenes_of("a.png"))
    exif = Image.Exif()
    exif.update({s.EXIF_ORIENTATION: orientation} if orientation else {})
    picture = Image.new(name.partition(".")[0], (300, 20))
    picture.save(tmp_path / "images/train" / name, progressive=True, exif=exif or b"")
    dataset = read_checked([tmp_path], ReadOptions(), decode_seconds=0)
    assert dataset[1].size == ((20, 300) if orientation else (300, 20))
    assert dataset[1].read_image().shape == (*dataset[1].size[::-1], dataset.channel_counts[1])


def test_leaks_rare_classes_and_classes_missing_from_a_split(tmp_path):
    train = s.scenes_of("a.png", "b.png", "c.png")
    train.append(s.Scene("d.png", [s.Thing("bolt", (6 * x, 0, 6 * x + 4, 9)) for x in range(9)]))
    new = s.Scene("new.png", [s.Thing("nut", (5, 5, 30, 30))])
    save("voc", tmp_path / "train", train)
    again = [s.Scene("copy.png", train[0].things), s.Scene("resaved.jpg", train[1].things)]
    save("voc", tmp_path / "val", [*again, new])
    Image.open(tmp_path / "train/JPEGImages/b.png").save(tmp_path / "val/JPEGImages/resaved.jpg")
    inspection = check(tmp_path)
    copy, resaved = found(inspection, "leaked_image")
    assert "copy.png" in copy and "a.png" in copy
    assert "resaved.jpg" in resaved and "b.png" in resaved
    assert found(inspection, "not_in_training") == ["train has no nut"]
    assert "new.png: nut has 1 object" in found(inspection, "rare_class")[0]


def test_options_are_tidied_and_survive_toml():
    options = ReadOptions(classes="a, b", class_map={"x,y": "a", "z": None}, channels="2,0")
    assert (options.classes, options.channel_numbers) == (["a", "b"], (2, 0))
    assert options.renamings == {"x,y": "a", "z": ""}
    given = {name: value for name, value in asdict(options).items() if value is not None}
    assert ReadOptions(**tomllib.loads(tomli_w.dumps(given))) == options
    for wrong in ({"format": "ilastik"}, {"class_map": "a"}, {"channels": "red"}):
        with pytest.raises(MaskwrightError, match="--"):
            ReadOptions(**wrong)
