"""How numbers are spelt in messages and pages."""

from maskwright.core.wording import figure


def test_a_large_figure_has_no_exponent_whatever_its_sign():
    assert [*map(figure, (12345.6, -12345.6, -1.23456))] == ["12,346", "-12,346", "-1.235"]
