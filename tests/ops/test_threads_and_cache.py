import os
import subprocess
import sys

import pytest
import torch

from maskwright.ops.agreement import trials
from maskwright.ops.cpu import threads

CPU = torch.device("cpu")


@pytest.fixture(params=["pytorch's threads", "own pool"])
def threaded(request, monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1)
    if request.param == "own pool":
        monkeypatch.setattr(threads, "_openmp_parallel", lambda: None)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("name", trials())
def test_kernels_repeat_bit_for_bit_however_they_are_split(threaded, monkeypatch, name):
    trial = trials()[name]
    split = trial.run(CPU, torch.float32)
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1 << 60)
    assert all(map(torch.equal, split, trial.run(CPU, torch.float32)))


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_an_error_in_any_task_reaches_the_caller(threaded, error):
    def kernel(task, tasks):
        if task == tasks - 1:
            raise error

    with pytest.raises(error):
        threads.run(kernel, 100)


def python(script, **environment):
    command = [sys.executable, "-c", script]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_threads_work_in_forked_children_and_theirs():
    python("""
import os, signal, threading, torch
from maskwright.ops.cpu import threads
torch.set_num_threads(2)
for generation in range(3):
    both = threading.Barrier(2, timeout=60)
    threads.run(lambda task, tasks: both.wait(), 1 << 30)
    if os.fork():
        os._exit(bool(os.wait()[1]))
    signal.alarm(90)
""")


NMS = """
import logging, torch
from maskwright import ops
logging.basicConfig(level="INFO")
assert ops.nms(torch.tensor([[0.0, 0, 2, 2]] * 2), torch.tensor([0.0, 1]), 0.5).tolist() == [1]
"""


def test_compiling_is_announced_once_and_then_cached(tmp_path):
    runs = [python(NMS, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [log.count("Compiling operators") for log in runs] == [1, 0]


def test_kernels_compile_when_no_folder_is_writable():
    read_only = """
from numba.core import caching
def refuse(self):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
"""
    assert "Compiling operators" in python(read_only + NMS)
