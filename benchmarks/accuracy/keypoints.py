"""Keypoint errors in pixels, beside torchvision's Keypoint R-CNN given the same time.

    python keypoints.py DATA OUT [--minutes 5] [--no-peer]
    python keypoints.py fish OUT

Every fourth image of DATA is held out. `fish` stands for 90 drawn frames of four fish from above.

The peer has an ImageNet ResNet-18, and is set up as an expert would for a small CPU: a narrow
pyramid and heads, few regions, images at their own size with some zoom and shift, and AdamW on a
cosine. Its clock starts at its first step, and it trains on the images that maskwright keeps for
validation too. Each true object is compared with the detection whose box overlaps it most.
"""

import argparse
import math
import random
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor, nn
from torchvision.models import detection, resnet18
from torchvision.models.detection import faster_rcnn, keypoint_rcnn
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import FrozenBatchNorm2d, box_iou
from torchvision.transforms.v2 import functional as transforms

import maskwright
from maskwright import Instances, Sample, Skeleton
from maskwright.datasets import Dataset

Finder = Callable[[NDArray[Any]], Instances]
FISH = Skeleton.from_names(
    ["nose", "left_eye", "right_eye", "left_fin", "right_fin", "back", "tail"],
    [(0, 1), (0, 2), (0, 5), (3, 5), (4, 5), (5, 6)],
)


def fish_frame(seed: int, size: tuple[int, int] = (640, 480), finer: int = 3) -> Sample:
    """Draw four bending fish of 50 to 90 pixels, which face any way and may cross."""
    rng, poses = np.random.default_rng(seed), []
    ground = Image.fromarray(rng.integers(120, 200, (12, 16, 3), np.uint8))
    picture = ground.resize((finer * size[0], finer * size[1]), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(picture)

    def disc(centre: complex, radius: float, grey: float) -> None:
        draw.circle((finer * centre.real, finer * centre.imag), finer * radius, (int(grey),) * 3)

    for _ in range(4):
        length, shade, along = rng.uniform(50, 90), rng.uniform(60, 110), np.linspace(0, 1, 60)
        backwards = np.exp(1j * (rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.9) * along**2))
        spine = (
            complex(*rng.uniform(100, np.subtract(size, 100))) + backwards.cumsum() * length / 60
        )
        eyes = spine[7] + np.array([1j, -1j]) * backwards[7] * length * 0.055
        fins = (
            spine[18] + np.exp(1j * rng.uniform(0.5, 1.5, 2) * [1, -1]) * backwards[18] * length / 5
        )
        for tip in fins:
            for share in along[::3]:
                disc(
                    spine[18] + share * (tip - spine[18]),
                    length * (0.03 - 0.02 * share),
                    shade + 20,
                )
        for centre, share in zip(spine, along, strict=True):
            width = 0.012 + 0.08 * np.sin(np.pi * share**0.5)
            disc(centre, length * width, shade + 15 * np.sin(30 * share))
        for eye in eyes:
            disc(eye, length * 0.022, 20)
        points = np.r_[spine[0], eyes, fins, spine[30], spine[-1]]
        poses.append(np.c_[points.real, points.imag])
    pixels = np.asarray(picture.reduce(finer).filter(ImageFilter.GaussianBlur(0.6)))
    noisy = (pixels + rng.normal(0, 6, pixels.shape)).clip(0, 255).astype(np.uint8)
    return Sample(noisy, Instances(keypoints=poses))


def as_tensor(pixels: NDArray[Any]) -> Tensor:
    return torch.tensor(pixels).permute(2, 0, 1).expand(3, -1, -1) / 255


def augmented(image: Tensor, objects: Instances) -> tuple[Tensor, dict[str, Tensor]]:
    """Zoom and shift an image at random, and change its brightness."""
    size = torch.tensor(image.shape[:0:-1])
    zoom, shift = 1.15 ** random.uniform(-1, 1), (torch.rand(2) - 0.5) * 0.1 * size
    image = transforms.affine(
        image, 0, shift.tolist(), zoom, [0], transforms.InterpolationMode.BILINEAR
    )
    corners, points = torch.tensor(objects.boxes).view(-1, 2, 2), torch.tensor(objects.keypoints)
    corners, points[..., :2] = (
        (each - size / 2) * zoom + size / 2 + shift for each in (corners, points[..., :2])
    )
    boxes = torch.minimum(corners.clamp(min=0), size).view(-1, 4)
    shown = (boxes[:, 2:] > boxes[:, :2] + 1).all(1)
    target = {"boxes": boxes, "labels": torch.tensor(objects.labels) + 1, "keypoints": points}
    return image * random.uniform(0.8, 1.25), {name: each[shown] for name, each in target.items()}


def peer(training: Dataset, minutes: float) -> Finder:
    torch.manual_seed(0)
    random.seed(0)
    body = resnet18(norm_layer=FrozenBatchNorm2d)
    body.load_state_dict(timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict())
    nn.ModuleList([body.conv1, body.layer1]).requires_grad_(False)
    levels = {f"layer{n + 1}": str(n) for n in range(4)}
    model = detection.KeypointRCNN(
        BackboneWithFPN(body, levels, [64, 128, 256, 512], 64),
        min_size=int(training.sizes.min(1).max()),
        max_size=int(training.sizes.max()),
        box_head=faster_rcnn.TwoMLPHead(64 * 49, 256),
        box_predictor=faster_rcnn.FastRCNNPredictor(256, len(training.classes) + 1),
        keypoint_head=keypoint_rcnn.KeypointRCNNHeads(64, [128] * 4),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(128, training.keypoints.shape[1]),
        rpn_pre_nms_top_n_train=300,
        rpn_post_nms_top_n_train=300,
        box_batch_size_per_image=32,
    )
    model.backbone.to(memory_format=torch.channels_last)
    samples = [(as_tensor(sample.read_image()), sample.instances) for sample in training]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, fused=True)
    start, steps = time.monotonic(), 0
    while (done := (time.monotonic() - start) / (60 * minutes)) < 1:
        lr = 1e-3 * min(1, 0.01 + 20 * done) * (1 + math.cos(math.pi * done)) / 2
        optimizer.param_groups[0]["lr"], steps = lr, steps + 1
        optimizer.zero_grad()
        image, target = augmented(*random.choice(samples))
        sum(model([image], [target]).values()).backward()
        nn.utils.clip_grad_norm_(weights, 10)
        optimizer.step()
    print(f"torchvision took {steps} steps.")

    @torch.no_grad()
    def find(pixels: NDArray[Any]) -> Instances:
        [found] = model.eval()([as_tensor(pixels)])
        sure = found["scores"] >= min([0.5, *found["scores"][:1]])
        return Instances(found["boxes"][sure], keypoints=found["keypoints"][sure])

    return find


def report(name: str, find: Finder, test: Dataset) -> None:
    errors, missed, extra = [], 0, 0
    for sample in test:
        truth, found = sample.instances, find(sample.read_image())
        overlaps = box_iou(torch.tensor(truth.boxes), torch.tensor(found.boxes)).numpy()
        extra += max(len(found) - len(truth), 0)
        for points, own in zip(truth.keypoints, overlaps, strict=True):
            if own.max(initial=0) < 0.5:
                missed += 1
                continue
            gaps = (found.keypoints[own.argmax()] - points)[points[:, 2] > 0, :2]
            errors += np.hypot(*gaps.T).tolist()
    print(
        f"{name}: mean {np.mean(errors):.2f} and median {np.median(errors):.2f} pixels, on "
        f"{len(errors)} points; {missed} of {len(test.boxes)} objects missed, and {extra} extra."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--no-peer", action="store_true")
    args = parser.parse_args()
    if args.data == "fish":
        whole = Dataset.from_samples(map(fish_frame, range(90)), ["fish"], FISH)
    else:
        whole = maskwright.read_dataset(args.data)
    is_held_out = np.arange(len(whole)) % 4 == 3
    training, test = whole.select(~is_held_out), whole.select(is_held_out)
    run = maskwright.train(training, out=args.out, minutes=args.minutes)
    report("maskwright", maskwright.load(run).predict, test)
    if not args.no_peer:
        report("torchvision", peer(training, args.minutes), test)


if __name__ == "__main__":
    main()
