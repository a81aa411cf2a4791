"""The command that serves the labelling app."""

from functools import partial
from pathlib import Path

import maskwright
from maskwright.core.options.read_options import Unlabelled


def label(
    images: Path,
    /,
    *,
    out: Path,
    model: Path | None = None,
    classes: str | None = None,
    unlabelled: Unlabelled | None = None,
    masks: list[Path] | None = None,
    port: int | None = None,
    no_browser: bool = False,
) -> None:
    """Label images in the browser: click, train, and correct what the model proposes.

    Args:
        images: A folder of images, or a dataset in any format, whose labels are the start.
        out: The project's folder, new or from an earlier time. `check`, `convert` and `train`
            read it as a dataset.
        model: A run folder or a model file, to propose objects from the start.
        classes: Class names, as a,b,c. More can be added in the page.
        unlabelled: A dataset's images with no annotation are still to be labelled (skip, the
            default), or show no objects and so are finished (empty).
        masks: The folder of the mask images to start from, wherever it lies.
        port: The port on this machine; 0 picks a free one. Default: 8642 if that is free.
        no_browser: Only print the address.
    """
    maskwright.label(
        images,
        out=out,
        model=model,
        classes=classes,
        unlabelled=unlabelled,
        masks=masks,
        port=port,
        no_browser=no_browser,
        on_ready=partial(print, flush=True),
    )
