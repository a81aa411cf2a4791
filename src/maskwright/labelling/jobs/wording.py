"""Rewording the library's messages for the page, whose user has never met their flags."""

import re

_WORDS = {
    r", which <code>--channels</code> calls 0": "",
    r" <code>--track</code> links them, in tracks\.csv\.": "",
    r"\bSee --pixel-size\b": "You can set the pixel size in the page's Settings",
    r"\bfrom --pixel-size\b": "from the page's Settings",
    r"^--pixel-size\b": "The pixel size",
    r"--pixel-size\b": "the pixel size in Settings",
    r"--channels\b": "a line such as channels = [0] (the first) in the project's train.toml",
}


def in_page_words(text: str) -> str:
    """Replace each command-line flag in a message by what the page calls it."""
    for flag, words in _WORDS.items():
        text = re.sub(flag, words, text)
    return text
