"""Replaying a step's kernels from CUDA graphs.

A step launches some two thousand small kernels, and Python takes several times as long to launch
them as a modern GPU takes to run them. A graph launches them all with one call.
"""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from maskwright.ops.arguments import Uploads, keeping_uploads
from maskwright.runtime.devices import is_out_of_memory

logger = logging.getLogger(__name__)
_MOST_GRAPHS = 64
Function = Callable[[Sequence[Tensor]], Tensor]


@dataclass(frozen=True)
class _Captured:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


class CudaGraphs:
    """Runs functions of tensors, each from a graph that is captured once for each input shape.

    Such a function must launch the same kernels whatever its inputs hold. All else that it reads
    or writes, such as weights, must stay at its address for as long as this object lives.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._captured: dict[Hashable, _Captured] = {}
        self._buffers: dict[Hashable, Tensor] = {}
        self._uploads: Uploads = {}
        self._has_failed = False

    def run(self, name: str, function: Function, inputs: Sequence[Tensor]) -> Tensor:
        """Return `function(inputs)`. A name stands for one function."""
        key = name, *(tensor.shape for tensor in inputs)
        if captured := self._captured.get(key):
            for slot, tensor in zip(captured.inputs, inputs, strict=True):
                slot.copy_(tensor)
            captured.graph.replay()
            return captured.output.clone()  # The graphs share their memory.
        if self._has_failed or len(self._captured) >= _MOST_GRAPHS:
            return function(inputs)

        slots = [self._slot((name, n), tensor).copy_(tensor) for n, tensor in enumerate(inputs)]
        main = torch.cuda.current_stream()
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream), keeping_uploads(self._uploads):
                # This call does the work, and compiles the kernels. A capture only records.
                output = function(slots)
                self._capture(key, function, slots)
        finally:
            main.wait_stream(self._stream)
        return output

    def _capture(self, key: Hashable, function: Function, slots: list[Tensor]) -> None:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # which the allocator can't do for itself during a capture
        graph = torch.cuda.CUDAGraph()
        try:
            # The loader's threads go on pinning memory meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                output = function(slots)
            finally:
                graph.capture_end()
        except RuntimeError as error:
            self._has_failed = True
            cause = "memory is short" if is_out_of_memory(error) else str(error).partition("\n")[0]
            logger.info("Some steps will be slower, as they can't be a CUDA graph: %s", cause)
        else:
            self._captured[key] = _Captured(graph, slots, output)

    def _slot(self, place: Hashable, like: Tensor) -> Tensor:
        """Find room for an input. Graphs for different shapes share it, where it is enough."""
        buffer = self._buffers.get(place)
        if buffer is None or len(buffer) < like.numel():
            size = max(like.numel(), 0 if buffer is None else 2 * len(buffer))
            buffer = self._buffers[place] = like.new_empty(size)
        return buffer.as_strided(like.shape, torch.empty_like(like, device="meta").stride())
