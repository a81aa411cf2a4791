"""Help, mistyped words, and what progress looks like."""

import inspect
import io
import subprocess
import sys
from dataclasses import fields, replace

import pytest

import maskwright
from maskwright.cli import main
from maskwright.cli.app import _COMMANDS
from maskwright.cli.evaluate import show_scores
from maskwright.core import events
from maskwright.core.options.checking import flag
from maskwright.core.options.read_options import ReadOptions
from maskwright.core.options.train_options import TrainOptions
from maskwright.metrics import Scores
from maskwright.metrics.pass_fail import ImageScores


def test_no_help_waits_for_a_heavy_import():
    code = f"""
import sys, maskwright.cli
for command in {list(_COMMANDS)}:
    assert maskwright.cli.main([command, "--help"]) == 0
assert not {{"torch", "numba", "scipy", "matplotlib"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    for group in ("Main options", "Network", "Learning", "Machine", "Reading the data"):
        assert f" {group} ".encode() in done.stdout


def test_the_help_of_train_starts_with_the_five_main_options(capsys):
    assert main(["train", "--help"]) == 0
    rows = [line.strip("│* ").split() for line in capsys.readouterr().out.splitlines()]
    flags = [row[0] for row in rows if row and row[0].startswith("--")]
    assert flags[:5] == ["--out", "--minutes", "--preset", "--init", "--resume"]


@pytest.mark.parametrize("command", _COMMANDS)
def test_the_flags_are_the_python_keywords(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    assert main([command, "--help"]) == 0
    rows = [line.strip("│* ").split() for line in capsys.readouterr().out.splitlines()]
    flags = {row[0] for row in rows if row and row[0].startswith("--")}
    verb = getattr(maskwright, _COMMANDS[command].__name__)
    positional = {"images"} if command == "label" else {"data", "model", "inputs", "file"}
    keywords = set(inspect.signature(verb).parameters) - positional
    for rest, options in (("options", TrainOptions), ("reading", ReadOptions)):
        if rest in keywords:
            keywords = keywords - {rest} | {field.name for field in fields(options)}
    assert flags - {"--json"} == set(map(flag, keywords - {"cancel", "on_ready"}))


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("trian x", 'mean "train"'),
        ("train x --out y --minuts 3", "mean --minutes"),
        ("train x --out y --model maskrcnn", 'mean "mask-rcnn"'),
        ("check x --format cocco", 'mean "coco"'),
        ("convert x --out y --to yollo", 'mean "yolo"'),
        ("predict m x --out y --format csv,lableme", "mean labelme"),
        ("train --dataset=x --weights=coco", "See `maskwright train --help`"),
        ("check x --classes cat dog", "dog is left over"),
        ("help", "See `maskwright --help`"),
    ],
)
def test_a_wrong_command_line_gets_advice(words, advice, capsys):
    assert main(words.split()) == 2
    assert advice in capsys.readouterr().err


def test_a_pipe_gets_plain_lines_even_where_colour_is_forced(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as in a notebook's kernel
    monkeypatch.setattr("maskwright.cli.display._PIPED_SECONDS", 0)
    with maskwright.show_progress():
        list(events.track("ab", "Reading", 2))
    assert capsys.readouterr() == ("", "Reading 0%  0 of 2\nReading 50%  1 of 2\n")


def test_an_error_takes_the_bars_off_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with pytest.raises(KeyboardInterrupt), maskwright.show_progress():
        events.send(events.Progress("Training", 1, 9))
        raise KeyboardInterrupt
    hidden, shown = (terminal.getvalue().rindex(f"\x1b[?25{state}") for state in "lh")
    assert hidden < shown
    assert sys.stderr is terminal


def test_scores_of_label_maps_have_no_blank_row(capsys):
    by_class = {"road": {"iou": 70.0}}
    show_scores(Scores("label_maps", "mean_iou", {"mean_iou": 70.0}, by_class, images=1))
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["road", "70.0"] in rows and ["mean_iou", "70.0"] in rows
    assert ["(all)"] not in rows


@pytest.mark.parametrize("gives_verdicts", [False, True])
def test_pass_or_fail_comes_first_only_for_verdicts(gives_verdicts, capsys):
    images = ImageScores()
    images.defective, images.sound = [0.9, 0.8, 0.2], [0.1, 0.6]
    scores = Scores("dsb", "dsb", {"dsb": 70.0}, {}, 5, pass_fail=images.pass_fail(0.5))
    show_scores(replace(scores, gives_verdicts=gives_verdicts))
    out = capsys.readouterr().out
    assert (out.index("caught: 2 of 3") < out.index("dsb is the hits")) == gives_verdicts
    assert "missed: 1 of 3" in out and "that fail:  1 of 2" in out
