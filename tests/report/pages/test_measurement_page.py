"""The page of measurements, on more objects than it keeps."""

import re

import numpy as np
import pytest

from maskwright.core.results.summaries import Findings
from maskwright.report.pages import object_sample
from maskwright.report.pages.measurement_page import MeasurementPage, Picture


@pytest.mark.parametrize("share_of_outliers", [0.001, 0.1])
def test_a_long_run_is_charted_from_a_sample_and_keeps_its_farthest_outliers(
    share_of_outliers, tmp_path, monkeypatch
):
    monkeypatch.setattr(object_sample, "MOST_SAMPLED", 1000)
    rng, page = np.random.default_rng(1), MeasurementPage(["cell"])
    areas = np.linspace(100, 200, 20_000).reshape(100, 200)  # Late frames must weigh the same.
    is_odd = rng.random(areas.shape) < share_of_outliers
    areas[is_odd] = rng.uniform(1000, 2000, is_odd.sum())
    for frame, own in enumerate(areas):
        columns = {"area": own, "touches_edge": np.zeros(200, bool)}
        picture = Picture("film", "film.mp4", frame, None)
        page.add(picture, np.zeros(200, int), np.arange(200), columns, None, lambda _: None)
        assert len(page._groups[0, ""].sample.rows()[0]) <= 2000
    page.write(tmp_path / "page.html", [], Findings())
    text = (tmp_path / "page.html").read_text("utf-8")
    assert "cell: 20,000" in text and "of a random" in text
    assert float(re.search(r"median ([\d.]+)", text)[1]) == pytest.approx(np.median(areas), abs=5)
    listed = re.findall(r"<b>(\d+)</b> in <a[^>]*>\s*film, frame (\d+)", text)
    farthest = np.argsort(-areas.ravel())[: min(is_odd.sum(), 60)]
    assert [200 * int(frame) + int(number) for number, frame in listed] == farthest.tolist()
    count = int(re.search(r"Outliers: ([\d,]+)", text)[1].replace(",", ""))
    assert count == pytest.approx(is_odd.sum(), rel=0.2 * (is_odd.sum() > 60))
