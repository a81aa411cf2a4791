import torch

from maskwright import ops


def test_a_model_that_uses_the_operators_can_be_compiled():
    def model(features, boxes, offsets, weight):
        features = ops.deform_conv2d(features.sin(), offsets, weight, padding=1)
        boxes = boxes[ops.nms(boxes[:, 1:], boxes[:, 1], 0.5)]
        return ops.roi_align(features, boxes, 2).sum() + ops.roi_pool(features, boxes, 2).sum()

    torch.manual_seed(0)
    features = torch.randn(1, 2, 8, 8, requires_grad=True)
    boxes = torch.tensor([[0.0, 1, 1, 6, 5], [0, 2, 1, 6, 5], [0, 4, 4, 7, 7]])
    inputs = features, boxes, torch.randn(1, 18, 8, 8), torch.randn(3, 2, 3, 3)
    results = [each(*inputs) for each in (model, torch.compile(model, backend="aot_eager"))]
    torch.testing.assert_close(*[(r, *torch.autograd.grad(r, features)) for r in results])
