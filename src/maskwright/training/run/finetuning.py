"""Finding the model of `--init`, and carrying it over to other classes."""

import logging
from collections.abc import Sequence
from pathlib import Path

from maskwright.core.model_table import default_model
from maskwright.core.sample import Task
from maskwright.core.train_options import TrainOptions
from maskwright.interop.torchvision.coco import coco_model
from maskwright.models.model_file import MODEL_FILE
from maskwright.models.network import Network

logger = logging.getLogger(__name__)


def first_model(options: TrainOptions, task: Task) -> Path:
    assert options.init
    path = Path(options.init)
    is_users_own = path.is_file() or (path / MODEL_FILE).is_file()
    if options.init != "coco" or is_users_own:
        return path
    return coco_model(options.model or default_model(task))


def carry_over(source: Network, old: Sequence[str], target: Network, new: Sequence[str]) -> None:
    """Copy the source's weights into the target. A class that both have keeps its own rows."""
    weights = source.state_dict()
    names = {module: name for name, module in target.named_modules()}
    kept = [name for name in new if name in old]
    for part in target.class_layers():
        runs = [(n, n) for n in range(part.leading)]
        runs += [(part.leading + new.index(name), part.leading + old.index(name)) for name in kept]
        for key, fresh in part.layer.state_dict(prefix=f"{names[part.layer]}.").items():
            merged = fresh.clone().unflatten(0, (part.leading + len(new), -1))
            trained = weights[key].unflatten(0, (part.leading + len(old), -1))
            for to, origin in runs:
                merged[to] = trained[origin]
            weights[key] = merged.flatten(0, 1)
    target.load_state_dict(weights)
    logger.info(
        "Every shared layer is reused. Classes kept: %s. New: %s. Dropped: %s.",
        *(
            (", ".join(classes) or "(none)") if len(classes) <= 20 else f"({len(classes)} of them)"
            for classes in (
                kept,
                [c for c in new if c not in old],
                [c for c in old if c not in new],
            )
        ),
    )
