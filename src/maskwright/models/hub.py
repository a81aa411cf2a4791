"""Published weights from the Hugging Face hub, downloaded once, at pinned revisions."""

import errno
import logging
from pathlib import Path
from urllib.parse import urlsplit

from huggingface_hub import (
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from maskwright.core.errors import MaskwrightError

logger = logging.getLogger(__name__)
REVISIONS = {
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
"""The commit of each repository that a preset uses, so that a new upload changes no result."""
_FILE = "model.safetensors"


class DownloadError(MaskwrightError):
    """Weights that are not in the cache can't be fetched. A caller may go on without them."""


def hub_weights(repository: str, what: str, licence: str | None, cure: str = "") -> Path:
    """Return a repository's safetensors file from the local cache, downloading it if need be.

    A repository with no pinned revision, as of a backbone that the user chose, gives its newest.

    Args:
        what: the weights in a message, as in "ImageNet weights".
        cure: what a person can do without them, to end a refusal.
    """
    revision = REVISIONS.get(repository)
    if isinstance(cached := try_to_load_from_cache(repository, _FILE, None, revision), str):
        return Path(cached)
    terms = f" Their licence is {licence}." if licence else ""
    logger.info("Downloading the %s %s, once.%s", what, repository, terms)
    url = hf_hub_url(repository, _FILE, revision=revision)
    try:
        # The download would retry a refused connection for many seconds, and then hide the cause.
        if not get_hf_file_metadata(url).commit_hash:
            raise ConnectionError("something else answered, perhaps the network's sign-in page")
        return Path(hf_hub_download(repository, _FILE, revision=revision))
    except Exception as error:  # the hub's client lets those of its HTTP library through
        if isinstance(error, OSError) and error.errno in (errno.EROFS, errno.EACCES, errno.ENOSPC):
            problem = (
                f"can't be saved in {error.filename}: {error.strerror}. "
                "Set HF_HOME to a folder that you can write to."
            )
        else:
            host = urlsplit(url).hostname
            problem = f"{repository} can't be downloaded from {host}: {_cause_of(error)}."
        raise DownloadError(f"The {what} {problem} {cure}".rstrip()) from error


def _cause_of(error: BaseException) -> str:
    """Say in a few words why a download failed."""
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, which forbids downloads"
    if isinstance(error, ImportError) and "socks" in str(error).lower():
        return "a SOCKS proxy is set, and that needs `pip install socksio`"
    if status := getattr(getattr(error, "response", None), "status_code", None):
        meaning = "has no such file" if status == 404 else "refuses access"
        meaning = "is down or busy; try later" if status == 429 or status >= 500 else meaning
        return f"the server {meaning} (HTTP {status})"
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
