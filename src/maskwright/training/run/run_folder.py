"""A run's folder: its lock, its log and its checkpoints."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from torch import Tensor

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import rename, replacing
from maskwright.core.memory import format_size
from maskwright.core.options.train_options import SETTINGS_FILE, TrainOptions
from maskwright.core.wording import command_line
from maskwright.models.files import tensor_file
from maskwright.models.model_file import MODEL_FILE, card_from
from maskwright.planning.plan import Plan, Recipe
from maskwright.runtime.memory import available_bytes, resident_bytes
from maskwright.training.engine.budget import TrainerState
from maskwright.training.memory.footprint import MicroBatching

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """A saved run: all that resuming needs. `tensors` are the weights, the EMA and the optimiser's
    state."""

    plan: Plan
    state: TrainerState
    batching: MicroBatching
    data: dict[str, list[int]]
    """For training and validation, a digest of each image with its labels."""
    kernels: dict[str, str]
    """The routine chosen for each kind of layer. Another would round differently."""
    tensors: dict[str, Tensor]


class RunFolder:
    """The paths of a run's files, and their reading and writing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_FILE
        self.settings = path / SETTINGS_FILE
        self.metrics = path / "metrics.jsonl"
        self.checkpoint = path / "checkpoint.safetensors"
        self.previous = path / "checkpoint.previous.safetensors"
        self.report = path / "report.html"
        self.report_notes = path / ".report.json"
        self.tensorboard = path / "tensorboard"
        self._running = path / ".running"

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Lock the folder for this run, or refuse one that is in use or would be overwritten.

        The system frees the lock if this process dies.
        """
        if self.path.exists() and not self.path.is_dir():
            raise MaskwrightError(f"--out {self.path} is a file. Give a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise MaskwrightError(
                f"Another run is using {self.path}. Wait for it to end, or choose another --out."
            ) from None
        with lock:
            self._require_unused(resume)
            self._explain_sudden_end()
            if self._running.exists():  # safetensors' scratch files, from a save that was killed
                for leftover in self.path.glob(".tmp??????"):
                    leftover.unlink()
            self._running.touch()
            try:
                yield
            except OSError as error:
                raise MaskwrightError(
                    f"The run in {self.path} has stopped: {error}. If the disk is full, make room "
                    "and go on with --resume: the last checkpoint is whole."
                ) from error
            finally:
                self._running.unlink(missing_ok=True)

    def how_to_predict(self) -> str:
        """The sentence that ends a run: the command that uses its model."""
        command = command_line("predict", self.path, "IMAGES", "--out", "results")
        return f"To use it on new images: {command}"

    def write_settings(self, settings: TrainOptions) -> None:
        text = tomli_w.dumps({name.replace("_", "-"): v for name, v in settings.given().items()})
        with replacing(self.settings) as scratch:
            scratch.write_text(text, encoding="utf-8")

    def log(self, record: Mapping[str, Any]) -> int:
        """Append a record to the metrics file, and return the file's new length in bytes."""
        memory = {"memory_mb": resident_bytes() // 10**6, "free_mb": available_bytes() // 10**6}
        with self.metrics.open("ab") as file:
            file.write(json.dumps({**record, **memory}).encode() + b"\n")
            return file.tell()

    def records(self, every: int) -> list[dict[str, Any]]:
        """Read the metrics file: all validation records, and one in `every` of the others."""
        with self.metrics.open("rb") as file:
            lines = (line for n, line in enumerate(file) if n % every == 0 or b'"val_' in line)
            return list(map(json.loads, lines))

    def rewind_log(self, length: int) -> None:
        """Truncate the metrics file to `length` bytes, which drops the steps after a checkpoint."""
        with self.metrics.open("ab") as file:
            file.truncate(min(length, file.tell()))

    def save(self, checkpoint: Checkpoint) -> None:
        facts = asdict(replace(checkpoint, tensors={}))
        facts["plan"]["settings"] = checkpoint.plan.settings.given()
        del facts["tensors"]
        fresh = self.path / "checkpoint.new.safetensors"
        tensor_file.write(fresh, "checkpoint", checkpoint.tensors, facts)
        if self.checkpoint.exists():
            rename(self.checkpoint, self.previous)
        rename(fresh, self.checkpoint)

    def load(self) -> Checkpoint | None:
        """Read the latest checkpoint that is undamaged. None if there is no checkpoint."""
        paths = [path for path in (self.checkpoint, self.previous) if path.exists()]
        for path in paths:
            try:
                return _read(path)
            except tensor_file.DamagedFileError as error:
                if path == paths[-1]:
                    raise MaskwrightError(
                        f"{error} Or go on from the best weights, with --init {self.model} and "
                        "another --out."
                    ) from None
                logger.warning("%s Going on from the one before, %s.", error, self.previous)
                rename(path, path.with_name("checkpoint.damaged.safetensors"))
        return None

    def _require_unused(self, resume: bool) -> None:
        files = (self.model, self.checkpoint, self.settings, self.metrics)
        if not resume and any(file.exists() for file in files):
            self._explain_sudden_end()
            raise MaskwrightError(
                f"{self.path} already holds a run, which is never overwritten. Go on with it by "
                "adding --resume, or choose another --out."
            )
        resumable = (self.checkpoint, self.previous, self._running)
        if self.model.exists() and not any(file.exists() for file in resumable):
            raise MaskwrightError(
                f"{self.path} holds a model but no checkpoint to resume, and starting again would "
                f"overwrite it. Go on from it with --init {self.model} and another --out."
            )

    def _explain_sudden_end(self) -> None:
        if not self._running.exists():
            return
        lines = self.metrics.read_bytes().split(b"\n")[:-1] if self.metrics.exists() else []
        try:
            last = json.loads(lines[-1])
            used, free = (format_size(last[key] * 1e6) for key in ("memory_mb", "free_mb"))
            when = f"after step {last['step']}, when it held {used} and {free} more was free"
        except (IndexError, KeyError, ValueError):
            when = "before its first step"
        logger.warning(
            "This run was killed without warning %s. That is usually the system running out of "
            "memory, and otherwise a time limit or a power cut. If it happens again, set a lower "
            "--memory-limit.",
            when,
        )


def _read(path: Path) -> Checkpoint:
    with tensor_file.reading(path, "checkpoint") as (tensors, facts):
        stored = facts["plan"]
        settings, card = TrainOptions.of(stored["settings"]), card_from(stored["card"])
        plan = Plan(settings, card, Recipe(**stored["recipe"]), stored["asked"])
        state, batching = TrainerState(**facts["state"]), MicroBatching(**facts["batching"])
        return Checkpoint(plan, state, batching, facts["data"], facts["kernels"], tensors)
