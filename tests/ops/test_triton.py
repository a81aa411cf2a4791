"""The Triton kernels: opt-in, right under the interpreter, and compiled for absent GPUs."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from maskwright import ops
from maskwright.ops import backends

CUDA = torch.device("cuda")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")


@pytest.mark.parametrize(
    ("operator", "default"), [("roi_align", "torchvision"), ("deform_roi_pool", "reference")]
)
def test_triton_is_used_only_when_asked_for_installed_and_suitable(monkeypatch, operator, default):
    monkeypatch.setattr(backends, "triton_is_installed", lambda: True)
    monkeypatch.delenv(backends.TRITON_VARIABLE, raising=False)
    assert backends.backend_for(operator, CUDA) == default
    monkeypatch.setenv(backends.TRITON_VARIABLE, "1")
    assert backends.backend_for(operator, CUDA, torch.bfloat16) == "triton"
    assert backends.backend_for(operator, CUDA, torch.float64) == default
    assert backends.backend_for(operator, torch.device("cpu")) == "numba"
    with ops.reference_only():
        assert backends.backend_for(operator, CUDA) == "reference"
    monkeypatch.setattr(backends, "triton_is_installed", lambda: False)
    assert backends.backend_for(operator, CUDA) == default


@needs_triton
@pytest.mark.parametrize("interpreted", [True, False], ids=["interpreter", "gpu"])
def test_kernels_match_the_references(interpreted):
    if not interpreted and not torch.cuda.is_available():
        pytest.skip("there is no NVIDIA GPU")
    cases = Path(__file__).with_name("triton_cases.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--confcutdir={cases.parent}", cases],
        env=os.environ | {"TRITON_INTERPRET": str(int(interpreted))},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def compiled(request, monkeypatch, tmp_path):
    """Collects the kernels that launches would run on a GPU, specialised just as they would be."""
    import triton
    from triton.backends.compiler import GPUTarget

    gpu = SimpleNamespace(
        get_current_device=lambda: request.node.name,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", request.param, 32),
    )
    kernels, run = [], triton.JITFunction.run
    monkeypatch.setattr(triton.runtime.driver, "_active", gpu)
    monkeypatch.setattr(
        triton.JITFunction,
        "run",
        lambda *args, **options: kernels.append(run(*args, **options | {"warmup": True})),
    )
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv(backends.TRITON_VARIABLE, "1")
    for operator in backends.TRITON_KERNELS:
        monkeypatch.setitem(backends.TRITON_KERNELS, operator, "cpu")
    yield kernels
    for kernel in kernels:
        assert kernel.asm["cubin"]
        assert f".target sm_{request.param}" in kernel.asm["ptx"]
        assert ".f64" not in kernel.asm["ptx"]


def half_map(side):
    return torch.ones(1, side, side, 256, dtype=torch.bfloat16).permute(0, 3, 1, 2).requires_grad_()


@needs_triton
@pytest.mark.parametrize(("ratio", "aligned"), [(2, False), (-1, True)])
def test_align_compiles_once_for_all_sizes(compiled, ratio, aligned):
    for count, sides in [(3, (16, 8, 4, 1)), (16, (9, 5, 3, 2))]:
        where = torch.zeros(count, 5), torch.zeros(count).long()
        maps = [half_map(side) for side in sides]
        ops.pyramid_roi_align(maps, *where, 7, [1] * 4, ratio, aligned).sum().backward()
    forward, backward, *again = compiled
    assert again == [forward, backward]
    assert "ld.global.v4" in forward.asm["ptx"], "a thread no longer reads 16 bytes at once"


@needs_triton
def test_deformable_pooling_compiles_once_for_all_sizes(compiled):
    for count, side in [(3, 16), (16, 1)]:
        offset = torch.zeros(count, 2, 7, 7, requires_grad=True)
        ops.deform_roi_pool(half_map(side), torch.zeros(count, 5), offset, 7).sum().backward()
    forward, backward, *again = compiled
    assert again == [forward, backward]
    assert "ld.global.v4" in forward.asm["ptx"], "a thread no longer reads 16 bytes at once"
