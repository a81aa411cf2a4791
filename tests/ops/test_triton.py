"""The Triton kernels: when they are chosen, whether they are right, and that they compile."""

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
def test_triton_is_used_only_when_asked_for_and_suitable(monkeypatch, operator, default):
    monkeypatch.setattr(backends, "_fault_of_triton", lambda device: "")
    monkeypatch.delenv(backends.TRITON_VARIABLE, raising=False)
    assert backends.backend_for(operator, CUDA) == default
    monkeypatch.setenv(backends.TRITON_VARIABLE, "1")
    assert backends.backend_for(operator, CUDA, torch.bfloat16) == "triton"
    assert backends.backend_for(operator, CUDA, torch.float64) == default
    assert backends.backend_for(operator, torch.device("cpu")) == "numba"
    with ops.reference_only():
        assert backends.backend_for(operator, CUDA) == "reference"
    monkeypatch.setattr(backends, "_fault_of_triton", lambda device: "it is broken")
    assert backends.backend_for(operator, CUDA) == default


@needs_triton
@pytest.mark.parametrize(("capability", "cause"), [((7, 5), "8.0"), ((8, 0), "C compiler")])
def test_an_old_gpu_or_a_missing_compiler_is_an_objection(monkeypatch, capability, cause):
    def fail(device):
        raise RuntimeError("Failed to find gcc.")

    monkeypatch.setattr("maskwright.ops.triton.probe.launches_on", fail)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert cause in backends._fault_of_triton.__wrapped__(CUDA)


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
    monkeypatch.setattr(backends, "objection_to_triton", lambda device: "")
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


@needs_triton
def test_suppression_and_matching_compile_once_for_all_sizes(compiled):
    from maskwright.ops.triton.matching import match

    for count in (1, 48):
        boxes, whole = torch.zeros(2, count, 4), torch.zeros(2 * count, count, 4).long()
        ops.best_boxes_of_batch(boxes, boxes[..., 0], whole[:2, :, 0], 0.7, count)
        match(boxes[0], boxes, whole, count)
    assert len(compiled) == 6 and compiled[:3] == compiled[3:]
