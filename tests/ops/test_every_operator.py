"""What all the operators promise."""

import inspect

import pytest
import torch
import torchvision

from maskwright import ops
from maskwright.ops import backends, reference
from maskwright.ops.agreement import trials
from maskwright.ops.cpu import align, deformable, pool, position_sensitive, separable, suppression

CPU = torch.device("cpu")
TRIALS = trials()
POOLERS = {
    "roi_align": lambda x, boxes: ops.roi_align(x, boxes, 2),
    "roi_align at ratio 2": lambda x, boxes: ops.roi_align(x, boxes, 2, 1.0, 2, True),
    "roi_pool": lambda x, boxes: ops.roi_pool(x, boxes, 2),
    "position_sensitive_pool": lambda x, boxes: ops.position_sensitive_pool(x, boxes, 2),
    "deform_roi_pool": lambda x, boxes: ops.deform_roi_pool(x, boxes, None, 2),
}
every_operator = pytest.mark.parametrize("name", ops.__all__)
every_pooler = pytest.mark.parametrize("pooler", POOLERS.values(), ids=POOLERS)


def test_every_operator_has_a_trial_and_back_ends():
    assert set(ops.__all__) == set(TRIALS) == set(backends.KERNELS)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "deform_conv2d", "nms", "batched_nms"])
def test_drop_ins_have_torchvisions_parameters(name):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]
        for module in (ops, torchvision.ops)
    )
    assert ours == theirs


def test_gradcheck(backend, random_rois):
    def leaf(*shape):
        return torch.randn(shape, dtype=torch.float64, requires_grad=True)

    def unpool(x):
        return ops.max_unpool(*ops.max_pool_with_argmax(x), x.shape)

    x, rois = leaf(2, 4, 3, 5), random_rois(6, 2, 4)
    for pooler in POOLERS.values():
        assert torch.autograd.gradcheck(pooler, (x, rois))
    assert torch.autograd.gradcheck(unpool, x)
    assert torch.autograd.gradcheck(
        lambda x, offset: ops.deform_roi_pool(x, rois, offset, 2, group_size=2),
        (x, leaf(6, 2, 2, 2)),
    )
    assert torch.autograd.gradcheck(
        lambda *x: ops.deform_conv2d(*x[:4], stride=2, mask=x[4]),
        (x, leaf(2, 16, 1, 2), leaf(2, 2, 2, 2), leaf(2), leaf(2, 8, 1, 2)),
    )


@every_operator
def test_kernels_match_references_in_either_layout(name):
    with ops.reference_only():
        expected = TRIALS[name].run(CPU, torch.float64)
    for layout in (torch.channels_last, torch.contiguous_format):
        actual = TRIALS[name].run(CPU, torch.float64, layout)
        torch.testing.assert_close(actual, expected)
        assert actual[0].ndim == 1 or actual[0].is_contiguous(memory_format=layout)


@every_pooler
def test_a_reference_is_the_same_in_chunks(pooler, random_rois, assert_same, monkeypatch):
    monkeypatch.setattr(reference, "CHUNK_ELEMENTS", 100)
    rois = random_rois(9, 2, 8)
    assert_same(
        ops.reference_only()(lambda x: pooler(x, rois)),
        lambda x: pooler(x, rois),
        torch.randn(2, 4, 7, 8).double(),
    )


@every_operator
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_types_are_computed_in_float32(name, dtype):
    trial = TRIALS[name]

    def halved(*inputs):
        return [x.to(dtype).float() if x.is_floating_point() else x for x in inputs]

    expected = trial._replace(leaves=halved(*trial.leaves), constants=halved(*trial.constants))
    with torch.autocast("cpu", dtype):
        actual = trial.run(CPU, dtype)
    for ours, exact in zip(actual, expected.run(CPU, torch.float32), strict=True):
        assert torch.equal(ours, exact.to(dtype) if trial.leaves else exact)


@every_pooler
def test_float32_boxes_keep_their_precision_beside_a_half_map(backend, pooler):
    x, box = torch.randn(1, 4, 2, 1100).bfloat16(), torch.tensor([[0, 1001.3, 0, 1006.1, 1]])
    with torch.autocast("cpu"):
        actual = pooler(x, box)
    assert torch.equal(actual, pooler(x.float(), box).bfloat16())


@every_operator
def test_no_tensor_is_made_on_the_default_device(backend, name):
    trial = TRIALS[name]
    if len(trial.constants) == 1 and trial.constants[0].ndim == 2:  # Fewer boxes are quicker.
        leaves = (trial.leaves[0], *(offset[:5] for offset in trial.leaves[1:]))
        trial = trial._replace(leaves=leaves, constants=(trial.constants[0][:5],))
    with torch.device("meta"):
        assert {part.device for part in trial.run(CPU, torch.float32)} == {CPU}


@every_pooler
@pytest.mark.parametrize("boxes", [torch.zeros(0, 5), [torch.zeros(0, 4)], []])
@pytest.mark.parametrize("images", [0, 1])
def test_no_boxes(backend, pooler, boxes, images):
    x = torch.randn(images, 4, 5, 5, requires_grad=True)
    out = pooler(x, boxes)
    out.sum().backward()
    assert out.shape[:1] + out.shape[2:] == (0, 2, 2)
    assert not x.grad.any()


@every_pooler
def test_unusable_boxes_give_zeros_and_no_gradient(backend, pooler):
    boxes = [[2, 1, 1, 3, 3], [-1, 1, 1, 3, 3], [0, 50, 50, 60, 60], [1, -60, 1, -50, 3]]
    for column in range(5):
        for wild in (torch.nan, torch.inf, -torch.inf, 1e30):
            boxes.append([wild if i == column else v for i, v in enumerate([1, 1, 1, 3, 3])])
    x = torch.randn(2, 4, 5, 5, requires_grad=True)
    out = pooler(x, torch.tensor(boxes))
    out.sum().backward()
    assert not out.any()
    assert not x.grad.any()


@every_pooler
def test_vast_boxes_take_bounded_time(pooler):
    x, boxes = torch.randn(1, 4, 5, 5), torch.tensor([[0, 0, 0, 1e9, 1e9], [0, -1e9, -1e9, 1e9, 3]])
    with ops.reference_only():
        expected = pooler(x, boxes)
    torch.testing.assert_close(pooler(x, boxes), expected)


@every_pooler
@pytest.mark.parametrize(
    ("shape", "boxes", "message"),
    [
        ((1, 4, 5, 5), torch.zeros(2, 4), r"\(K, 5\)"),
        ((1, 4, 5, 5), [torch.zeros(2, 5)], r"\(k, 4\)"),
        ((4, 5, 5), torch.zeros(2, 5), r"\(N, C, H, W\)"),
        ((0, 4, 5, 5), torch.zeros(2, 5), "is empty"),
        ((1, 4, 0, 5), torch.zeros(2, 5), "is empty"),
    ],
)
def test_wrong_shapes_never_reach_a_kernel(pooler, shape, boxes, message):
    with pytest.raises(ValueError, match=message):
        pooler(torch.zeros(shape), boxes)


def test_a_kernel_compiles_once_for_each_dtype():
    for trial in TRIALS.values():
        for layout in (torch.channels_last, torch.contiguous_format):
            trial.run(CPU, torch.float32, layout)
    for pooler in POOLERS.values():
        pooler(torch.ones(()).expand(1, 4, 1, 3), torch.ones(5, 2, dtype=torch.int32).T - 1)
    for module in (align, deformable, pool, position_sensitive, separable, suppression):
        for kernel in vars(module).values():
            assert len(getattr(kernel, "signatures", ())) <= 2
