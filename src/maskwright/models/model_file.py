"""`model.safetensors`: weights, and all that prediction needs to know about them."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from maskwright.core.errors import MaskwrightError
from maskwright.core.files import writing_to
from maskwright.core.labels.keypoints import Skeleton
from maskwright.core.labels.overlaps import OverlapLimits
from maskwright.core.labels.tasks import TASKS, Task
from maskwright.core.options.model_table import MODELS, TOOLKITS
from maskwright.core.preprocessing import Preprocessing
from maskwright.core.results.verdicts import VerdictRule
from maskwright.models.appearance import Appearance
from maskwright.models.architecture import Architecture
from maskwright.models.files import tensor_file
from maskwright.models.files.outside_weights import refuse_tensorflow
from maskwright.models.frame_check import FrameLimits
from maskwright.models.layers.loading import for_loading
from maskwright.models.network import Network
from maskwright.models.registry import build_network

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """A model's metadata: its architecture, classes, preprocessing and tiling."""

    architecture: Architecture
    preset: str
    """Only the default for fine-tuning. Nothing about the network is looked up by it."""
    classes: list[str]
    class_ids: list[int]
    """The training set's own numbers for the classes."""
    skeleton: Skeleton | None = None
    """Names the keypoints, if the model has any."""
    preprocessing: Preprocessing
    tile: int
    """A scaled image with more pixels than this square is predicted in tiles of this side."""
    tile_overlap: int
    min_score: float = 0.5
    reads_slides_whole: bool = False
    """A slide is scored and trained on as one image, and not in windows around its objects."""
    has_background: bool = False
    """One class of this label map is the ground for the others, so `min_score` applies."""
    overlaps: list[list[float]] = field(default_factory=list)
    """How far objects may overlap, where the training labels showed it: see `OverlapLimits`."""
    reading: dict[str, Any] = field(default_factory=dict)
    """The options that the training set was read with."""
    trained_on: list[int] = field(default_factory=list)
    """The fingerprints of the training images."""
    held_out: list[int] = field(default_factory=list)
    """Those of the validation images."""
    held_out_parts: list[list[int]] = field(default_factory=list)
    """Fingerprint, x0, y0, x1, y1 of the strips of training images that were kept to validate."""
    held_out_apart: bool = False
    """No validation image was related to a training image."""
    trained_files: list[int] = field(default_factory=list)
    """The fingerprints of the stacks and slides that training images lay in."""
    trained_hashes: str = ""
    """The perceptual hashes of the training images, in base 64."""
    group_by: str | None = None
    """The rule of `--group-by` that said which images show one specimen."""
    validated_step: int = 0
    """The step of its run at which these weights were validated; 0 if that is not known."""

    appearance: Appearance | None = None
    """What the training images looked like to these weights. It is measured when training ends."""
    sam_gain: float = 0.0
    """The points of mask AP that SAM's masks added when they were tried."""
    verdict: VerdictRule | None = None
    """If there is one, `min_score` decides whether an image passes or fails."""
    frame_limits: FrameLimits | None = None
    """How dark, flat or blurred a frame may be and still get a verdict."""
    needs_float32: bool = False
    """Its scores changed too much when it was tried in 8 bits."""

    @property
    def task(self) -> Task:
        return self.architecture.task

    @property
    def is_imported(self) -> bool:
        """Whether it is another toolkit's model, and has not been fine-tuned since."""
        return bool((toolkit := self.architecture.toolkit) and not toolkit.is_fine_tuned)

    def overlap_limits(self) -> OverlapLimits | None:
        """The limits on how far predicted objects may overlap, beyond which they are duplicates.

        None for an imported model, which gives just the objects that its toolkit gives.
        """
        has_masks = TASKS[self.task].has_masks
        return None if self.is_imported else OverlapLimits(self.overlaps, has_masks)


def card_from(stored: dict[str, Any]) -> ModelCard:
    """Decode a stored card, into the classes of its family and of its toolkit."""
    card, shape = msgspec.convert(stored, ModelCard), stored["architecture"]
    config = msgspec.convert(shape, MODELS[shape["model"]].part("config:Config"))
    if config.toolkit:
        conventions = resolve_name(TOOLKITS[config.toolkit.name])
        config = replace(config, toolkit=msgspec.convert(shape["toolkit"], conventions))
    card = replace(card, architecture=config)
    if card.is_imported:
        steps = msgspec.convert(stored["preprocessing"], config.toolkit.preprocessing)
        card = replace(card, preprocessing=steps)
    tensor_file.require_all_read(stored, card)
    return card


def save_model(path: Path, card: ModelCard, network: Network) -> None:
    """Write a model file, whole or not at all."""
    tensor_file.write(path, "model", network.state_dict(), asdict(card))


def load_model(model: Path, *, quick: bool = False) -> tuple[ModelCard, Network]:
    """Open a model file, or the one in a run folder. Nothing is downloaded.

    `quick` leaves out what `Architecture.quick` does.
    """
    with tensor_file.reading(_model_file(model), "model") as (weights, facts):
        card = card_from(facts)
        if quick:
            card = replace(card, architecture=card.architecture.quick())
            weights = {name: t for name, t in weights.items() if not name.startswith("sam.")}
        with for_loading():
            network = build_network(card.architecture, len(card.classes))
        network.load_state_dict(weights)
    return card, network.eval()


def update_card(model: Path, **changes: Any) -> None:
    """Change some fields of a stored model's card, whole or not at all."""
    path = _model_file(model)
    with tensor_file.reading(path, "model") as (weights, facts):
        card = card_from(facts)
    with writing_to(path):
        tensor_file.write(path, "model", weights, asdict(replace(card, **changes)))


def load_card(model: Path) -> ModelCard:
    """Read the card of a model file, or of the one in a run folder."""
    with tensor_file.reading(_model_file(model), "model") as (_, facts):
        return card_from(facts)


def _model_file(model: Path) -> Path:
    path = model / MODEL_FILE if model.is_dir() else model
    refuse_tensorflow(path)
    if not path.is_file():
        raise MaskwrightError(
            f"There is no model at {path}. Give the folder that `maskwright train --out` wrote, "
            f"or its {MODEL_FILE}."
        )
    return path
