"""The sizes at which the stages of check.py run."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import maskwright

Findings = Iterator[tuple[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Setup:
    device: str
    few_steps: int
    small_side: int
    demo_minutes: float
    # The race:
    backbone: str
    size: tuple[int, int]
    batches: tuple[int, ...]
    warm_steps: int
    timed_steps: int
    work: Path = Path()

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def train(self, data: Any, name: str, **options: Any) -> list[dict[str, Any]]:
        """Train into a folder of this name, and return the lines of the steps that had a loss."""
        run = maskwright.train(
            data, out=self.work / name, device=self.device, val_fraction=0, **options
        )
        lines = map(json.loads, (run / "metrics.jsonl").read_text("utf-8").splitlines())
        steps = [line for line in lines if "loss" in line]
        assert steps and all(math.isfinite(line["loss"]) for line in steps), "no finite losses"
        return steps


GPU = Setup(
    device="cuda",
    few_steps=6,
    small_side=256,
    demo_minutes=0.5,
    backbone="resnet50",
    size=(1333, 800),
    batches=(2, 8),
    warm_steps=10,
    timed_steps=30,
)
REHEARSAL = Setup(
    device="cpu",
    few_steps=1,
    small_side=64,
    demo_minutes=0.15,
    backbone="resnet18",
    size=(96, 64),
    batches=(2,),
    warm_steps=1,
    timed_steps=1,
)
