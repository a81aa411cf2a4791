"""Several processes, on this machine's loopback."""

import os
import socket
import subprocess
import sys

import psutil
import pytest
import timm
import tiny
import torch
from safetensors.torch import load_file, save_file

import maskwright
from maskwright.training.distributed.launcher_link import LauncherLink
from maskwright.training.run.launch import _first_failure


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Half of the images are empty, so one process often has no object at all."""
    folder = tmp_path_factory.mktemp("data")
    tiny.write_coco(folder / "full", 4)
    tiny.write_coco(folder / "empty", 4, first_seed=10, count=0)
    return folder


def test_two_processes_give_the_gradient_of_one(data, tmp_path):
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), tmp_path / "w.safetensors")
    options = tiny.QUICK | {"backbone_weights": tmp_path / "w.safetensors", "val_fraction": 0.3}
    options |= {"steps": 2, "batch_size": 2, "lr": 1e-9}
    one = maskwright.train(data, out=tmp_path / "one", **options)
    two = maskwright.train(data, out=tmp_path / "two", devices=2, **options)
    # The optimiser's first moment is a weighted sum of the gradients.
    states = [load_file(run / "checkpoint.safetensors") for run in (one, two)]
    moments = [{k: v for k, v in state.items() if k.startswith("exp_avg/")} for state in states]
    assert any(moment.any() for moment in moments[0].values())
    torch.testing.assert_close(*moments, rtol=1e-3, atol=1e-6)
    for alone, together in zip(tiny.metrics(one), tiny.metrics(two), strict=True):
        key = "loss" if "loss" in alone else "val_box_ar"
        assert together[key] == pytest.approx(alone[key], rel=1e-4)


def test_two_nodes_train_and_when_one_dies_the_run_resumes(data, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    train = ["-m", "maskwright", "train", data, "--out", tmp_path, "--steps=9999"]
    train += tiny.flags(tiny.QUICK)
    nodes = [
        psutil.Popen([*torchrun, f"--node-rank={n}", *train], stderr=subprocess.PIPE, text=True)
        for n in range(2)
    ]
    try:
        tiny.wait_for_step(tmp_path, 3, nodes[0])
        nodes[1].children()[0].kill()
        _, said = nodes[0].communicate(timeout=120)
    finally:
        for node in nodes:
            node.terminate() if node.poll() is None else None
            node.communicate()
    assert "Process 0 of 2 lost touch with another" in said
    steps = tiny.steps_logged(tmp_path)[-1] + 2
    maskwright.train(data, out=tmp_path, resume=True, steps=steps)
    assert tiny.steps_logged(tmp_path) == list(range(1, steps + 1))


def test_a_request_to_stop_reaches_every_rank_and_a_killed_one_gets_the_blame(tmp_path):
    def ranks(*programs):
        return [subprocess.Popen([sys.executable, "-Sc", program]) for program in programs]

    link = LauncherLink(os.getpid(), tmp_path / "stop")
    assert _first_failure(ranks("pass", "pass"), lambda: False, link) is None
    assert not link.is_set()
    saving = f"import os\nwhile not os.path.exists({str(link.stop_file)!r}): pass\nos._exit(7)"
    waiting = ranks(saving, saving)
    assert _first_failure(waiting, lambda: True, link) is not None
    assert [rank.returncode for rank in waiting] == [7, 7]
    ended = ranks("raise SystemExit(1)", "import os; os.kill(os.getpid(), 9)")
    assert all(rank.wait() for rank in ended)
    assert _first_failure(ended, lambda: False, link) == (sys.platform != "win32")


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize("is_alive", [True, False], ids=["asked", "orphaned"])
def test_a_rank_saves_when_its_launcher_asks_or_has_died(data, tmp_path, monkeypatch, is_alive):
    with subprocess.Popen([sys.executable, "-Sc", "pass"]) as gone:
        link = LauncherLink(os.getpid() if is_alive else gone.pid, tmp_path / "stop")
    for name, value in link.variables().items():
        monkeypatch.setenv(name, value)
    stopped = f"Stopped after step {int(is_alive)} on request"
    with pytest.raises(maskwright.MaskwrightError, match=stopped), tiny.after_step(1, link.set):
        maskwright.train(data, out=tmp_path / "run", **tiny.QUICK | {"steps": 3})
    assert (tmp_path / "run" / "checkpoint.safetensors").exists()
