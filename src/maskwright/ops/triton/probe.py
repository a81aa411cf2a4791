"""A kernel that does next to nothing, to learn whether Triton can build and launch one."""

import torch
import triton
import triton.language as tl


def launches_on(device: torch.device) -> bool:
    flag = torch.zeros(1, device=device)
    with torch.cuda.device_of(flag):
        _raise_flag[(1,)](flag)
    return bool(flag)


@triton.jit
def _raise_flag(flag: tl.tensor) -> None:
    tl.store(flag, 1.0)
