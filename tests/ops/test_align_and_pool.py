import pytest
import torch
import torchvision.ops as peer

from maskwright import ops


def test_worked_examples(backend, ramp):
    box = [torch.tensor([[1.0, 1, 3, 3]])]
    assert ops.roi_align(ramp, box, 2, 1.0, 2, True).tolist() == [[[[5, 6], [9, 10]]]]
    assert ops.roi_align(ramp, box, 2, 1.0, 2).tolist() == [[[[7.5, 8.5], [11.5, 12.5]]]]
    assert ops.roi_pool(ramp, [torch.tensor([[0, 0, 2.5, 2]])], 2).tolist() == [[[[5, 7], [9, 11]]]]


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 1, 2, 3])
def test_align_matches_torchvision(backend, random_rois, assert_same, ratio, aligned):
    arguments = random_rois(60, 2, 70), (3, 5), 0.3, ratio, aligned
    assert_same(
        lambda x: ops.roi_align(x, *arguments),
        lambda x: peer.roi_align(x, *arguments),
        torch.randn(2, 3, 17, 22).double(),
    )


@pytest.mark.parametrize("ratio", [-1, 2])
def test_align_rounds_as_torchvision_in_float32(backend, random_rois, assert_same, ratio):
    arguments = random_rois(100, 1, 90, torch.float32).round(), 7, 0.25, ratio, True
    assert_same(
        lambda x: ops.roi_align(x, *arguments),
        lambda x: peer.roi_align(x, *arguments),
        torch.randn(1, 2, 17, 22),
    )


def test_align_skips_to_the_part_of_a_vast_box_that_is_on_the_map(backend, assert_same):
    arguments = torch.tensor([[0, -700.3, -300.7, 400, 200]]).double(), 2, 1.0, -1
    assert_same(
        lambda x: ops.roi_align(x, *arguments) * 1e4,
        lambda x: peer.roi_align(x, *arguments) * 1e4,
        torch.randn(1, 1, 5, 6).double(),
    )


def test_pyramid_is_each_level_alone(backend, random_rois, assert_same):
    rois, levels = random_rois(40, 2, 60), torch.tensor([0, 1, 3])[torch.randint(3, (40,))]
    scales = [1 / 4, 1 / 8, 1 / 16, 1 / 32]

    def oracle(*maps):
        each = [peer.roi_align(x, rois, 3, s, 2, True) for x, s in zip(maps, scales, strict=True)]
        return torch.stack(each)[levels, torch.arange(len(rois))]

    maps = [torch.randn(2, 5, h, w).double() for h, w in [(13, 15), (7, 8), (4, 4), (1, 2)]]
    assert_same(
        lambda *x: ops.pyramid_roi_align(x, rois, levels, 3, scales, 2, True), oracle, *maps
    )


def test_levels_may_change_before_the_backward_pass(ramp):
    maps, levels = [ramp.requires_grad_(), torch.zeros(1, 1, 1, 1)], torch.tensor([0])
    out = ops.pyramid_roi_align(maps, torch.tensor([[0.0, 0, 0, 4, 4]]), levels, 2, [1, 1], 2, True)
    levels += 1
    out.sum().backward()
    assert ramp.grad.eq(0.25).all()


@pytest.mark.parametrize("level", [-1, 1])
def test_a_level_that_does_not_exist_is_refused(ramp, level):
    with pytest.raises(IndexError):
        ops.pyramid_roi_align([ramp], torch.zeros(1, 5), torch.tensor([level]), 2, [1.0], 2, True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_pool_matches_torchvision_on_ties_and_halves(backend, random_rois, assert_same, dtype):
    arguments = random_rois(80, 2, 44, dtype).round(), (3, 4), 0.5
    assert_same(
        lambda x: ops.roi_pool(x, *arguments),
        lambda x: peer.roi_pool(x, *arguments),
        torch.randn(2, 43, 17, 22, dtype=dtype).round(),
    )


def test_pool_has_the_extra_row_of_float32_bins(backend):
    column = torch.arange(130.0).view(1, 1, -1, 1)
    heights = torch.arange(1, 130)
    boxes = torch.nn.functional.pad(heights[:, None] - 1.0, (4, 0))
    last_rows = ops.roi_pool(column, boxes, 7)[:, 0, -1, 0]
    assert heights[last_rows == heights].tolist() == [57, 114, 121]


def test_pool_treats_non_finite_cells_as_torchvision_does(backend, ramp):
    ramp[..., :2, :2], ramp[..., 2:, :2], ramp[..., 3, 3] = torch.nan, -torch.inf, torch.nan
    box = [torch.tensor([[0.0, 0, 3, 3]])]
    assert torch.equal(ops.roi_pool(ramp, box, 2), peer.roi_pool(ramp, box, 2))


@pytest.mark.parametrize("operator", ["roi_align", "roi_pool"])
def test_boxes_by_image(random_rois, operator):
    x, boxes = torch.randn(3, 2, 9, 9), [random_rois(k, 1, 9)[:, 1:].float() for k in (2, 0, 3)]
    ours, theirs = (getattr(module, operator)(x, boxes, 2) for module in (ops, peer))
    torch.testing.assert_close(ours, theirs)
