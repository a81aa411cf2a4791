"""The one splitter: it keeps related images on one side, for `train`, `label` and `eval`."""
