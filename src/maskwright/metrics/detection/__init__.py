"""Matching detections to true objects, and the benchmarks' rules for scoring them."""
