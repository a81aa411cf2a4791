"""SAM 2.1 for still images: encode an image once, then prompt it as often as needed."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from maskwright.core.preprocessing import Preprocessing
from maskwright.models.architecture import SamConfig
from maskwright.models.layers.bfloat16 import lowered, lowered_unless_int8, working_type
from maskwright.models.prompted.decoder import Cells, MaskDecoder
from maskwright.models.prompted.embedding import Embedding, Outlines, PixelWindow
from maskwright.models.prompted.encoder import ImageEncoder
from maskwright.models.prompted.prompts import BOTTOM_RIGHT, PADDING, TOP_LEFT, PromptEncoder


class Sam(nn.Module):
    """Segment Anything 2.1. Coordinates are in the pixels of the whole image throughout."""

    def __init__(self, config: SamConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = ImageEncoder(
            config.trunk_width, config.stages, config.global_blocks, config.width
        )
        self.prompts = PromptEncoder(config.width)
        self.decoder = MaskDecoder(config.width)

    @property
    def device(self) -> torch.device:
        return self.prompts.labels.device

    @torch.no_grad()
    def encode(
        self, image: NDArray[np.uint8], side: int = 1024, window: PixelWindow | None = None
    ) -> Embedding:
        """Compute the embedding of an (H, W, 3) RGB image or a window of it, resized to `side`.

        SAM was trained at 1024. Any multiple of 32 works, at a cost that grows with its square.
        """
        if side <= 0 or side % 32:
            raise ValueError(f"side must be a multiple of 32, not {side}")
        window = window or (0, 0, image.shape[1], image.shape[0])
        shown = torch.from_numpy(Preprocessing().network_input(image, (side, side), window))
        with lowered_unless_int8(self.device):
            return Embedding(self.encoder(shown.to(self.device)), window)

    @torch.no_grad()
    def prompt(
        self,
        embedding: Embedding,
        boxes: ArrayLike | None = None,
        points: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        previous: Tensor | None = None,
    ) -> Outlines:
        """Outline N objects, each from a box, points, or both.

        Args:
            boxes: (N, 4) x0, y0, x1, y1.
            points: (N, P, 2) x and y.
            labels: (N, P) 1 on the object, 0 off it, -1 for padding. Default: all on it.
            previous: the `logits` of an earlier answer on this embedding, to be corrected.
        """
        places, kinds = self._points(boxes, points, labels)
        tokens = self.prompts.tokens(embedding.unit(places), kinds)
        is_lone = ((kinds != PADDING).sum(1) == 1) & (previous is None)
        cells = self.cells_of(embedding)
        dense = self.prompts.dense(None if previous is None else previous.to(self.device))
        with lowered(self.device):
            masks, estimates = self.decoder(cells, tokens, dense)
        logits, iou = (each.to(tokens) for each in _best_candidate(masks, estimates, is_lone))
        return Outlines(logits, iou, embedding.window)

    def cells_of(self, embedding: Embedding) -> Cells:
        """Turn a whole embedding into the decoder's input, on this device and in its dtype."""
        dtype, side = working_type(self.device), len(embedding.cells)
        centres = (torch.arange(side, device=self.device) + 0.5) / side
        grid = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), 2).view(1, -1, 2)
        features = embedding.cells.to(self.device, dtype).flatten(0, 1)[None]
        return Cells(features, self.prompts.positions(grid).to(dtype), (side, side))

    def _points(
        self, boxes: ArrayLike | None, points: ArrayLike | None, labels: ArrayLike | None
    ) -> tuple[Tensor, Tensor]:
        """Join boxes' corners and points into (N, P, 2) coordinates with (N, P) labels."""
        places, kinds = [], []
        if boxes is not None:
            places.append(np.asarray(boxes, np.float32).reshape(-1, 2, 2))
            kinds.append(np.tile([TOP_LEFT, BOTTOM_RIGHT], (len(places[0]), 1)))
        if points is not None:
            places.append(np.asarray(points, np.float32))
            kinds.append(np.broadcast_to(1 if labels is None else labels, places[-1].shape[:2]))
        if not places:
            raise ValueError("a prompt needs boxes or points")
        return (
            torch.tensor(np.concatenate(places, 1), device=self.device),
            torch.tensor(np.concatenate(kinds, 1), dtype=torch.int64, device=self.device),
        )


def _best_candidate(logits: Tensor, iou: Tensor, is_ambiguous: Tensor) -> tuple[Tensor, Tensor]:
    """Choose one of the decoder's candidate masks for each prompt, with its IoU estimate.

    It is the first, unless the prompt is ambiguous or that mask is unstable (its area depends much
    on the threshold). Then it is the best of the others.
    """
    inner, outer = ((logits[:, 0] > level).sum((1, 2)) for level in (0.05, -0.05))
    chosen = torch.where((inner < 0.98 * outer) | is_ambiguous, iou[:, 1:].argmax(1) + 1, 0)
    rows = torch.arange(len(logits), device=logits.device)
    return logits[rows, chosen], iou[rows, chosen]
