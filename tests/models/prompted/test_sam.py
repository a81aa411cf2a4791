"""Our SAM against the `transformers` library's, with the same random weights."""

import numpy as np
import pytest
import torch
from tiny_sam import TINY, tiny_sam
from torch.nn import functional as F
from torch.testing import assert_close

from maskwright.core.preprocessing import Preprocessing
from maskwright.models.hub import DownloadError
from maskwright.models.layers import bfloat16
from maskwright.models.prompted import Embedding, Outlines, weights

SIDE = 256
IMAGE = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr(bfloat16, "has_bfloat16", lambda device: False)


@pytest.fixture(scope="module")
def twins():
    transformers = pytest.importorskip("transformers")
    widths, width = [TINY.trunk_width << stage for stage in range(4)], TINY.width
    config = transformers.Sam2Config(
        vision_config={
            "backbone_config": {
                "model_type": "sam2_hiera_det_model",
                "hidden_size": widths[0],
                "embed_dim_per_stage": widths,
                "blocks_per_stage": TINY.stages,
                "global_attention_blocks": TINY.global_blocks,
            },
            "backbone_channel_list": widths[::-1],
            "backbone_feature_sizes": [[SIDE // stride] * 2 for stride in (4, 8, 16)],
            "fpn_hidden_size": width,
        },
        prompt_encoder_config={"hidden_size": width, "image_size": SIDE},
        mask_decoder_config={
            "hidden_size": width,
            "mlp_dim": 8 * width,
            "iou_head_hidden_dim": width,
        },
    )
    torch.manual_seed(0)
    theirs = transformers.Sam2Model(config).eval().requires_grad_(False)
    for parameter in theirs.parameters():  # some start at zero, and the rest too small to matter
        parameter += 0.15 * torch.randn_like(parameter)
    # The published weights hold the same frequencies twice.
    theirs.shared_image_embedding = theirs.prompt_encoder.shared_embedding
    return weights.from_published(theirs.state_dict(), TINY), theirs


@pytest.mark.parametrize("kind", ["boxes", "one click", "clicks and a mask"])
def test_masks_and_estimates_are_those_of_transformers(twins, in_float32, kind):
    ours, theirs = twins
    boxes = torch.tensor([[10.0, 20, 100, 90], [130, 5, 250, 200]])
    points, labels = torch.tensor([[[40.0, 70], [200, 30]]]), torch.tensor([[1, 0]])
    previous = 4 * torch.randn(1, SIDE // 4, SIDE // 4, generator=torch.manual_seed(1))
    # They count from the centre of the first pixel, and we from its corner.
    our_prompt, their_prompt = {
        "boxes": ({"boxes": boxes}, {"input_boxes": boxes - 0.5}),
        "one click": ({"points": points[:, :1]}, {"input_points": points[:, :1] - 0.5}),
        "clicks and a mask": (
            {"points": points, "labels": labels, "previous": previous},
            {"input_points": points - 0.5, "input_labels": labels, "input_masks": previous},
        ),
    }[kind]
    shown = torch.from_numpy(Preprocessing().network_input(IMAGE, (SIDE, SIDE))).permute(2, 0, 1)
    batched = {name: value[None] for name, value in their_prompt.items()}
    expected = theirs(shown[None], **batched, multimask_output=kind == "one click")
    iou, best = expected.iou_scores[0].max(1)
    found = ours.prompt(ours.encode(IMAGE, SIDE), **our_prompt)
    assert_close(found.iou, iou, atol=1e-4, rtol=1e-4)
    assert_close(found.logits, expected.pred_masks[0, range(len(best)), best], atol=1e-3, rtol=1e-3)


def test_a_window_is_seen_as_if_it_were_the_image():
    sam, box = tiny_sam(), np.array([[5, 8, 40, 50]])
    alone = sam.prompt(sam.encode(IMAGE[100:164, 30:94], 64), box)
    within = sam.prompt(sam.encode(IMAGE, 64, (30, 100, 94, 164)), box + np.tile([30, 100], 2))
    assert_close(within.logits, alone.logits)


def test_a_bitmap_is_the_enlarged_logits_in_the_images_pixels():
    logits = torch.randn(2, 16, 16, generator=torch.manual_seed(0)) - 1
    logits[0, :5], logits[1] = -3, -1
    outlines = Outlines(logits, torch.ones(2), (1000, 2000, 1130, 2070))
    expected = F.interpolate(logits[None], (70, 130), mode="bilinear")[0, 0] > 0
    found, bitmap = np.zeros((2070, 1130), bool), outlines.bitmap(0)
    found[bitmap.region] = bitmap.pixels
    assert (found[2000:, 1000:] == expected.numpy()).all()
    assert outlines.bitmap(1).pixels.shape == (0, 0)


def test_a_stored_embedding_takes_a_byte_a_value():
    embedding = tiny_sam().encode(IMAGE, SIDE, (3, 4, 200, 100))
    stored = embedding.to_bytes()
    again = Embedding.from_bytes(stored)
    assert len(stored) < 1.1 * embedding.cells.numel()
    assert again.window == embedding.window
    assert (again.cells - embedding.cells).abs().max() < embedding.cells.abs().max() / 200
    with pytest.raises(ValueError, match="not a whole embedding"):
        Embedding.from_bytes(stored[:-9])


@pytest.mark.parametrize("shape", [(1, 2, 1500, 16), (70, 3, 100, 8)])
def test_attention_in_pieces_is_pytorchs(shape):
    parts = torch.randn(3, *shape, generator=torch.manual_seed(0)).bfloat16()
    expected = F.scaled_dot_product_attention(*parts.float())
    assert_close(bfloat16.attention(*parts).float(), expected, atol=0.04, rtol=0.03)


def test_offline_there_is_one_error_that_names_the_weights(monkeypatch):
    monkeypatch.setattr(weights, "REPOSITORY", "nobody/absent")
    with pytest.raises(DownloadError, match=r"SAM weights nobody/absent can't be .* Connect once"):
        weights.pretrained_sam()
