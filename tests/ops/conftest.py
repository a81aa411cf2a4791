import pytest
import torch

from maskwright.ops import backends


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["numba", "reference", "torchvision"])
def backend(request, monkeypatch):
    """Each back end on the CPU. The last is the route that a CUDA tensor takes."""
    if request.param != "numba":
        for operator, kernels in backends.KERNELS.items():
            chosen = kernels.get("cuda") if request.param == "torchvision" else None
            monkeypatch.setitem(backends.KERNELS, operator, {"cpu": chosen} if chosen else {})
    return request.param


@pytest.fixture
def ramp():
    """The 4x4 map with 4y + x in each cell."""
    return torch.arange(16.0).view(1, 1, 4, 4)


@pytest.fixture
def random_rois():
    def make(count, images, side, dtype=torch.float64):
        """Boxes of all sizes, some partly or wholly off the image and some inside out."""
        starts = (torch.rand(count, 2, dtype=dtype) * 1.4 - 0.3) * side
        extents = (torch.rand(count, 2, dtype=dtype) ** 2 - 0.02) * side
        return torch.cat([torch.randint(images, (count, 1)), starts, starts + extents], 1)

    return make


@pytest.fixture
def assert_same():
    def check(ours, oracle, *leaves, **tolerances):
        """Two functions of the leaves have the same value and gradients."""
        leaves = [leaf.detach().requires_grad_() for leaf in leaves]
        actual, expected = ours(*leaves), oracle(*leaves)
        torch.testing.assert_close(actual, expected, **tolerances)
        upstream = torch.randn_like(expected)
        gradients = (
            torch.autograd.grad(out, leaves, upstream, materialize_grads=True)
            for out in (actual, expected)
        )
        torch.testing.assert_close(*gradients, **tolerances)

    return check
