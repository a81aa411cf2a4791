"""matterport's detection, written plainly in its own units, and seeded weights to run it on.

It shares no code with the product. `test_matterport.py` checks it against the original's output.
"""

from string import ascii_lowercase
from types import SimpleNamespace

import h5py
import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F
from torchvision.ops import batched_nms, nms

DEFAULTS = {
    "IMAGE_RESIZE_MODE": "square",
    "IMAGE_MIN_DIM": 800,
    "IMAGE_MAX_DIM": 1024,
    "IMAGE_MIN_SCALE": 0,
    "MEAN_PIXEL": np.array([123.7, 116.8, 103.9]),
    "RPN_ANCHOR_SCALES": (32, 64, 128, 256, 512),
    "RPN_ANCHOR_RATIOS": [0.5, 1, 2],
    "RPN_ANCHOR_STRIDE": 1,
    "RPN_BBOX_STD_DEV": np.array([0.1, 0.1, 0.2, 0.2]),
    "BBOX_STD_DEV": np.array([0.1, 0.1, 0.2, 0.2]),
    "PRE_NMS_LIMIT": 6000,
    "RPN_NMS_THRESHOLD": 0.7,
    "POST_NMS_ROIS_INFERENCE": 1000,
    "MASK_POOL_SIZE": 14,
    "DETECTION_MIN_CONFIDENCE": 0.7,
    "DETECTION_NMS_THRESHOLD": 0.3,
    "DETECTION_MAX_INSTANCES": 100,
}


def displayed(config):
    return "\nConfigurations:\n" + "".join(f"{k:30} {v}\n" for k, v in sorted(config.items()))


def seeded_weights(blocks=6, channels=3, ratios=3, classes=4, width=16, head=32, pool=7):
    """By layer and part, in Keras's layouts. Activations stay near 1 all the way."""
    rng, layers = np.random.default_rng(0), {}

    def layer(name, *shape, gain=1.4, norm=None, gamma=1.0):
        kernel = (rng.random(shape, "f") - 0.5) * gain * (12 / np.prod(shape[:-1]).item()) ** 0.5
        layers[name] = {"kernel": kernel, "bias": 0.1 * rng.standard_normal(shape[-1], "f")}
        if norm:  # with variances so small that a wrong epsilon shows
            a, b, c, d = rng.random((4, shape[-1]), "f")
            layers[name] = {part: 0.1 * values for part, values in layers[name].items()}
            moving = {"moving_mean": 0.02 * (c - 0.5), "moving_variance": 0.01 * (d + 0.5)}
            layers[norm] = {"gamma": gamma * (a + 0.5), "beta": 0.2 * (b - 0.5)} | moving

    layer("conv1", 7, 7, channels, 64, gain=0.02, norm="bn_conv1")
    inputs = 64
    for stage, count in zip(range(2, 6), (3, 4, blocks, 3), strict=True):
        n = 16 << stage
        for b in (f"{stage}{letter}_branch" for letter in ascii_lowercase[:count]):
            layer(f"res{b}2a", 1, 1, inputs, n, norm=f"bn{b}2a")
            layer(f"res{b}2b", 3, 3, n, n, norm=f"bn{b}2b")
            layer(f"res{b}2c", 1, 1, n, 4 * n, norm=f"bn{b}2c", gamma=0.5 / count)
            if inputs != 4 * n:
                layer(f"res{b}1", 1, 1, inputs, 4 * n, gain=1.1, norm=f"bn{b}1")
            inputs = 4 * n
        layer(f"fpn_c{stage}p{stage}", 1, 1, inputs, width, gain=0.6)
        layer(f"fpn_p{stage}", 3, 3, width, width, gain=1)
    layer("rpn_conv_shared", 3, 3, width, 24)
    layer("rpn_class_raw", 1, 1, 24, 2 * ratios, gain=0.5)
    layer("rpn_bbox_pred", 1, 1, 24, 4 * ratios, gain=0.7)
    layer("mrcnn_class_conv1", pool, pool, width, head, norm="mrcnn_class_bn1")
    layer("mrcnn_class_conv2", 1, 1, head, head, norm="mrcnn_class_bn2")
    layer("mrcnn_class_logits", head, classes, gain=1)
    layers["mrcnn_class_logits"]["bias"][0] -= 1
    layer("mrcnn_bbox_fc", head, 4 * classes, gain=0.5)
    for n in range(1, 5):
        layer(f"mrcnn_mask_conv{n}", 3, 3, width, width, norm=f"mrcnn_mask_bn{n}")
    layer("mrcnn_mask_deconv", 2, 2, width, width, gain=2)
    layer("mrcnn_mask", 1, 1, width, classes)
    layers["mrcnn_mask"]["bias"] += 1
    return layers


def write(path, layers, place="{outer}/{layer}/{part}:0"):
    with h5py.File(path, "w") as file:
        for layer, parts in layers.items():
            outer = "rpn_model" if layer.startswith("rpn_") else layer
            for part, values in parts.items():
                file[place.format(outer=outer, layer=layer, part=part)] = values
    return path


def resized(values, shape):
    zoom = [new / old for new, old in zip(shape, values.shape, strict=True)]
    larger = ndimage.zoom(values.astype(float), zoom, order=1, mode="grid-constant", grid_mode=True)
    return larger.clip(values.min(), values.max())


def molded(image, c):
    """The padded image, and the window."""
    (h, w), mode = image.shape[:2], c.IMAGE_RESIZE_MODE
    scale = 1 if mode == "none" else max(1, c.IMAGE_MIN_DIM / min(h, w), c.IMAGE_MIN_SCALE)
    if mode == "square" and round(max(h, w) * scale) > c.IMAGE_MAX_DIM:
        scale = c.IMAGE_MAX_DIM / max(h, w)
    h, w = round(h * scale), round(w * scale)
    # Without the slack, flat areas would lose a grey level wherever rounding pleases.
    image = np.floor(resized(image, (h, w, image.shape[2])) + 1e-3)
    rows, columns = (c.IMAGE_MAX_DIM - n if mode == "square" else -n % 64 for n in (h, w))
    top, left = rows // 2, columns // 2
    padded = np.pad(image, [(top, rows - top), (left, columns - left), (0, 0)])
    return padded - c.MEAN_PIXEL, [top, left, top + h, left + w]


def moved(boxes, deltas, low, high):
    sides = boxes[:, 2:] - boxes[:, :2]
    centres = boxes[:, :2] + sides / 2 + deltas[:, :2] * sides
    halves = sides * deltas[:, 2:].exp() / 2
    return torch.cat([(centres + sign * halves).clamp(low, high) for sign in (-1, 1)], 1)


@torch.no_grad()
def detect(layers, config, image):
    """Boxes as x0, y0, x1, y1; scores; class ids; and masks of the image's size."""
    c = SimpleNamespace(**DEFAULTS | config)
    w = {n: {k: torch.tensor(v).float() for k, v in parts.items()} for n, parts in layers.items()}

    def conv(x, name, stride=1, pad=None, norm=None):
        kernel = w[name]["kernel"].permute(3, 2, 0, 1)
        x = F.conv2d(
            x, kernel, w[name]["bias"], stride, kernel.shape[2] // 2 if pad is None else pad
        )
        if norm:
            parts = (w[norm][k] for k in ("moving_mean", "moving_variance", "gamma", "beta"))
            x = F.batch_norm(x, *parts, eps=1e-3)
        return x

    def same(x, stride):
        odd = [int(stride == 1 or side % 2) for side in x.shape[2:]]
        return F.pad(x, (odd[1], 1, odd[0], 1))

    padded, window = molded(image, c)
    canvas = torch.tensor(padded.shape[:2]).float()

    def normalised(boxes):
        return (torch.tensor(np.array(boxes)).float() - torch.tensor([0, 0, 1, 1])) / (
            canvas.repeat(2) - 1
        )

    x = torch.tensor(padded).float().permute(2, 0, 1)[None]
    x = F.max_pool2d(same(conv(x, "conv1", 2, norm="bn_conv1").relu(), 2), 3, 2)
    pyramid = []
    for stage in range(2, 6):
        for b in (f"{stage}{letter}_branch" for letter in ascii_lowercase):
            if f"res{b}2a" in w:
                stride = 1 + (stage > 2 and f"res{b}1" in w)
                y = conv(x, f"res{b}2a", stride, norm=f"bn{b}2a").relu()
                y = conv(conv(y, f"res{b}2b", norm=f"bn{b}2b").relu(), f"res{b}2c", norm=f"bn{b}2c")
                x = (
                    y + (conv(x, f"res{b}1", stride, norm=f"bn{b}1") if f"res{b}1" in w else x)
                ).relu()
        pyramid.append(conv(x, f"fpn_c{stage}p{stage}"))
    for n in (2, 1, 0):
        pyramid[n] = pyramid[n] + F.interpolate(pyramid[n + 1], scale_factor=2)
    pyramid = [conv(level, f"fpn_p{n}") for n, level in enumerate(pyramid, 2)]

    anchors, scores, deltas, step = [], [], [], c.RPN_ANCHOR_STRIDE
    for n, level in enumerate([*pyramid, pyramid[3][:, :, ::2, ::2]]):
        hidden = conv(same(level, step), "rpn_conv_shared", step, 0).relu()
        scores.append(conv(hidden, "rpn_class_raw").permute(0, 2, 3, 1).reshape(-1, 2).softmax(1))
        deltas.append(conv(hidden, "rpn_bbox_pred").permute(0, 2, 3, 1).reshape(-1, 4))
        for cell in np.ndindex(hidden.shape[2:]):
            for ratio in c.RPN_ANCHOR_RATIOS:
                half = c.RPN_ANCHOR_SCALES[n] * np.array([ratio**-0.5, ratio**0.5]) / 2
                centre = np.array(cell) * step * (4 << n)
                anchors.append([*centre - half, *centre + half])
    scores, best = torch.cat(scores)[:, 1].topk(min(c.PRE_NMS_LIMIT, len(anchors)))
    deltas = torch.cat(deltas)[best] * torch.tensor(c.RPN_BBOX_STD_DEV).float()
    rois = moved(normalised(anchors)[best], deltas, 0, 1)
    rois = rois[nms(rois, scores, c.RPN_NMS_THRESHOLD)[: c.POST_NMS_ROIS_INFERENCE]]

    def crop_and_resize(boxes, size):
        crops = []
        for box in boxes:
            side = ((box[2:] - box[:2]) * canvas).prod().sqrt()
            level = pyramid[int((2 + (side / 224).log2().round()).clamp(0, 3))]
            ys, xs = (torch.linspace(box[n], box[n + 2], size) * 2 - 1 for n in (0, 1))
            grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
            crops.append(F.grid_sample(level, grid[None], align_corners=True))
        return torch.cat(crops)

    x = crop_and_resize(rois, len(w["mrcnn_class_conv1"]["kernel"]))
    for n in (1, 2):
        x = conv(x, f"mrcnn_class_conv{n}", pad=0, norm=f"mrcnn_class_bn{n}").relu()
    logits, deltas = (
        x.flatten(1) @ w[name]["kernel"] + w[name]["bias"]
        for name in ("mrcnn_class_logits", "mrcnn_bbox_fc")
    )
    scores, ids = logits.softmax(1).max(1)
    deltas = deltas.view(len(x), -1, 4)[range(len(x)), ids] * torch.tensor(c.BBOX_STD_DEV).float()
    low, high = normalised(window).view(2, 2)
    sure = (ids > 0) & (scores >= c.DETECTION_MIN_CONFIDENCE)
    boxes, scores, ids = moved(rois, deltas, low, high)[sure], scores[sure], ids[sure]
    kept = batched_nms(boxes, scores, ids, c.DETECTION_NMS_THRESHOLD)[: c.DETECTION_MAX_INSTANCES]
    boxes, scores, ids = boxes[kept], scores[kept], ids[kept]

    x = crop_and_resize(boxes, c.MASK_POOL_SIZE)
    for n in range(1, 5):
        x = conv(x, f"mrcnn_mask_conv{n}", norm=f"mrcnn_mask_bn{n}").relu()
    up = w["mrcnn_mask_deconv"]
    x = F.conv_transpose2d(x, up["kernel"].permute(3, 2, 0, 1), up["bias"], 2).relu()
    small = conv(x, "mrcnn_mask").sigmoid()[range(len(x)), ids].numpy()

    shares = ((boxes.view(-1, 2, 2) - low) / (high - low)).flatten(1).numpy()
    boxes = np.round(shares * (np.tile(image.shape[:2], 2) - 1) + [0, 0, 1, 1]).astype(int)
    masks = np.zeros((len(boxes), *image.shape[:2]), bool)
    for mask, shades, (y0, x0, y1, x1) in zip(masks, small, boxes, strict=True):
        mask[y0:y1, x0:x1] = resized(shades, (y1 - y0, x1 - x0)) >= 0.5
    return boxes[:, [1, 0, 3, 2]], scores.numpy(), ids.numpy(), masks
