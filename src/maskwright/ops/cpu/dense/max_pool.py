"""Max pooling for inference, which keeps no indices and so has no gradient."""

from maskwright.ops.cpu import threads
from maskwright.ops.cpu.compiler import kernel
from maskwright.ops.cpu.dense import grids, panels
from maskwright.ops.cpu.dense.grids import Grid, Window
from maskwright.ops.cpu.dense.panels import FLOAT, PANEL


def pool(source: Grid, target: Grid, window: Window) -> None:
    """Max-pool `source` into `target`.

    The channels must be a multiple of 16, and every window must have a cell on the source.
    """
    cells = target.items * target.height * target.width
    threads.run(_pool, cells * target.channels * 16, source, target, window)


@kernel
def _pool(task: int, tasks: int, source: Grid, target: Grid, window: Window) -> None:
    size, lines = source.channels * FLOAT, target.items * target.height
    for line in range(lines * task // tasks, lines * (task + 1) // tasks):
        image, y = line // target.height, line % target.height
        top = y * window.stride - window.top
        top, bottom = max(top, 0), min(top + window.height, source.height)
        for x in range(target.width):
            left = x * window.stride - window.left
            left, right = max(left, 0), min(left + window.width, source.width)
            out, corner = grids.cell(target, image, y, x), grids.cell(source, image, top, left)
            for offset in range(0, size, PANEL):
                panels.greatest(
                    out + offset, corner + offset, bottom - top, source.row_step, right - left, size
                )
