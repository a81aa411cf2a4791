"""Published weights from the Hugging Face hub, downloaded once."""

import errno
import logging
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from maskwright.core.errors import MaskwrightError

logger = logging.getLogger(__name__)
_FILE = "model.safetensors"


class DownloadError(MaskwrightError):
    """Weights that are not in the cache can't be fetched. A caller may go on without them."""


def hub_weights(repository: str, what: str, licence: str | None, cure: str = "") -> Path:
    """A repository's safetensors file, from the local cache if it is there.

    Args:
        what: the weights in a message, as in "ImageNet weights".
        cure: what a person can do without them, to end a refusal.
    """
    if isinstance(cached := try_to_load_from_cache(repository, _FILE), str):
        return Path(cached)
    terms = f" Their licence is {licence}." if licence else ""
    logger.info("Downloading the %s %s, once.%s", what, repository, terms)
    try:
        return Path(hf_hub_download(repository, _FILE))
    except Exception as error:  # the hub's client lets those of its HTTP library through
        if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.EACCES, errno.ENOSPC):
            problem = (
                f"can't be saved in {error.filename}: {error.strerror}. "
                "Set HF_HOME to a folder that you can write to."
            )
        else:
            problem = (
                f"{repository} can't be downloaded from huggingface.co ({type(error).__name__})."
            )
        raise DownloadError(f"The {what} {problem} {cure}".rstrip()) from error
