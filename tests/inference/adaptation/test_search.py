"""Which scale wins, given the network's responses."""

from types import SimpleNamespace

import pytest
import tiny

from maskwright.inference.adaptation.scale import ScaleOptions
from maskwright.inference.adaptation.search import Search
from maskwright.inference.adjustment import UNADJUSTED, Summary
from maskwright.inference.memo import NO_MEMO
from maskwright.models.appearance import Departure


@pytest.mark.parametrize(
    ("confidence", "departure", "zoom"),
    [(0.66, 0.86, 1), (0.4, 0.86, 0.5), (0.66, 1.3, 0.5)],
    ids=["familiar and credible", "unsure", "unfamiliar"],
)
def test_surer_scores_at_half_the_size_count_only_if_something_is_amiss(
    monkeypatch, confidence, departure, zoom
):
    responses = {1: (confidence, departure), 0.5: (0.75, 0.72)}

    def summary(search, adjustment):
        sureness, distance = responses.get(adjustment.zoom[0], (0.3, 1.5))
        return Summary(40, sureness, False, Departure(distance, {}, None))

    monkeypatch.setattr(Search, "_summary", summary)
    predictor = SimpleNamespace(card=tiny.plan_for(tiny.dataset(), backbone_weights="none").card)
    picture = SimpleNamespace(size=(4000, 4000), memo=NO_MEMO)
    search = Search(predictor, picture, ScaleOptions(1, ((1, 1),)))
    assert search.best(UNADJUSTED, [], widely=True).best.adjustment.zoom == (zoom, zoom)
