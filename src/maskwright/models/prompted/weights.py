"""SAM 2.1-tiny's published weights, renamed and folded to fit `Sam`."""

import re
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from maskwright.models.architecture import SamConfig
from maskwright.models.hub import hub_weights
from maskwright.models.prompted.sam import Sam

REPOSITORY = "facebook/sam2.1-hiera-tiny"

# Applied in order. A name that doesn't end up in `Sam` belongs to the parts for video.
_RENAMED = [
    (r"^vision_encoder\.backbone", "encoder"),
    (r"^mask_decoder(\.transformer\.layers)", "decoder.blocks"),
    (r"^mask_decoder(\.transformer)?", "decoder"),
    (r"^prompt_encoder\.mask_embed\.conv(\d)", lambda m: f"prompts.mask.{3 * int(m[1]) - 3}"),
    (r"^prompt_encoder\.mask_embed\.layer_norm(\d)", lambda m: f"prompts.mask.{3 * int(m[1]) - 2}"),
    (r"^prompt_encoder\.shared_embedding.*", "prompts.frequencies"),
    (r"patch_embed\.projection", "patches"),
    (r"(encoder.*)layer_norm", r"\1norm"),
    (r"(encoder.*)attn\.qkv", r"\1qkv"),
    (r"(encoder.*)attn\.proj", r"\1out"),
    (r"(encoder.*)\.proj\.", r"\1.shortcut."),
    (r"layer_norm(\d)", lambda m: f"norms.{int(m[1]) - 1}"),
    (r"layer_norm_final_attn", "norm"),
    (r"upscale_layer_norm", "middle_norm"),
    (r"self_attn", "among_tokens"),
    (r"(cross|final)_attn_token_to_image", "to_tokens"),
    (r"cross_attn_image_to_token", "to_cells"),
    (r"([qkvo])_proj", lambda m: {"q": "query", "k": "key", "v": "value", "o": "out"}[m[1]]),
    (r"output_hypernetworks_mlps", "filters"),
    (r"iou_prediction_head", "iou"),
    (r"proj_in", "0"),
    (r"mlp\.proj_out", "mlp.2"),
    (r"layers\.0", "2"),
    (r"proj_out", "4"),
]


def sam_file() -> Path:
    """Return the path of SAM's weights, downloading them if need be, or raise DownloadError."""
    cure = "Connect once, or copy the folder that HF_HOME names from a computer that has them."
    return hub_weights(REPOSITORY, "SAM weights", "Apache-2.0", cure)


def pretrained_sam() -> Sam:
    """Load SAM 2.1-tiny with its published weights, on the CPU."""
    return from_published(load_file(sam_file()), SamConfig())


def from_published(published: dict[str, Tensor], config: SamConfig) -> Sam:
    """Build a `Sam` from a state dict in the layout of the `transformers` library."""
    with torch.device("meta"):
        sam = Sam(config)
    state = {_renamed(name): tensor for name, tensor in published.items()}
    state |= dict(_folded(published))
    sam.load_state_dict({name: state[name].clone() for name in sam.state_dict()}, assign=True)
    return sam.eval()


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMED:
        name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
    return name


def _folded(published: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors of `Sam` that are joined, reshaped or folded from published ones."""

    def layer(name: str) -> tuple[Tensor, Tensor]:
        return published[f"{name}.weight"].squeeze((2, 3)), published[f"{name}.bias"]

    def rows(owner: str, *names: str) -> Tensor:
        return torch.cat([published[f"{owner}.{name}.weight"] for name in names])

    yield "prompts.labels", rows("prompt_encoder", "not_a_point_embed", "point_embed")
    yield "prompts.no_mask", rows("prompt_encoder", "no_mask_embed")[0]
    yield "decoder.outputs", rows("mask_decoder", "obj_score_token", "iou_token", "mask_tokens")
    for level in range(4):
        weight, bias = layer(f"vision_encoder.neck.convs.{3 - level}")
        if level < 2:  # two 1 x 1 convolutions in a row are one, with an eighth of the work
            second, shift = layer(f"mask_decoder.conv_s{level}")
            weight, bias = second @ weight, second @ bias + shift
        elif level == 2:
            bias = bias + published["no_memory_embedding"].flatten()
        yield f"encoder.lateral.{level}.weight", weight
        yield f"encoder.lateral.{level}.bias", bias
    for number, name in enumerate(("to_middle", "to_fine"), 1):
        weight, bias = layer(f"mask_decoder.upscale_conv{number}")
        yield f"decoder.{name}.weight", weight.permute(2, 3, 1, 0).flatten(0, 2).contiguous()
        yield f"decoder.{name}.bias", bias.repeat(4)
