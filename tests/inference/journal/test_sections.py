"""The journal's files give back exactly what was kept, or else nothing."""

import os

import numpy as np
import pytest

from maskwright import Instances
from maskwright.core import events
from maskwright.core.labels.masks import Bitmap
from maskwright.inference.journal import fingerprints
from maskwright.inference.journal.packing import digest_of, packed, unpacked
from maskwright.inference.journal.sections import Run, Section, SectionMemo


def memo_in(file, tag="0" * 16, resumes=True):
    return SectionMemo(Section(file, Run(tag, resumes)), 0)


@pytest.mark.parametrize("shape", [(), (0, 4), (3, 5), (300, 400)])
@pytest.mark.parametrize("dtype", ["bool", ">u2", "int16", "float32"])
def test_arrays_come_back_exactly_and_can_be_written_to(shape, dtype):
    array = np.array(np.random.default_rng(0).random(shape) * 99).astype(dtype).T
    again = unpacked(packed(array))
    assert (again.dtype, again.shape, again.flags.writeable) == (array.dtype, array.shape, True)
    assert np.array_equal(again, array)


def test_objects_come_back_with_every_column():
    bitmap = Bitmap(np.eye(3, 5, dtype=bool), 2, 1)
    masks, points = [bitmap, bitmap.run_lengths(9, 9), None], np.full((3, 2, 3), 1 / 3)
    found = Instances(np.eye(3, 4) / 7, [2, 0, 1], masks=masks, scores=[0.3] * 3, keypoints=points)
    again = unpacked(packed(found))
    for name in ("boxes", "labels", "scores", "keypoints", "kinds"):
        np.testing.assert_array_equal(getattr(again, name), getattr(found, name), strict=True)
    assert again.masks[2] is None
    for mask in again.masks[:2]:
        assert np.array_equal(mask.bitmap().trimmed().pixels, np.eye(3))
        assert mask.bitmap().box[:2] == (2, 1)


def test_equal_numbers_are_one_key():
    assert digest_of((1, np.float32(0.5))) == digest_of([1.0, 0.5]) != digest_of((1, 0.51))


def test_a_section_cut_off_anywhere_keeps_its_whole_records_and_takes_more(tmp_path):
    file, ends = tmp_path / "section", []
    for number in range(3):
        memo_in(file).keep(number, f"value {number}")
        ends.append(file.stat().st_size)
    whole = file.read_bytes()
    for length in range(len(whole)):
        for tail in (b"", bytes(40)):  # A power cut can leave zeros.
            file.write_bytes(whole[:length] + tail)
            memo_in(file).keep(3, "value 3")
            wanted = [f"value {n}" if end <= length else None for n, end in enumerate([*ends, 0])]
            assert [memo_in(file).recall(n, str) for n in range(4)] == wanted


def test_a_run_that_does_not_resume_sees_only_its_own_records(tmp_path):
    memo_in(file := tmp_path / "section").keep("key", "old")
    assert memo_in(file, "1" * 16).recall("key", str) == "old"
    assert memo_in(file, "1" * 16, False).get("key", str, lambda: "new") == "new"
    assert memo_in(file, "1" * 16, False).recall("key", str) == "new"


@pytest.mark.parametrize("is_large", [False, True])
def test_a_file_is_known_again_elsewhere_and_not_once_it_has_changed(
    is_large, tmp_path, monkeypatch
):
    if is_large:
        monkeypatch.setattr(fingerprints, "_HASHED_WHOLE_UP_TO", 100)
    (file := tmp_path / "x.tif").write_bytes(bytes(50_000))
    before, time = fingerprints.input_fingerprint(file), file.stat().st_mtime_ns
    (tmp_path / "moved").mkdir()
    file = file.rename(tmp_path / "moved/x.tif")
    assert fingerprints.input_fingerprint(file) == before
    file.write_bytes(bytes(49_999) + b"\1")
    os.utime(file, ns=(time, time))
    assert fingerprints.input_fingerprint(file) != before


def test_the_time_left_forgets_a_quick_start(monkeypatch):
    clock, seen = [0.0], []
    monkeypatch.setattr(events.time, "monotonic", lambda: clock[0])
    with events.listening(seen.append):
        for number in events.track(range(1000), "Predicting", 1000):
            clock[0] += 0.01 if number < 900 else 2
    assert seen[0].seconds_left is None
    assert seen[920].seconds_left == pytest.approx(160)
