"""A run's metrics.jsonl, TensorBoard events and report.html."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from maskwright.core.files import replacing
from maskwright.core.labels.instances import Instances
from maskwright.core.labels.masks import Bitmap
from maskwright.evaluation.review import Review, tolerating
from maskwright.metrics import Scores
from maskwright.models.batch import View
from maskwright.planning.plan import Plan
from maskwright.report.pages import model_page
from maskwright.report.pages.page import is_our_page
from maskwright.report.pages.pictures import labelled_picture
from maskwright.training.engine.budget import TrainerState, in_words
from maskwright.training.engine.validation import Validation
from maskwright.training.run.run_folder import RunFolder
from maskwright.training.run.tensorboard_logger import TensorBoardLogger

_SECONDS_BETWEEN_PAGES = 60
_SAMPLES, _STEPS_SAMPLED = 8, 20
_LOSS_RECORDS = 3000


class Reporter:
    """Logs the metrics and keeps the report current. Only rank 0 has one.

    What the page can't read from the metrics is kept beside it, for a later sitting: the
    plan's reasons, the samples, and the findings on the weights in the model file."""

    def __init__(
        self, folder: RunFolder, plan: Plan, reasons: Sequence[str], validation: Validation
    ) -> None:
        """Start a run's report; or, if `reasons` is empty, take up that of a resumed run."""
        self.folder, self.plan, self.validation = folder, plan, validation
        self.kept: dict[str, Any] = {"reasons": reasons, "samples": [], "findings": None, "step": 0}
        if not reasons and folder.report_notes.exists():
            with tolerating(f"{folder.report_notes} is damaged, so the report starts afresh"):
                self.kept |= json.loads(folder.report_notes.read_bytes())
        self._tensorboard: TensorBoardLogger | None = None
        self.has_written = self._is_name_taken = False
        self._steps_seen, self._written_at, self._unsaved = 0, -math.inf, True

    def log(self, state: TrainerState, values: dict[str, object]) -> None:
        record = {"step": state.step, **values, "seconds": round(state.seconds, 2)}
        state.metrics_bytes = self.folder.log(record)
        if self._tensorboard:
            self._tensorboard.log(record)

    def rewind(self, state: TrainerState) -> None:
        """Cut the logs back to this state, since any later steps will be taken again."""
        self.close()
        self.folder.rewind_log(state.metrics_bytes)
        if self.plan.settings.tensorboard:
            self._tensorboard = TensorBoardLogger(self.folder.tensorboard, state.step)

    def close(self) -> None:
        if self._tensorboard:
            self._tensorboard.close()

    def after_step(self, views: list[View], state: TrainerState) -> None:
        samples = self.kept["samples"]
        self._steps_seen += 1
        for view in views if self._steps_seen <= _STEPS_SAMPLED else ():
            # Most of the room is for views that show something.
            is_empty = view.instances is not None and not len(view.instances)
            if len(samples) < (_SAMPLES // 4 if is_empty else _SAMPLES):
                with tolerating("A training image can't be drawn in the report"):
                    samples.append(self._picture(view))
                    self._unsaved = True
        if state.seconds - self._written_at > _SECONDS_BETWEEN_PAGES:
            self.write(state)

    def describe(
        self,
        step: int,
        judged: tuple[Review, Scores] | None,
        threshold: float,
        gives_verdicts: bool = False,
    ) -> None:
        """Update the report's findings for the weights that were just saved, from their validation
        if there was one."""
        if judged or self.kept["findings"]:
            self.kept |= {"findings": None, "step": step}
            self._unsaved, self._written_at = True, -math.inf
            with tolerating("The report can't describe the model"):
                self.folder.report_notes.unlink(missing_ok=True)
                if judged and judged[1].images:
                    self.kept["findings"] = judged[0].findings(judged[1], threshold, gives_verdicts)
                self._save()

    def write(self, state: TrainerState, status: str = "Training is under way") -> None:
        self._written_at, path = state.seconds, self.folder.report
        if self._is_name_taken:
            return
        with tolerating(f"{path} can't be written"):
            self._save()
            if path.exists() and not is_our_page(path):
                self._is_name_taken = True
                raise FileExistsError("another file has that name; move it away and --resume")
            training = model_page.Training(
                records=self.folder.records(every=state.step // _LOSS_RECORDS + 1),
                reasons=self.kept["reasons"],
                settings=self.plan.settings.given(),
                samples=self.kept["samples"],
                validates_on=self.validation.unit,
                model_step=self.kept["step"] if self.kept["findings"] else 0,
            )
            about = f"{status}: step {state.step:,}, after {in_words(state.seconds)}."
            title = f"Training report: {self.folder.path.resolve().name}"
            model_page.write(path, title, about, self.kept["findings"], training=training)
            self.has_written = True

    def _save(self) -> None:
        if self._unsaved:
            with replacing(self.folder.report_notes) as scratch:
                scratch.write_text(json.dumps(self.kept), encoding="utf-8")
            self._unsaved = False

    def _picture(self, view: View) -> dict[str, Any]:
        card = self.plan.card
        mean, std = np.array([card.preprocessing.mean, card.preprocessing.std], np.float32)
        brightness = view.pixels[..., :3] * std[:3] + mean[:3]
        pixels = (brightness.clip(0, 1) * 255).astype(np.uint8)
        labels = _objects(view) if view.label_map is None else view.label_map
        return labelled_picture(pixels, labels, "", card.classes, card.skeleton)


def _objects(view: View) -> Instances:
    """Return a view's objects with their mini-masks pasted as masks, for drawing."""
    objects = view.instances or Instances()
    if view.mini_masks is None or view.mask_boxes is None:
        return objects
    masks = []
    for mini_mask, mask_box, box in zip(
        view.mini_masks, view.mask_boxes, objects.boxes, strict=True
    ):
        x0, y0, x1, y1 = box.round().astype(int).tolist()
        part = (box.reshape(2, 2) - mask_box[:2]) / (mask_box[2:] - mask_box[:2])
        window = tuple((part.clip(0, 1) * len(mini_mask)).ravel().tolist())
        size = max(x1 - x0, 1), max(y1 - y0, 1)
        shades = Image.fromarray(mini_mask).resize(size, Image.Resampling.BILINEAR, window)
        masks.append(Bitmap(np.asarray(shades) > 127, x0, y0))
    return objects.with_columns(masks=masks)
