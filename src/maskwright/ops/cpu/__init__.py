"""The CPU kernels: numba around a few vector instructions, on channels-last memory."""
