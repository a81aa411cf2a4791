"""DINOv2 (Oquab et al., 2023): its published weights, and a frozen copy that runs quickly."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from maskwright.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from maskwright.models.architecture import Dinov2Config
from maskwright.models.batch import CANVAS_MULTIPLE
from maskwright.models.hub import hub_weights
from maskwright.models.layers.bfloat16 import attention, lowered_unless_int8
from maskwright.models.network import State
from maskwright.ops.dense import resized_images

TIMM_NAME = "vit_small_patch14_dinov2"
REPOSITORIES = {384: "facebook/dinov2-small", 768: "facebook/dinov2-base"}
"""By width."""
PATCH, _GRID, _HEAD_WIDTH = 14, 37, 64
_EPSILON = 1e-6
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


class _Weights(nn.Module):
    """The layers of a vision transformer, under timm's names. `FrozenDinov2` runs them."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + _GRID**2, width))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH, PATCH)})
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(depth)))
        self.norm = nn.LayerNorm(width, _EPSILON)


class _Block(nn.Module):
    """A transformer block with layer scale, on (B, tokens, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, _EPSILON)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        )
        self.ls1 = nn.ParameterDict({"gamma": torch.ones(width)})
        self.norm2 = nn.LayerNorm(width, _EPSILON)
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )
        self.ls2 = nn.ParameterDict({"gamma": torch.ones(width)})
        self.heads = width // _HEAD_WIDTH

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.attn["qkv"](self.norm1(tokens))
        parts = parts.reshape(tokens.shape[0], -1, 3, self.heads, _HEAD_WIDTH)
        mixed = attention(*parts.permute(2, 0, 3, 1, 4).unbind()).transpose(1, 2).flatten(2)
        tokens = torch.addcmul(tokens, self.attn["proj"](mixed), self.ls1["gamma"])
        hidden = F.gelu(self.mlp["fc1"](self.norm2(tokens)))
        return torch.addcmul(tokens, self.mlp["fc2"](hidden), self.ls2["gamma"])


class FrozenDinov2(nn.Module):
    """A frozen DINOv2 encoder, from (B, 3, H, W) images to (B, `channels`, h, w) features."""

    def __init__(self, config: Dinov2Config) -> None:
        super().__init__()
        self.config, self.channels = config, config.width * len(config.taps)
        self.body = _Weights(config.width, max(config.taps)).requires_grad_(False)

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
        shown = resized_images(images, [PATCH * cells for cells in grid])
        with lowered_unless_int8(images.device):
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
            tokens = block(tokens)
            if depth in taps:
                outputs.append(F.layer_norm(tokens[:, 1:], (self.config.width,)))
        channels = self.config.width * len(taps)
        return torch.cat(outputs, 2).float().reshape(-1, *grid, channels).permute(0, 3, 1, 2)
