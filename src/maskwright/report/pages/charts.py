"""Line charts and histograms, as coordinates that a template draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

WIDTH, HEIGHT = 440, 220
_BINS = 24
Point = tuple[float, float]


@dataclass(frozen=True)
class Axis:
    """A chart's axis, from 0 to a round number."""

    title: str
    top: float
    step: float
    unit: str = ""

    @classmethod
    def up_to(cls, title: str, highest: float, smallest_step: float = 0.0) -> "Axis":
        """Make an axis from 0 to at least `highest`, in about five round steps."""
        rough = max(highest / 5, smallest_step, 1e-30 if highest > 0 else 1e-6)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(digit * power for digit in (1, 2, 5, 10) if digit * power >= rough * 0.999)
        return cls(title, max(math.ceil(highest / step - 1e-9), 1) * step, step)

    @classmethod
    def percent(cls, title: str) -> "Axis":
        return cls(title, 100, 20, "%")

    def ticks(self, length: int) -> list[tuple[float, str]]:
        """Return each tick's position on an axis `length` pixels long, and its label."""
        values = [n * self.step for n in range(round(self.top / self.step) + 1)]
        return [(round(length * v / self.top, 1), f"{v:,.10g}{self.unit}") for v in values]


def chart(
    x: Axis,
    y: Axis,
    lines: Sequence[tuple[str, ArrayLike]],
    spot: tuple[str, Point] | None = None,
) -> dict[str, Any]:
    """Lay out a line chart for the SVG template: its axes, its lines and a highlighted point.

    `lines` are named lists of (x, y) points, of which the first is drawn bold.
    """

    def placed(points: ArrayLike) -> list[list[float]]:
        shares = (np.reshape(points, (-1, 2)) / (x.top, y.top)).clip(0, 1)
        return (shares * (WIDTH, -HEIGHT) + (0, HEIGHT)).round(1).tolist()

    return {
        "size": (WIDTH, HEIGHT),
        "x": {"title": x.title, "ticks": x.ticks(WIDTH)},
        "y": {"title": y.title, "ticks": y.ticks(HEIGHT)},
        "lines": [{"name": name, "points": placed(points)} for name, points in lines],
        "spot": spot and {"name": spot[0], "point": placed(spot[1])[0]},
    }


def histogram(name: str, values: NDArray[Any]) -> dict[str, Any]:
    """Compute a histogram with bins of a round width, whose end bins take the far tails."""
    low, first, median, third, high = np.quantile(values.astype(float), (0, 0.25, 0.5, 0.75, 1))
    if third > first:
        low, high = max(low, first - 5 * (third - first)), min(high, third + 5 * (third - first))
    step = Axis.up_to(name, 5 * (high - low or abs(high) or 1) / _BINS).step
    start, end = math.floor(low / step), math.floor(high / step)
    counts = np.bincount(np.floor(values / step).clip(start, end).astype(int) - start)
    return {
        "name": name,
        "counts": counts.tolist(),
        "ends": (start * step, (start + len(counts)) * step),
        "step": step,
        "is_cut": (values.min() < start * step, values.max() > (start + len(counts)) * step),
        "quartiles": (first, median, third),
    }
