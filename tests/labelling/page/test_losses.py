"""Nothing that was shown as saved is lost, and the page says when it can't save."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from labelling.driving import Server, running, stored, until, write_scenes

from maskwright.core.errors import MaskwrightError


@pytest.fixture
def folders(tmp_path):
    write_scenes(tmp_path / "images")
    return tmp_path / "images", tmp_path / "project"


@contextmanager
def command(images, project, port=0):
    """In a process of its own, offline, and with no SAM in its cache."""
    words = ["label", images, "--out", project, "--port", str(port), "--no-browser"]
    with subprocess.Popen(
        [sys.executable, "-m", "maskwright", *words],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"HF_HUB_CACHE": str(project.parent / "no-weights")},
    ) as process:
        try:
            yield Server(process.stdout.readline().strip()), psutil.Process(process.pid)
        finally:
            process.kill()


def corners(project):
    return sorted(item.mask.box[:2] for item in stored(project, "0.png").objects)


def test_two_tabs_a_reload_and_new_images(folders, visit):
    images, project = folders
    originals = {file: file.read_bytes() for file in images.iterdir()}
    with running(images, project) as server:
        first, second = visit(server, welcomed=True), visit(server, welcomed=True)
        # The second tab hears nothing of the first one's change before it makes its own.
        second.page.route("**/api/status*", lambda route: route.abort())
        first.rectangle(4.2, 4.2, 14, 14)
        first.saved()
        second.rectangle(30.2, 30.2, 50, 50)
        second.saved()
        assert corners(project) == [(4, 4), (30, 30)]
        second.page.unroute("**/api/status*")
        for hands in (first, second):
            hands.reads("#finishing", "2 objects")
        first.press("Control+z")
        second.reads("#finishing", "1 object")
        second.page.reload()
        second.reads("#finishing", "1 object")
        assert corners(project) == [(30, 30)]

        with pytest.raises(MaskwrightError, match="open in another"), running(images, project):
            pass
        assert {file: file.read_bytes() for file in images.iterdir()} == originals
        shutil.copy(images / "0.png", images / "&lt;new&gt; #1 %41.png")
        second.reads("#images", "&lt;new&gt; #1 %41.png")


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_a_full_disk_and_a_killed_server(folders, visit):
    images, project = folders
    with command(images, project) as (server, process):
        hands = visit(server, welcomed=True)
        hands.rectangle(2.2, 4.2, 10, 14)
        hands.saved()

        usual = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (100, usual[1]))
        hands.rectangle(12.2, 4.2, 20, 14)
        hands.reads("#alarm", "Can't save")
        hands.reads("#saving", "Not saved")
        assert corners(project) == [(2, 4)]
        process.rlimit(psutil.RLIMIT_FSIZE, usual)
        hands.saved()
        assert corners(project) == [(2, 4), (12, 4)]

        hands.press("s")
        hands.reads("#hint", "SAM isn't available")
        process.kill()
        process.wait()
        hands.reads("#alarm", "isn't answering")
        hands.settled()
        hands.rectangle(22.2, 4.2, 30, 14)
        hands.reads("#saving", "Not saved")
        assert corners(project) == [(2, 4), (12, 4)]

    with running(images, project, port=server.parts.port) as again:
        hands.reads("#alarm", "Open the whole address")
        visit(again).reads("#finishing", "3 objects")
        until(lambda: corners(project) == [(2, 4), (12, 4), (22, 4)])
        hands.saved()  # The old page has let go of its change, and won't send it a second time.
