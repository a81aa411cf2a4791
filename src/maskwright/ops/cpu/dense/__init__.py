"""The CPU kernels of ordinary convolution: direct, and by Winograd's transforms."""
