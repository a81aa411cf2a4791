"""Hashes by which the journal knows an input and a model again, and notices that one changed."""

import hashlib
import os
from pathlib import Path

from torch import nn

from maskwright.core.files import files_in
from maskwright.core.images import stored_at
from maskwright.core.images.tags.ome_sets import other_channel_files
from maskwright.inference.journal.packing import digest_of
from maskwright.models.model_file import ModelCard

_HASHED_WHOLE_UP_TO = 1 << 25
_SAMPLES, _SAMPLE_BYTES = 32, 1 << 14
_VALUES_SAMPLED = 1024


def input_fingerprint(path: Path) -> bytes:
    """Hash an input's name and content, wherever it lies. Raises OSError if it can't be read.

    Of a file over 32 MB, it hashes the size, the time of change and 32 samples. Of a Zarr store,
    it hashes each file's name, size and time.
    """
    digest, stored = hashlib.sha256(os.fsencode(path.name)), stored_at(path)
    if stored.is_dir():
        for file in files_in(stored):
            digest.update(ascii((file.relative_to(stored).as_posix(), *stamp_of(file))).encode())
        return digest.digest()
    for file in (stored, *other_channel_files(str(stored))):
        size, changed = stamp_of(file)
        with file.open("rb") as stream:
            if size <= _HASHED_WHOLE_UP_TO:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
                continue
            digest.update(f"{size} {changed}".encode())
            for number in range(_SAMPLES):
                stream.seek((size - _SAMPLE_BYTES) * number // (_SAMPLES - 1))
                digest.update(stream.read(_SAMPLE_BYTES))
    return digest.digest()


def stamp_of(file: Path) -> tuple[int, int]:
    """A file's size, and its time of change in nanoseconds."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def model_fingerprint(card: ModelCard, network: nn.Module) -> str:
    """Hash a model's card, and an even sample of each of its tensors."""
    digest = hashlib.sha256(digest_of(card))
    for tensor in network.state_dict().values():
        # In the order of memory, which needs no copy of a channels-last tensor.
        axes = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        values = tensor.permute(axes).reshape(-1)
        sample = values[:: len(values) // _VALUES_SAMPLED | 1]
        digest.update(sample.cpu().double().numpy().tobytes())
    return digest.hexdigest()[:32]
