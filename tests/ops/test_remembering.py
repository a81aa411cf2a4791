import torch

from maskwright.ops.exporting import remembering


def test_each_row_is_worked_out_once_and_answered_in_its_place():
    asked = []
    doubled = remembering(lambda rows: asked.extend(rows.tolist()) or 2 * rows[:, :3])
    table = torch.cat([torch.randn(5, 4), torch.zeros(1, 4)])
    for picks in ([], [2, 0, 2], [5, 0, 1, 2, 5], [1], [4, 3, 2, 1, 0, 5]):
        assert torch.equal(doubled(table[picks]), 2 * table[picks, :3])
    assert sorted(asked) == sorted(table.tolist())
