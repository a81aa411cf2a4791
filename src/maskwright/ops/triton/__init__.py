"""Triton kernels for NVIDIA GPUs. The modules here import Triton, so import them only on use.

In the pooling kernels, a *row* is one output bin, and a program handles a tile of rows by
channels. Values that belong to a row have the shape (ROWS, 1). Maps are channels-last and of any
floating type up to float32; positions, sums and the gradients that are added up are float32, and
offsets int64.
"""
