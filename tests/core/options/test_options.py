"""Options are checked against their types, however they are given."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from maskwright import MaskwrightError
from maskwright.core.options.checking import Share, checked, one_of
from maskwright.core.options.train_options import TrainOptions


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('ignore-label = "11"', "--ignore-label must be a whole number, not '11'"),
        ("ignore-label = true", "--ignore-label must be a whole number"),
        ("class-attribute = 3", "--class-attribute must be text"),
        ("classes = [['a'], ['b']]", "--classes must be a list of names"),
        ("channels = 1.5", "--channels can't be 1.5"),
        ("masks-as = 'clases'", "--masks-as must be one of .* did you mean classes"),
        ("image-levels = 5", "--image-levels must be one of 1, 2, 3, 4, not 5"),
        ("ohem = 'no'", "--ohem must be true or false"),
        ("steps = 2.5", "--steps must be a whole number above 0"),
        ("minutes = inf", "--minutes must be a number above 0"),
        ("lr = nan", "--lr must be a number above 0"),
        ("anchor-sizes = []", "--anchor-sizes must be a list of numbers"),
        ("anchor-sizes = [8, -1]", "--anchor-sizes must be a list of numbers above 0"),
    ],
)
def test_a_value_of_the_wrong_type_is_refused(line, message, tmp_path):
    (path := tmp_path / "a.toml").write_text(line, encoding="utf-8")
    with pytest.raises(MaskwrightError, match=f"a.toml: {message}"):
        TrainOptions.from_file(path)


@pytest.mark.parametrize(
    ("name", "given", "plain"),
    [
        ("steps", 1e3, 1000),
        ("minutes", 5, 5.0),
        ("crop", False, 0),
        ("ohem", np.False_, False),
        ("ignore_label", np.uint8(11), 11),
        ("init", Path("run"), "run"),
        ("model", np.str_("rfcn"), "rfcn"),
        ("anchor_sizes", (np.int64(8), 16), [8.0, 16.0]),
        ("classes", Path("names.txt"), ["names.txt"]),
        ("classes", np.array(["a", "b"]), ["a", "b"]),
        ("classes", {"a": 1, "b": 2}.keys(), ["a", "b"]),
        ("channels", range(2), [0, 1]),
        ("channels", 0, [0]),
    ],
)
def test_what_python_users_have_at_hand_is_made_plain(name, given, plain):
    assert repr(TrainOptions(**{name: given}).given()) == repr({name: plain})


def test_a_single_keyword_is_checked_in_the_same_way():
    assert checked("min_score", None, Share | None) is None
    with pytest.raises(MaskwrightError, match="--min-score must be from 0 to 1, not 50"):
        checked("min_score", 50, Share | None)
    with pytest.raises(MaskwrightError, match="did you mean splash"):
        checked("style", "slpash", one_of({"overlay": 1, "splash": 2}))


@pytest.mark.parametrize("opening", ["[", "{a = "])
def test_deeply_nested_toml_is_refused_by_name(opening, tmp_path):
    (path := tmp_path / "a.toml").write_text("classes = " + opening * 5000, encoding="utf-8")
    with pytest.raises(MaskwrightError, match=r"a\.toml"):
        TrainOptions.from_file(path)


def test_the_command_line_starts_without_numpy():
    code = "import sys, maskwright.cli; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
