"""Which scale wins, given the network's responses."""

from types import SimpleNamespace

import pytest
import tiny

from maskwright.inference.adaptation.scale import ScaleOptions
from maskwright.inference.adaptation.search import Search
from maskwright.inference.adjustment import UNADJUSTED, Summary
from maskwright.inference.memo import NO_MEMO
from maskwright.models.appearance import Departure


def winning_zoom(monkeypatch, summary_at, likely=(1,)):
    monkeypatch.setattr(Search, "_summary", lambda _, tried: summary_at(tried.zoom[0]))
    predictor = SimpleNamespace(card=tiny.plan_for(tiny.dataset(), backbone_weights="none").card)
    picture = SimpleNamespace(size=(4000, 4000), memo=NO_MEMO)
    search = Search(predictor, picture, ScaleOptions(1, tuple((each, each) for each in likely)))
    return search.best(UNADJUSTED, [], widely=True).best.adjustment.zoom


@pytest.mark.parametrize(
    ("confidence", "departure", "zoom"),
    [(0.66, 0.86, 1), (0.4, 0.86, 0.5), (0.66, 1.3, 0.5)],
    ids=["familiar and credible", "unsure", "unfamiliar"],
)
def test_surer_scores_at_half_the_size_count_only_if_something_is_amiss(
    monkeypatch, confidence, departure, zoom
):
    responses = {1: (confidence, departure), 0.5: (0.75, 0.72)}

    def summary_at(tried):
        sureness, distance = responses.get(tried, (0.3, 1.5))
        return Summary(40, sureness, False, Departure(distance, {}, None))

    assert winning_zoom(monkeypatch, summary_at) == (zoom, zoom)


@pytest.mark.parametrize(
    ("likely", "other", "zoom"),
    [(0.93, 0.98, 0.5), (0.93, 0.95, 1), (0.97, 0.995, 1), (0.8, 0.85, 1), (0.8, 0.88, 0.5)],
)
def test_a_very_sure_scale_can_still_be_beaten(monkeypatch, likely, other, zoom):
    def summary_at(tried):
        return Summary(40, {1: likely, 0.5: other}.get(tried, 0.7), False, None)

    assert winning_zoom(monkeypatch, summary_at, likely=(1, 0.25)) == (zoom, zoom)
