import json

import pytest

from maskwright import ops
from maskwright.cli.doctor import doctor
from maskwright.ops.cpu import separable, suppression


def test_a_healthy_machine(capsys):
    assert doctor(json=True) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["ok"]
    assert {"python", "torch", "numba"} <= set(report["versions"])
    assert 0 < report["devices"][0]["available_bytes"] <= report["devices"][0]["total_bytes"]
    rows = {row["operator"]: row for row in report["operators"] if row["device"] == "cpu"}
    assert set(rows) == set(ops.__all__)
    assert [rows["roi_align"][key] for key in ("backend", "backward")] == ["numba", True]
    assert rows["nms"]["backward"] is None
    assert report["devices"][0]["training_precision"] == "float32"
    assert "MASKWRIGHT_TRITON=1" in report["triton"]


@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_a_wrong_gradient_and_a_crash_are_both_reported(capsys, monkeypatch, factor):
    def crash(*_):
        raise RuntimeError("no kernel image")

    scatter = separable.scatter
    monkeypatch.setattr(separable, "scatter", lambda grad, *rest: scatter(grad * factor, *rest))
    monkeypatch.setattr(suppression, "suppress", crash)
    assert doctor() == 1
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "roi_align cpu numba agrees FAILS" in lines
    assert "roi_pool cpu numba agrees agrees" in lines
    assert "nms fails on cpu: RuntimeError: no kernel image" in lines
