"""DINOv2 (Oquab et al., 2023): its published weights, and a frozen copy that runs quickly."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from maskwright.models.architecture import Dinov2Config
from maskwright.models.batch import CANVAS_MULTIPLE
from maskwright.models.hub import hub_weights
from maskwright.models.layers.bfloat16 import attention, lowered
from maskwright.models.network import State

TIMM_NAME = "vit_small_patch14_dinov2"
REPOSITORIES = {384: "facebook/dinov2-small", 768: "facebook/dinov2-base"}
"""By width."""
PATCH, _GRID, _HEAD_WIDTH = 14, 37, 64
_RENAMED = {
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.attention\.query": "attn.qkv",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


def dinov2_file(width: int, cure: str = "") -> Path:
    """Return the file of DINOv2's published weights, downloading it if need be, or raise
    DownloadError."""
    return hub_weights(REPOSITORIES[width], "DINOv2 weights", "Apache-2.0", cure)


def dinov2_state(width: int, cure: str = "") -> State:
    """Load DINOv2's published weights, in timm's layout."""
    return in_timm_layout(load_file(dinov2_file(width, cure)))


def in_timm_layout(published: State) -> State:
    """Convert weights from the layout of the `transformers` library to timm's."""
    state = {}
    for name, tensor in published.items():
        if ".query." in name:
            parts = (name.replace("query", part) for part in ("query", "key", "value"))
            tensor = torch.cat([published[part] for part in parts])
        if not re.search(r"\.(key|value)\.|mask_token", name):
            for pattern, replacement in _RENAMED.items():
                name = re.sub(pattern, replacement, name)
            state[name] = tensor
    return state


class FrozenDinov2(nn.Module):
    """A frozen DINOv2 encoder, from (B, 3, H, W) images to (B, `channels`, h, w) features."""

    def __init__(self, config: Dinov2Config) -> None:
        super().__init__()
        self.config, self.channels = config, config.width * len(config.taps)
        self.body = VisionTransformer(
            img_size=PATCH * _GRID,
            patch_size=PATCH,
            embed_dim=config.width,
            depth=max(config.taps),
            num_heads=config.width // _HEAD_WIDTH,
            init_values=1.0,
            num_classes=0,
            weight_init="skip",
        ).requires_grad_(False)
        for embedding in self.body.parameters(recurse=False):  # which "skip" leaves undefined
            embedding.zero_()

    def load_published(self) -> None:
        self.body.load_state_dict(dinov2_state(self.config.width))

    def grid(self, sides: Sequence[int], patches: int | None = None) -> list[int]:
        """The number of patches along each of these sides."""
        return [side * (patches or self.config.patches) // CANVAS_MULTIPLE for side in sides]

    @torch.no_grad()
    def forward(self, images: Tensor, patches: int | None = None) -> Tensor:
        """Encode images with so many patches along every 32 pixels; by default, the config's."""
        grid = self.grid(images.shape[2:], patches)
        if statistics := self.config.input_statistics:
            rows = images.new_tensor([*statistics, IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
            images = (images * rows[1] + rows[0] - rows[2]) / rows[3]
        shown = F.interpolate(images, [PATCH * cells for cells in grid], mode="bilinear")
        with lowered(images.device):
            return self.encoded(shown, self.config.taps)

    def encoded(self, shown: Tensor, taps: Sequence[int]) -> Tensor:
        """Encode images of whole patches as they are, and join the outputs of these blocks."""
        body: Any = self.body
        grid, outputs = [side // PATCH for side in shown.shape[2:]], []
        positions = body.pos_embed[:, 1:].reshape(1, _GRID, _GRID, -1).permute(0, 3, 1, 2)
        positions = F.interpolate(positions, grid, mode="bicubic")
        first = (body.cls_token + body.pos_embed[:, :1]).expand(shown.shape[0], -1, -1)
        tokens = (body.patch_embed.proj(shown) + positions).flatten(2).transpose(1, 2)
        tokens = torch.cat([first, tokens], 1)
        for depth, block in enumerate(body.blocks[: max(taps)], 1):
            tokens = _through(block, tokens)
            if depth in taps:
                outputs.append(F.layer_norm(tokens[:, 1:], (self.config.width,)))
        channels = self.config.width * len(taps)
        return torch.cat(outputs, 2).float().reshape(-1, *grid, channels).permute(0, 3, 1, 2)


def _through(block: Any, tokens: Tensor) -> Tensor:
    """Run tokens through one of timm's transformer blocks, but with our faster attention."""
    parts = block.attn.qkv(block.norm1(tokens))
    parts = parts.reshape(tokens.shape[0], -1, 3, block.attn.num_heads, _HEAD_WIDTH)
    mixed = attention(*parts.permute(2, 0, 3, 1, 4).unbind()).transpose(1, 2).flatten(2)
    tokens = torch.addcmul(tokens, block.attn.proj(mixed), block.ls1.gamma)
    return torch.addcmul(tokens, block.mlp(block.norm2(tokens)), block.ls2.gamma)
