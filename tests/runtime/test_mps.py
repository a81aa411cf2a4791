"""MPS's cache, with stand-ins for its counters."""

import torch

from maskwright.runtime import mps


def test_graphs_of_ever_new_shapes_stay_bounded_and_are_seldom_dropped(monkeypatch):
    weights, step, graphs, emptied = 10**9, 2 * 10**9, [], []
    for name, stand_in in {
        "current_allocated_memory": lambda: weights,
        "driver_allocated_memory": lambda: weights + step + sum(graphs),
        "empty_cache": lambda: (emptied.append(sum(graphs)), graphs.clear()),
    }.items():
        monkeypatch.setattr(torch.mps, name, stand_in)
    assert mps.cached_bytes(torch.device("cpu")) == 0
    for _ in range(100):
        graphs.append(30_000_000)
        mps.trim_cache(torch.device("mps"), step)
    assert emptied == [1_020_000_000] * 2
