import itertools

import pytest
import torch

from maskwright import ops


def same_windows(size, kernel, stride):
    count = -(-size // stride)
    before = max((count - 1) * stride + kernel - size, 0) // 2
    starts = (index * stride - before for index in range(count))
    return [range(max(start, 0), min(start + kernel, size)) for start in starts]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("kernel", [1, 2, 3, 4])
def test_the_first_maximum_of_each_same_window(kernel, stride, layout):
    for height, width in [(1, 2), (3, 5), (4, 7), (6, 1)]:
        x = torch.tensor([-torch.inf, -2, -1])[torch.randint(3, (1, 2, height, width))]
        values, indices = ops.max_pool_with_argmax(x.to(memory_format=layout), kernel, stride)
        cells = x[0, 1].flatten().tolist()
        expected = [
            [
                max((v * width + u for v, u in itertools.product(ys, xs)), key=cells.__getitem__)
                for xs in same_windows(width, kernel, stride)
            ]
            for ys in same_windows(height, kernel, stride)
        ]
        assert indices[0, 1].tolist() == expected
        assert torch.equal(values[0, 1], x[0, 1].flatten()[indices[0, 1]])


def test_worked_example():
    _, indices = ops.max_pool_with_argmax(torch.zeros(1, 1, 3, 5))
    assert indices.tolist() == [[[[0, 2, 4], [10, 12, 14]]]]


@pytest.mark.parametrize("images", [0, 2])
@pytest.mark.parametrize("pooled", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("unpooled", [torch.contiguous_format, torch.channels_last])
def test_unpooling_is_a_scatter_at_odd_sizes(assert_same, images, pooled, unpooled):
    x = torch.randn(images, 3, 5, 7).to(memory_format=pooled)
    values, indices = ops.max_pool_with_argmax(x)
    assert_same(
        lambda v: ops.max_unpool(v, indices, (5, 7)),
        lambda v: (
            x.new_zeros(images, 3, 35).scatter(2, indices.flatten(2), v.flatten(2)).view_as(x)
        ),
        values.contiguous(memory_format=unpooled),
    )
