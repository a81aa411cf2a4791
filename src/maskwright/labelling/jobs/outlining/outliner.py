"""A thread loads SAM and encodes ahead, so that a click only runs its decoder."""

import logging
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from maskwright.core.errors import MaskwrightError
from maskwright.core.labels.masks import Bitmap
from maskwright.labelling.jobs.outlining.embeddings import (
    EmbeddingCache,
    EmbeddingKey,
    rendering_of,
)
from maskwright.labelling.jobs.outlining.prompt import AnyBox, Prompt, postprocess
from maskwright.labelling.jobs.outlining.windows import around, best_encoded, side_of, window_for
from maskwright.labelling.project.pictures import Look, Pictures, PixelBox

if TYPE_CHECKING:
    from maskwright.models.prompted import Embedding, Sam

logger = logging.getLogger(__name__)
_NICENESS, _PATIENCE_SECONDS, _ANSWERS_KEPT = 8, 1, 16
_FINE_ENOUGH, _BETTER_THAN_WAITING = 1.5, 3
"""How much larger than the ideal a window may be, to need no other; and to answer a click."""


class _Task(NamedTuple):
    """A view of an image to encode. A `view` of None is all of the image."""

    key: str
    look: Look | None
    view: AnyBox | None


def load_sam() -> "Sam":
    """Load the pretrained SAM onto the best device."""
    from maskwright.models.prompted import pretrained_sam
    from maskwright.runtime.devices import choose_device

    return pretrained_sam().to(choose_device(None))


def input_side(window: PixelBox) -> int:
    """Return the side at which SAM sees a window. For a small one, 1024 would only be slower."""
    return 768 if side_of(window) <= 384 else 1024


class Outliner:
    """Turns clicks and boxes into masks with SAM, which it loads in the background.

    Until SAM is loaded, and if that fails, the rest of the app works without it.
    """

    def __init__(self, pictures: Pictures, cache: Path) -> None:
        self._pictures, self._cache = pictures, EmbeddingCache(cache)
        self._sam: Sam | None = None
        self._failure, self._is_closed, self._changed = "", False, threading.Condition()
        self._queue: list[_Task] = []
        self._on_screen: _Task | None = None
        self._answers: OrderedDict[Any, Any] = OrderedDict()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Stop the encoding thread, and wait for it."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        # PyTorch aborts the process if it exits while a thread computes. A download may be left.
        self._thread.join(None if self._sam else 10)

    @property
    def is_idle(self) -> bool:
        """Whether SAM has failed, or is loaded and has nothing left to encode."""
        return bool(self._failure or (self._sam and not self._queue))

    @property
    def status(self) -> dict[str, str]:
        """SAM's state for the page: loading, encoding, ready, or unavailable with the reason."""
        state = "encoding" if self._on_screen in self._queue else "ready"
        state = "unavailable" if self._failure else state if self._sam else "loading"
        return {"state": state, "message": self._failure}

    def focus(self, key: str, view: AnyBox, look: Look | None, ahead: Sequence[str]) -> None:
        """Replace the encoding queue by this view and then the images that may come next."""
        task = _Task(key, look, view)
        own = [task] if self._missing(task) else []
        with self._changed:
            self._on_screen = task
            self._queue = own + [_Task(other, look, None) for other in ahead]
            self._changed.notify_all()

    def outline(self, key: str, prompt: Prompt) -> Bitmap | None:
        """Return SAM's mask for a prompt, which may be empty; or None if it isn't ready yet."""
        picture = self._pictures[key]
        picture.shown(picture.sample[:1, :1], prompt.look)  # refuses a look that can't be encoded
        corners = [*prompt.points, *np.reshape(prompt.box or [], (-1, 2))]
        inner = around(corners, picture.size)
        view = around([*corners, prompt.view[:2], prompt.view[2:]], picture.size)
        rendering, ideal = rendering_of(picture, prompt.look), window_for(view, picture.size)

        def encoded() -> PixelBox | None:
            return best_encoded(self._cache.windows(rendering), inner, ideal, _BETTER_THAN_WAITING)

        with self._changed:
            if self._failure:
                raise MaskwrightError(self._failure)
            if not encoded() and (task := _Task(key, prompt.look, view)) not in self._queue:
                self._queue, self._on_screen = [task, *self._queue], task
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._sam and encoded(), _PATIENCE_SECONDS)
        window = encoded()
        if self._sam and window and (embedding := self._cache.get(EmbeddingKey(rendering, window))):
            return self._answer(self._sam, embedding, rendering, prompt)
        return None

    def _answer(self, sam: "Sam", embedding: "Embedding", rendering: str, prompt: Prompt) -> Bitmap:
        """Run SAM's decoder on a prompt, starting from its logits for the earlier clicks."""
        asked = rendering, embedding.window, prompt.box
        outlines = sam.prompt(
            embedding,
            boxes=[prompt.box] if prompt.box else None,
            points=[prompt.points] if prompt.points else None,
            labels=[prompt.labels] if prompt.points else None,
            previous=self._answers.get((*asked, prompt.points[:-1])) if prompt.points else None,
        )
        with self._changed:
            self._answers[*asked, prompt.points] = outlines.logits
            if len(self._answers) > _ANSWERS_KEPT:
                self._answers.popitem(last=False)
        return postprocess(outlines.bitmap(0), prompt)

    def _missing(self, task: _Task) -> EmbeddingKey | None:
        """Return the embedding that a task needs, or None if one that is fine enough is cached."""
        picture = self._pictures[task.key]
        view = around(np.reshape(task.view or (0, 0, *picture.size), (2, 2)), picture.size)
        rendering, ideal = rendering_of(picture, task.look), window_for(view, picture.size)
        is_there = best_encoded(self._cache.windows(rendering), view, ideal, _FINE_ENOUGH)
        return None if is_there else EmbeddingKey(rendering, ideal)

    def _work(self) -> None:
        """Run the thread's loop: load SAM, then encode the queue until closed."""
        try:
            self._sam = sam = load_sam()
            if sys.platform == "linux":  # where a thread has a priority of its own
                os.nice(_NICENESS)
            while task := self._next():
                with suppress(MaskwrightError):  # told when that image is opened or clicked
                    self._encode(sam, task)
                with self._changed:
                    self._queue = [other for other in self._queue if other != task]
        except Exception as error:
            self._failure = f"SAM isn't available: {error}"
            logger.warning("%s", self._failure, exc_info=not isinstance(error, MaskwrightError))

    def _next(self) -> _Task | None:
        """Wait for the next task and return it, or None once closed."""
        with self._changed:
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._queue or self._is_closed)
            return None if self._is_closed else self._queue[0]

    def _encode(self, sam: "Sam", task: _Task) -> None:
        """Render a task's window and cache its embedding, unless one is cached already."""
        if entry := self._missing(task):
            x0, y0, x1, y1 = window = entry.window
            side = input_side(window)
            size = min(x1 - x0, side), min(y1 - y0, side)
            shown = self._pictures[task.key].render(window, size, task.look)
            self._cache.put(entry, replace(sam.encode(shown, side), window=window))
