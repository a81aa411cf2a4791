"""Sampling, caching, augmenting and batching the training images."""
