"""A bounded memory of sound patches, and each new patch's distance from it."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from maskwright.ops import exporting

_RADIUS_NEIGHBOURS = 5
_ROUNDS, _FAR_POINT_POWER = 8, 4
_LOCAL_POWER = 0.1
"""How far a distance is discounted where the memory's own patches lie far apart."""
_PAIRS_AT_ONCE, _UNUSED = 1 << 22, 1e12


class PatchMemory(nn.Module):
    """Holds up to `size` patches for each tap. Taps are searched apart, and count alike."""

    def __init__(self, widths: Sequence[int], size: int, neighbours: int = 3) -> None:
        super().__init__()
        self.widths, self.size, self.neighbours = [*widths], size, min(neighbours, size)
        self.centre = nn.Buffer(torch.zeros(sum(widths)))
        self.patches = nn.Buffer(torch.zeros(size, sum(widths), dtype=torch.float16))
        self.squares = nn.Buffer(torch.zeros(len(widths), size))
        """The patches' squared lengths; or a huge one, for a row that is not in use."""
        self.weights = nn.Buffer(torch.ones(len(widths), size))
        """The factor on a distance from each patch, which makes a usual one about 1."""

    def forward(self, features: Tensor, barred: Tensor | None = None) -> Tensor:
        """Measure the distance of each of (N, features) patches from its nearest in the memory.

        `barred` flags the rows of the memory to leave out, as (taps, size).
        """
        squares = self.squares if barred is None else self.squares.masked_fill(barred, _UNUSED)
        queries = (features - self.centre).split(self.widths, 1)
        taps = zip(queries, self.patches.float().split(self.widths, 1), strict=True)
        distances = []
        for tap, (own, patches) in enumerate(taps):
            nearest, rows = _nearest(own, patches, squares[tap], self.neighbours)
            distances.append(nearest.mean(1) * self.weights[tap][rows].mean(1))
        return torch.stack(distances).mean(0)

    def fill(self, usual: Tensor, varied: Tensor, generator: torch.Generator) -> Tensor:
        """Fill the memory at random from `usual`, and its last quarter so as to cover `varied`.

        The random part holds each kind of patch as often as it occurs. The other is a coreset,
        which adds the kinds that are sound but rare. Returns each row's position in the two joined,
        as (taps, size).
        """
        drawn = self.size - min(len(varied), self.size // 4)
        first = torch.randperm(len(usual), generator=generator)[:drawn].to(usual.device)
        self.centre.copy_(usual[first].float().mean(0))
        self.squares.fill_(_UNUSED)
        sources, start = torch.zeros_like(self.squares, dtype=torch.int64), 0
        for tap, width in enumerate(self.widths):
            columns, start = slice(start, start + width), start + width
            chosen, others = (
                rows[:, columns].float() - self.centre[columns] for rows in (usual[first], varied)
            )
            added = _far_points(chosen, others, self.size - drawn, generator)
            stored = torch.cat([chosen, others[added]]).half()
            patches, used = stored.float(), slice(len(stored))
            self.patches[used, columns], self.squares[tap, used] = stored, patches.square().sum(1)
            sources[tap, used] = torch.cat([first, len(usual) + added])
            count = min(1 + _RADIUS_NEIGHBOURS, len(patches))
            radii = _nearest(patches, patches, self.squares[tap, used], count)[0][:, 1:].mean(1)
            # The floor is for flat or drawn images, whose patches repeat exactly.
            unit = radii.median() + 0.02 * usual[first, columns].float().norm(dim=1).mean() + 1e-6
            self.weights[tap, used] = (radii / unit).clamp(0.5, 2) ** -_LOCAL_POWER / unit
        return sources

    def recalled(self) -> Tensor:
        """The features of the patches that are in use."""
        return self.patches[self.squares[0] < _UNUSED].float() + self.centre


def _nearest(queries: Tensor, patches: Tensor, squares: Tensor, count: int) -> list[Tensor]:
    """Find each query's nearest patches, and return their distances and their rows."""
    search = partial(_search, patches.T, squares, count)
    rows = max(_PAIRS_AT_ONCE // int(patches.shape[0]), 1)
    return exporting.in_pieces(search, rows, queries, may_be_empty=False)


def _search(columns: Tensor, squares: Tensor, count: int, queries: Tensor) -> list[Tensor]:
    gaps = torch.add(squares, queries @ columns, alpha=-2)
    least, rows = gaps.topk(count, largest=False) if count > 1 else gaps.min(1, keepdim=True)
    return [(least + queries.square().sum(1, keepdim=True)).clamp(min=0).sqrt(), rows]


def _far_points(chosen: Tensor, others: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Pick `count` of `others`, in rounds that favour those far from all that are chosen so far."""
    picked = [torch.zeros(0, dtype=torch.int64, device=others.device)]
    gaps = torch.full((len(others),), torch.inf, device=others.device)
    for some in torch.arange(count).chunk(_ROUNDS) if count else ():
        reached = _nearest(others, chosen, chosen.square().sum(1), 1)[0][:, 0]
        gaps = torch.minimum(gaps, reached)
        odds = (gaps / (gaps.max() + 1e-9)) ** (2 * _FAR_POINT_POWER) + 1e-20
        odds[torch.cat(picked)] = 0
        picked.append(torch.multinomial(odds.cpu(), len(some), generator=generator).to(odds.device))
        chosen = others[picked[-1]]
    return torch.cat(picked)
