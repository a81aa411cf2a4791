"""The key map: how files spell what the code has renamed since they were first written.

`tensor_file` applies it to every model and checkpoint, so no other code sees a stored spelling.
"""

import re
from collections.abc import Mapping
from typing import Any

TENSORS = "tensors"
Spellings = Mapping[str, Mapping[str, str]]

STORED: Spellings = {
    # A network's own modules, and the roles before the slash in a checkpoint ("weights/...").
    TENSORS: {"rpn": "proposer", "roi_heads": "box_stage", "ema": "average"},
    # JSON keys, by the code's name for the key that holds them. "facts" is the outermost.
    "facts": {"state": "tally", "batching": "pieces"},
    "state": {"rollbacks": "setbacks"},
    "architecture": {"rpn": "proposer"},
    "box_head": {
        "iterative_refinement": "second_look",
        "soft_nms": "fading",
        "limits_grow": "room_grows",
    },
}
_STORED_HOLDERS = {new: old for names in STORED.values() for new, old in names.items()}
CURRENT: Spellings = {
    _STORED_HOLDERS.get(holder, holder): {old: new for new, old in names.items()}
    for holder, names in STORED.items()
}


def respelt_tensor(name: str, spellings: Spellings) -> str:
    """A tensor's name with its role and its first module in the `STORED` or `CURRENT` spelling."""
    return re.sub(r"(?:^|(?<=/))\w+", lambda word: spellings[TENSORS].get(word[0], word[0]), name)


def respelt_json(value: Any, spellings: Spellings, holder: str = "facts") -> Any:
    """Nested dictionaries with their keys in the `STORED` or `CURRENT` spelling."""
    if not isinstance(value, dict):
        return value
    names = spellings.get(holder, {})
    return {names.get(key, key): respelt_json(part, spellings, key) for key, part in value.items()}
