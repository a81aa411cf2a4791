"""Every verb on a device other than the CPU: on a stand-in, and on a GPU where there is one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
WITH_GPU_TESTS = [
    "ops/test_mixed_precision.py",
    "ops/test_triton.py",
    "training/engine/test_static_steps.py",
]


def assert_pass(*arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "devices/verb_cases.py", *arguments]
    env = os.environ | variables
    result = subprocess.run(command, cwd=TESTS, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_verb_runs_on_the_stand_in():
    assert_pass(MASKWRIGHT_TEST_GPU="")


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA GPU")
def test_every_verb_and_kernel_runs_on_the_gpu():
    gpus = os.environ.get("MASKWRIGHT_HIDDEN_GPUS", "0")
    chosen = *WITH_GPU_TESTS, "-k", "verb_cases or gpu"
    assert_pass(*chosen, MASKWRIGHT_TEST_GPU="1", CUDA_VISIBLE_DEVICES=gpus)
