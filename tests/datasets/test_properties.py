"""Round trips through every writer, and damage to every kind of annotation file."""

import json
import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from maskwright import Instances, Sample, check, convert, read_dataset
from maskwright.core.labels.instances import NO_CLASS, Kind
from maskwright.core.labels.masks import Bitmap, Polygons, as_run_lengths
from maskwright.datasets.formats.challenges.coco_writer import CocoWriter
from maskwright.datasets.records.contours import outlines
from maskwright.datasets.records.findings import Outcome
from maskwright.datasets.records.geometry import clipped

from . import scenes as s
from .layouts import every_format, save

CLASSES = ("no", "1", "<b>a & b</b>", "细胞", "x: [y], #z")
SIZE = (61, 47)
CELLS = [(x, y) for x in (0, 20, 40) for y in (0, 23)]
bitmaps = arrays(bool, st.tuples(st.integers(2, 12), st.integers(2, 12)), fill=st.nothing())


@st.composite
def objects(draw, with_masks, kinds):
    """Objects that don't overlap, with holes and loose parts."""
    rows = []
    for x, y in draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4, unique=True)):
        pixels = draw(bitmaps)
        pixels[0, 0] = pixels[-1, -1] = True
        mask, kind = Bitmap(pixels, x, y), draw(st.sampled_from(kinds)) if rows else Kind.NORMAL
        label = NO_CLASS if kind == Kind.DONT_CARE else draw(st.integers(0, len(CLASSES) - 1))
        box = np.add(mask.box, 0 if with_masks else draw(st.sampled_from([0, 0.25, 0.37])))
        rows.append((box, label, mask, kind))
    boxes, labels, masks, kinds = zip(*rows, strict=True)
    return Instances(boxes, labels, masks=masks if with_masks else None, kinds=kinds)


def described(instances, classes):
    masks = instances.masks or [None] * len(instances)
    return sorted(
        (
            box.astype(float).round(2).tolist(),
            None if label == NO_CLASS else classes[label],
            int(kind),
            mask and as_run_lengths(mask, *SIZE[::-1]).counts.tolist(),
        )
        for box, label, kind, mask in zip(
            instances.boxes, instances.labels, instances.kinds, masks, strict=True
        )
    )


HELD_KINDS = {
    "coco": list(Kind),
    "labelme": list(Kind),
    "voc": [Kind.NORMAL, Kind.DIFFICULT],
    "yolo": [Kind.NORMAL],
}


@pytest.mark.parametrize("to", HELD_KINDS)
@pytest.mark.parametrize("with_masks", [False, True])
@settings(max_examples=12)
@given(data=st.data())
def test_what_is_written_reads_back_the_same(to, with_masks, data):
    truth = {split: data.draw(objects(with_masks, HELD_KINDS[to])) for split in ("train", "val")}
    with tempfile.TemporaryDirectory() as work:
        source, out = Path(work, "source"), Path(work, "out")
        for split, instances in truth.items():
            s.write_images(source / split, [s.Scene("same name.png", [], *SIZE)])
            with CocoWriter(source / split / "a.json", CLASSES, (7, 0, 3, 90, 4)) as writer:
                writer.add("same name.png", SIZE, instances)
        convert(source, to=to, out=out)
        dataset = read_dataset(out)
    assert dataset.splits == tuple(truth)
    for split, instances in truth.items():
        (sample,) = dataset.split(split)
        assert described(sample.instances, dataset.classes) == described(instances, CLASSES)


@given(bitmaps)
def test_traced_outlines_fill_the_same_pixels(pixels):
    bitmap = Bitmap(pixels, 3, 5).trimmed()
    if rings := outlines(bitmap):
        filled = Polygons(tuple(rings)).bitmap()
        assert filled.box == bitmap.box
        assert (filled.pixels == bitmap.pixels).all()
    assert bool(rings) == pixels.any()


@given(arrays(np.float32, (5, 2), elements=st.integers(-60, 160), fill=st.nothing()))
def test_clipping_keeps_the_part_inside(ring):
    part = clipped(Polygons((ring,)), 100, 80)
    want = Polygons((ring + 100,)).bitmap().within(100, 100, 200, 180).area
    assert (part.bitmap().area if part else 0) == pytest.approx(want, rel=0.02, abs=30)


ODD_VALUES = [None, True, "", "x", "\0/..", -1, 0, 1e30, 10**30, float("nan"), [], [[]], {}, [1, 2]]
ODD_WORDS = [b"", b"nan", b"-1", b"1e39", b"<", b'"', b"\xff", b"\0", b"\n", b"[", b" 7 ", b"&a;"]


def damaged(file, chance):
    content = file.read_bytes()
    if file.suffix == ".json" and chance.random() < 0.8:
        holder, key = (document := [json.loads(content)]), 0
        while isinstance(inner := holder[key], dict | list) and inner and chance.random() < 0.9:
            keys = list(inner) if isinstance(inner, dict) else range(len(inner))
            holder, key = inner, chance.choice(keys)
        if holder is not document and chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = chance.choice(ODD_VALUES)
        return json.dumps(document[0]).encode()
    start = chance.randrange(len(content))
    end = start + chance.choice([0, 1, 2, 5, len(content)])
    return content[:start] + chance.choice(ODD_WORDS) + content[end:]


@every_format
def test_damage_gives_findings_and_sound_samples(format, tmp_path, rounds=60):
    save(format, tmp_path, s.scenes_of("a.jpg", "b.jpg", "c.jpg", shape="ell"))
    files = sorted(file for file in tmp_path.rglob("*.*") if file.suffix != ".jpg")
    chance = random.Random(format)
    for _ in range(rounds):
        file = chance.choice(files)
        whole = file.read_bytes()
        file.write_bytes(damaged(file, chance))
        inspection = check(tmp_path)
        json.dumps(inspection.to_json())
        for sample in inspection.dataset or ():
            assert_sound(sample, len(inspection.dataset.classes))
        if inspection.dataset is None or len(inspection.dataset) < 3:
            assert any(f.problem.outcome is not Outcome.NOTE for f in inspection.findings), (
                file.read_bytes()
            )
        file.write_bytes(whole)


def assert_sound(sample: Sample, class_count):
    boxes, labels = sample.instances.boxes, sample.instances.labels
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert (boxes[:, 2:] <= sample.size).all()
    assert ((labels >= NO_CLASS) & (labels < class_count)).all()
    for mask in filter(None, sample.instances.masks or ()):
        assert (np.array(mask.bitmap().box[2:]) <= sample.size).all()
