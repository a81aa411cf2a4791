import pytest

from maskwright import check, convert, read_dataset
from maskwright.datasets.records.findings import Outcome

from .. import field_cases, tool_cases
from ..layouts import assert_holds, refusal


@pytest.mark.parametrize(
    "case", field_cases.CASES + tool_cases.CASES, ids=lambda case: case.__name__
)
def test_field_case(case, tmp_path):
    expected = case(data := tmp_path / "data")
    if expected["outcome"] == "refuses":
        assert all(mention in refusal(data) for mention in expected["mentions"])
        return
    inspection = check(data)
    warnings = [str(f) for f in inspection.findings if f.problem.outcome is not Outcome.NOTE]
    assert all(mention in "".join(warnings) for mention in expected["mentions"])
    assert_holds(inspection.usable(), expected)
    convert(data, to="coco", out=tmp_path / "out")
    assert_holds(read_dataset(tmp_path / "out"), expected)
