"""Loading a round's model for both the proposals and the exported counts. This runs in a worker.

An `Adapter` chooses an image's scale and exposure with the help of the images that it saw before.
The page and an export meet the images in different orders, so the first choice for each is stored.
"""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from maskwright.core.images import Origin, stored_at
from maskwright.core.images.arrays import Pixels
from maskwright.datasets.formats.project.stored import Round
from maskwright.inference.adaptation.adapter import Adapted, Adapter, Answer, Work
from maskwright.inference.adjustment import Response
from maskwright.inference.memo import NO_MEMO, Memo
from maskwright.inference.predictor import Predictor
from maskwright.inference.sources.source import Slide
from maskwright.labelling.jobs.snapshot import Snapshot
from maskwright.labelling.project.rounds import round_folder
from maskwright.labelling.project.store import CACHE
from maskwright.models.model_file import load_model
from maskwright.runtime.devices import choose_device


def load_adapter(project: Snapshot, trained: Round) -> "CachingAdapter":
    """Load a round's model with the project's names, pixel size and choice of prediction."""
    settings, cache = project.settings, project.folder / CACHE / "adjustments"
    card, network = load_model(round_folder(project.folder, trained.number), quick=settings.quick)
    card = project.renamed(trained, card)
    # It learnt from these very images. A size that corrects their files' doesn't magnify them.
    if settings.pixel_size and not trained.given:
        card = replace(card, preprocessing=replace(card.preprocessing, pixel_metres=None))
    if not (own := cache / str(trained.number)).exists():
        shutil.rmtree(cache, ignore_errors=True)  # those of earlier rounds
    predictor = Predictor(card, network, choose_device(None))
    return CachingAdapter(predictor, settings.pixel_size, own, settings.quick)


class CachingAdapter(Adapter):
    """An `Adapter` that stores its choice for each image in `folder`, and reuses any stored one."""

    def __init__(
        self, predictor: Predictor, pixel_size: str | None, folder: Path, quick: bool
    ) -> None:
        super().__init__(predictor, pixel_size=pixel_size)
        self._folder, self._settings = folder, (pixel_size, quick)

    def by_views(
        self, seen: Pixels | Slide, origin: Origin, name: str, memo: Memo = NO_MEMO
    ) -> Adapted[None]:
        """Return the stored adjustment of a slide, or else choose and store one."""
        return self._load(origin) or self._store(origin, super().by_views(seen, origin, name, memo))

    def begin(
        self, pixels: Pixels, origin: Origin, name: str, work: Work[Answer], memo: Memo = NO_MEMO
    ) -> Callable[[], Adapted[Answer]]:
        """Do the work with the image's stored adjustment, or else choose and store one."""

        def work_with(choice: Adapted[None]) -> Adapted[Answer]:
            answer = work(choice.adjustment, Response())
            return Adapted(answer, choice.adjustment, choice.scale, choice.warning)

        if stored := self._load(origin):
            result = work_with(stored)
            return lambda: result
        finish = super().begin(pixels, origin, name, work, memo)

        def finish_and_store() -> Adapted[Answer]:
            own = finish()
            first = self._store(origin, Adapted(None, own.adjustment, own.scale, own.warning))
            return own if first.adjustment == own.adjustment else work_with(first)

        return finish_and_store

    def _load(self, origin: Origin) -> Adapted[None] | None:
        """Return the stored choice for an image, or None if there is none that can be read."""
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(self._path(origin).read_bytes(), type=Adapted[None])
        return None

    def _store(self, origin: Origin, choice: Adapted[None]) -> Adapted[None]:
        """Store a choice and return it, or return the one that another process stored first."""
        if first := self._load(origin):
            return first
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            content = msgspec.json.encode(choice, enc_hook=lambda number: number.item())
            self._path(origin).write_bytes(content)
        return choice

    def _path(self, origin: Origin) -> Path:
        """Return the cache file for this version of an image."""
        assert origin.file
        file, facts = origin.file.resolve(), stored_at(origin.file).stat()
        key = file, origin.plane or 0, facts.st_size, facts.st_mtime_ns, self._settings
        return self._folder / hashlib.sha256(ascii(key).encode()).hexdigest()[:24]
