"""Replacing a file that another program, such as a virus scanner, is reading."""

import errno
import threading
from pathlib import Path

import pytest

from maskwright.core import files


def replace_with(path, content):
    with files.replacing(path) as scratch:
        scratch.write_bytes(content)


def test_a_file_is_replaced_though_it_is_open_for_a_moment(tmp_path):
    (path := tmp_path / "model").write_bytes(b"old")
    with path.open("rb") as reader:
        threading.Timer(0.1, reader.close).start()
        replace_with(path, b"new")
    assert path.read_bytes() == b"new"


@pytest.mark.parametrize(("winerror", "waits"), [(5, True), (32, True), (None, False)])
def test_only_a_file_held_open_is_waited_for(tmp_path, monkeypatch, winerror, waits):
    def refuse(*_):
        error = PermissionError(errno.EACCES, "Access is denied")
        error.winerror = winerror
        raise error

    (path := tmp_path / "model").write_bytes(b"old")
    pauses = []
    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(files.time, "sleep", pauses.append)
    with pytest.raises(PermissionError):
        replace_with(path, b"new")
    assert 5 < sum(pauses) < 10 if waits else not pauses
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
