"""Fitting an anomaly model: gather patches, fill the memory, train the head, and calibrate."""

import logging
import math
import time
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from maskwright.core import events
from maskwright.core.errors import MaskwrightError
from maskwright.core.images.resampling import Size
from maskwright.core.labels.instances import Instances
from maskwright.core.memory import format_size
from maskwright.core.results.verdicts import FALSE_ALARM_RATE
from maskwright.datasets import Dataset
from maskwright.families.anomaly import calibration
from maskwright.families.anomaly.gathering import Gatherer, Patches, gather, shots_of
from maskwright.families.anomaly.head import UNKNOWN, DefectHead
from maskwright.families.anomaly.memory import PatchMemory
from maskwright.families.anomaly.network import AnomalyNetwork, Level
from maskwright.inference.adjustment import Adjustment
from maskwright.inference.predictor import Predictor
from maskwright.inference.tasks.objects import FAINTEST_SCORE
from maskwright.inference.tiling.tiles import Tile
from maskwright.metrics.scorer import highest_confidence
from maskwright.models.layers.bfloat16 import lowered
from maskwright.planning.fit_job import Fit, FitJob
from maskwright.runtime.memory import release_freed_memory

logger = logging.getLogger(__name__)
_GATHERED_BY, _HEAD_TRAINED_BY, _CALIBRATED_BY = 0.5, 0.68, 0.92
"""Shares of the budget."""
_MOST_KEPT, _FEWEST_KEPT, _WORKING_BYTES = 120_000, 4096, 350_000_000
_PATCHES_A_SECOND = 4000
"""A cautious guess at the speed of encoding. It only decides how much of each image is kept."""
_SCREENING_MEMORY = 4096
_HEAD_STEPS, _MOST_HEAD_STEPS, _STEPS_A_DEFECT = 600, 2000, 6
_LEAST_DISTANCE_SPREAD, _LEAST_LOGIT_SPREAD = 0.02, 0.7
_MOST_SUSPECTS_DRAWN = 12


class _Scored(NamedTuple):
    """The network's maps for each tile of an image."""

    size: Size
    tiles: list[tuple[Tile, list[Tensor]]]


def fit(job: FitJob) -> Fit:
    """Fit the job's network to its training images, and choose its threshold on the others."""
    with torch.no_grad():
        return _Fitter(job).run()


@dataclass
class _Fitter:
    """One fit, from its images to its threshold."""

    job: FitJob

    def __post_init__(self) -> None:
        job, self.began = self.job, time.monotonic()
        self.card, self.settings = job.plan.card, job.plan.settings
        self.predictor = Predictor(self.card, job.network, job.device)
        self.network = cast(AnomalyNetwork, job.network)
        self.generator = torch.Generator().manual_seed(job.plan.recipe.seed)
        self.source = cast(AnomalyNetwork, job.source[1]).to(job.device) if job.source else None
        self.steps = 0

    def run(self) -> Fit:
        training = self.job.training.with_classes(self.card.classes)
        if self.source:
            self.network.backbone.load_state_dict(self.source.backbone.state_dict())
        with lowered(self.job.device):
            gathered = self._gathered(training)
            seen = gathered[0].images.unique().numpy()
            sound = seen[np.diff(training.offsets)[seen] == 0]
            heats = np.max(
                [self._screened(patches, at, sound) for at, patches in enumerate(gathered)], 0
            )
            suspects = sound[calibration.suspects_among(heats)]
            # A faint defect may escape suspicion, and the coreset would be sure to pick it.
            ranked = sound[np.argsort(heats, kind="stable")]
            trusted = ranked[: len(sound) - len(sound) // 10]
            for at, patches in enumerate(gathered):
                self._fill_memory(at, patches, np.setdiff1d(sound, suspects), trusted)
        for at, patches in enumerate(gathered):
            self._train_head(at, patches, suspects)
        del gathered, patches
        release_freed_memory()
        unusual = ranked[::-1][len(suspects) :][: min(len(sound) // 20, _MOST_SUSPECTS_DRAWN)]
        names = [training.names[at] for at in unusual]
        return self._calibrated(training.select(seen), training.select(suspects), names)

    def _spent(self) -> float:
        """The share of the time that is spent. It raises if the run is to stop."""
        self.job.check_in()
        return (time.monotonic() - self.began) / max(self.job.deadline - self.began, 1e-9)

    def _gathered(self, training: Dataset) -> list[Patches]:
        job, encoder, steps = self.job, self.network.backbone, self.card.preprocessing
        shots, levels = shots_of(training, job.plan.recipe), self.network.config.levels
        patch_bytes = 2 * sum(sum(encoder.widths(level)) for level in levels)
        # Half of the room is for the copies that the memory is picked from.
        capacity = int(min(_MOST_KEPT, (job.spare_bytes - _WORKING_BYTES) / (2 * patch_bytes)))
        if capacity < _FEWEST_KEPT:
            lack = format_size(2 * patch_bytes * (_FEWEST_KEPT - capacity) + 1e8)
            raise MaskwrightError(
                f"An anomaly model needs about {lack} more memory than there is. Free some, or "
                "raise --memory-limit, and go on with --resume."
            )
        speed = _PATCHES_A_SECOND * (1 if job.device.type == "cpu" else 20)
        affordable = speed * _GATHERED_BY * 60 * (self.settings.minutes or math.inf)
        area = np.median([math.prod(steps.scaled(size)) for size in training.sizes.tolist()])
        patches = [area * (level.zoom / encoder.patch) ** 2 for level in levels]
        sides = [math.inf] * len(levels)
        if len(levels) > 1:  # Crops of many images teach more than the whole of a few.
            sides[0] = max(levels[0].window, math.sqrt(affordable / len(shots)))
            patches[0] = min(patches[0], sides[0] ** 2)
        expected = max(int(min(len(shots), 1.5 * affordable / sum(patches))), 8)
        gatherers = [
            Gatherer(encoder, level, capacity, min(expected, len(shots)), side)
            for level, side in zip(levels, sides, strict=True)
        ]
        return gather(
            gatherers, training, shots, steps, self.generator, lambda: self._spent() < _GATHERED_BY
        )

    def _sample(self, flags: Tensor, most: int) -> Tensor:
        rows = flags.nonzero()[:, 0]
        return rows[torch.randperm(len(rows), generator=self.generator)[:most]]

    def _screened(self, patches: Patches, at: int, sound: np.ndarray) -> np.ndarray:
        """Measure how far each sound image stands out from the patches of all the others."""
        if len(sound) < 2:
            return np.zeros(len(sound))
        is_sound, device = torch.isin(patches.images, torch.from_numpy(sound)), self.job.device
        rows = self._sample(is_sound & patches.is_drawn, _SCREENING_MEMORY)
        final = self.network.levels[at].memory
        memory = PatchMemory(final.widths, len(rows), final.neighbours).to(device)
        usual = patches.features[rows].to(device)
        owners = patches.images[rows].to(device)[memory.fill(usual, usual[:0], self.generator)]
        highest = []
        for some in np.array_split(sound, math.ceil(len(sound) / max(len(sound) // 32, 1))):
            self.job.check_in()
            images = torch.from_numpy(some)
            # All that were kept: a faint crack is often not among an image's oddest patches.
            own = torch.isin(patches.images, images)
            far = memory(patches.features[own].to(device), torch.isin(owners, images.to(device)))
            highest += [float(far.cpu()[patches.images[own] == each].max()) for each in images]
        least = _least_spread(np.array(highest))
        middle, spread = calibration.usual_and_spread(np.array(highest), least)
        return (np.array(highest) - middle) / spread

    def _fill_memory(
        self, at: int, patches: Patches, sound: np.ndarray, trusted: np.ndarray
    ) -> None:
        memory, device = self.network.levels[at].memory, self.job.device
        is_sound, is_trusted = (
            torch.isin(patches.images, torch.from_numpy(n)) for n in (sound, trusted)
        )
        # Not from the unusual patches as such: in the memory, they would excuse faint defects.
        usual, varied = (
            patches.features[self._sample(flags & patches.is_drawn, memory.size)].to(device)
            for flags in (is_sound, is_trusted)
        )
        if self.source:  # What the earlier model knew as sound stays so.
            earlier = self.source.levels[at].memory.recalled().to(varied.dtype)
            varied = torch.cat([varied, earlier])
        self.job.check_in()
        release_freed_memory()
        memory.fill(usual, varied, self.generator)

    def _train_head(self, at: int, patches: Patches, suspects: np.ndarray) -> None:
        if not (head := self.network.levels[at].head):
            return
        if self.job.source and self.source and (earlier := self.source.levels[at].head):
            _carry_over(earlier, self.job.source[0].classes, head, self.card.classes)
        else:
            head.standardise(patches.features)
        if not (defective := len(patches.images[patches.labels >= 0].unique())):
            return
        wanted = min(_HEAD_STEPS + _STEPS_A_DEFECT * defective, _MOST_HEAD_STEPS)
        steps, began = self.settings.steps or wanted, self._spent()
        share = max(_HEAD_TRAINED_BY - began, 0.1) / (len(self.network.levels) - at)

        def progress(step: int, loss: float) -> float:
            self.steps += 1
            self.job.log_step(self.steps, loss)
            spent = max(step / steps, (self._spent() - began) / share)
            note = f"step {self.steps}  loss {loss:.3f}"
            event = events.StepTaken("Training", min(spent, 1), 1, note, step=self.steps, loss=loss)
            events.send(event)
            return spent

        is_suspect = torch.isin(patches.images, torch.from_numpy(suspects))
        columns = patches.features, patches.labels.masked_fill(is_suspect, UNKNOWN), patches.odds
        head.learn(columns, self.job.plan.recipe.lr, self.generator, progress)

    def _calibrated(self, learnt_from: Dataset, suspected: Dataset, unusual: list[str]) -> Fit:
        """Score the held-out images, and set the scale of the cues and the threshold by them."""
        held, network = self.job.validating, self.network
        is_sound = np.diff(held.offsets) == 0
        scored = self._held_out_maps(is_sound)
        if not (sound := [at for at in scored if is_sound[at]]):
            raise MaskwrightError("No held-out sound image could be read, for the reasons above.")
        for at, level in enumerate(network.levels):
            _standardise(level, [[maps[at] for _, maps in scored[image].tiles] for image in sound])
        heats = np.array(
            [
                max(float(network.heat(maps)[0].max()) for _, maps in scored[at].tiles)
                for at in sound
            ]
        )
        odd = calibration.suspects_among(heats)
        wanted = self.settings.false_alarm_rate or FALSE_ALARM_RATE
        threshold, rate = calibration.threshold_for(heats, wanted, len(odd))
        network.threshold.fill_(threshold)

        found = {at: self._objects(each) for at, each in scored.items()}
        suspects = {held.names[sound[n]]: (found.pop(sound[n]), "") for n in odd}
        for at, name in enumerate(suspected.names):
            has_time = at < _MOST_SUSPECTS_DRAWN and self._spent() < _CALIBRATED_BY
            maps = self._maps(suspected, at) if has_time else None
            suspects[name] = self._objects(maps) if maps else Instances(scores=[]), ""
        return Fit(
            learnt_from=learnt_from,
            judged_on=held.select(sorted(found)),
            known={held.names[at]: (objects, "") for at, objects in found.items()},
            suspects=dict(
                sorted(suspects.items(), key=lambda each: -highest_confidence(each[1][0]))
            ),
            unusual=unusual,
            false_alarm_rate=rate,
            failed=dict(
                zip(held.names[sound].tolist(), (heats >= threshold).tolist(), strict=True)
            ),
        )

    def _held_out_maps(self, is_sound: np.ndarray) -> dict[int, _Scored]:
        """Run the network on as many held-out images as there is time for, each kind by turns."""
        order = np.random.default_rng(self.job.plan.recipe.seed).permutation(len(is_sound))
        turns = np.where(is_sound[order], is_sound[order].cumsum(), (~is_sound[order]).cumsum())
        order, scored = order[np.argsort(turns, kind="stable")].tolist(), dict[int, _Scored]()
        for at in events.track(order, "Choosing the threshold", len(order)):
            is_owed = self.settings.max_miss_rate and not is_sound[at]
            has_some = sum(is_sound[each] for each in scored) >= 3
            if self._spent() > _CALIBRATED_BY and has_some and not is_owed:
                continue
            if maps := self._maps(self.job.validating, at):
                scored[at] = maps
        if len(scored) < len(order):
            logger.info("Only %d of the %d held-out images were scored.", len(scored), len(order))
        return scored

    def _maps(self, dataset: Dataset, at: int) -> _Scored | None:
        sample, steps = dataset[at], self.card.preprocessing
        try:
            pixels = steps.fit_channels(sample.read_image(), sample.name)
        except MaskwrightError as error:
            logger.warning("%s It is not scored.", error)
            return None
        [nominal] = steps.nominal_sizes(dataset.sizes[[at]], dataset.select([at]).pixel_metres)
        across, down = np.divide(steps.scaled(nominal.tolist()), steps.scaled(sample.size))
        tiles = []
        for tile in self.predictor.tiles(sample.size, Adjustment((across, down))):
            shown = torch.from_numpy(steps.network_input(pixels, tile.size, tile.window))
            # Large images would leave time for too few in float32.
            with lowered(self.job.device) if len(self.network.levels) > 1 else nullcontext():
                tiles.append(
                    (tile, self.network.maps(shown.permute(2, 0, 1).to(self.job.device), tile.size))
                )
        return _Scored(sample.size, tiles)

    def _objects(self, scored: _Scored) -> Instances:
        found = (
            (t, self.network.detections(maps, t.size, FAINTEST_SCORE)) for t, maps in scored.tiles
        )
        return self.predictor.handling.joined(found, scored.size, FAINTEST_SCORE)


def _standardise(level: Level, images: list[list[Tensor]]) -> None:
    """Set a level's usual cues and their spread, from its maps of each sound image's tiles."""
    for cue in range(len(level.usual)):
        highest = np.array([max(float(maps[cue].max()) for maps in tiles) for tiles in images])
        least = _LEAST_LOGIT_SPREAD if cue else _least_spread(highest)
        level.usual[cue], level.spread[cue] = calibration.usual_and_spread(highest, least)


def _least_spread(distances: NDArray[np.float64]) -> float:
    """Return a floor for the spread of these distances, which is near 0 for identical images."""
    return _LEAST_DISTANCE_SPREAD * float(np.median(distances)) + 1e-3


def _carry_over(source: DefectHead, old: list[str], head: DefectHead, new: list[str]) -> None:
    """Start a head from an earlier one. A class that both have keeps its outputs."""
    state = source.state_dict()
    for key, fresh in head.logits.state_dict(prefix="logits.").items():
        rows = fresh.clone()
        rows[0] = state[key][0]
        for name in {*old} & {*new}:
            rows[1 + new.index(name)] = state[key][1 + old.index(name)]
        state[key] = rows
    head.load_state_dict(state)
