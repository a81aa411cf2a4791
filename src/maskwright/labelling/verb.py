"""The `label` verb."""

import logging
import threading
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from maskwright.core.files import Location, as_paths
from maskwright.core.options.checking import Natural, checked
from maskwright.core.options.read_options import Unlabelled
from maskwright.core.wording import counted
from maskwright.labelling.project.opening import opened
from maskwright.labelling.server.serving import listener_on, serving
from maskwright.labelling.server.session import Session

logger = logging.getLogger(__name__)


def label(
    images: Location,
    *,
    out: Location,
    model: Location | None = None,
    classes: str | Sequence[str] | None = None,
    unlabelled: Unlabelled | None = None,
    masks: Location | Sequence[Location] | None = None,
    port: int | None = None,
    no_browser: bool = False,
    on_ready: Callable[[str], object] | None = None,
    cancel: threading.Event | None = None,
) -> Path:
    """Serve the labelling app on this machine until Ctrl-C, and return the project's folder.

    Args:
        images: a folder of images, or a dataset in any format, whose labels are the start.
        out: the project's folder, new or from an earlier time. It is itself a dataset.
        model: a run folder or a model file, to propose objects from the start.
        classes: the class names. More can be added in the page.
        unlabelled: a dataset's images with no annotation are still to be labelled ("skip", the
            default), or show no objects and so are finished ("empty").
        masks: the folder of the mask images to start from, or several.
        port: 0 picks a free one. Default: 8642 if that is free.
        no_browser: don't open the page.
        on_ready: is called with the page's whole address, which holds its secret.
        cancel: set it from any thread to stop.
    """
    with ExitStack() as stack:
        listener = stack.enter_context(listener_on(checked("port", port, Natural | None)))
        start = None if model is None else Path(model)
        opening = opened(Path(images), Path(out), classes, start, unlabelled, as_paths(masks or ()))
        project = stack.enter_context(opening)
        session = stack.enter_context(closing(Session(project)))
        address, single_use = stack.enter_context(serving(session, listener))
        count = counted(len(session.listing.names), "image")
        logger.info("Labelling %s. Changes are saved in %s at once; Ctrl-C stops.", count, out)
        with suppress(KeyboardInterrupt):
            if on_ready:
                on_ready(address)
            else:
                logger.info("%s", address)
            if not no_browser:
                threading.Thread(target=webbrowser.open, args=[single_use], daemon=True).start()
            # In short waits, since on Windows an endless one is deaf to Ctrl-C.
            while not (cancel or threading.Event()).wait(0.25):
                pass
    return Path(out)
